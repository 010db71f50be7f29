use doorbell_hal::MAX_AXES;

use crate::tensor::Region;

/// A regular grid over one shape of a tensor: its rows, pages, column blocks or tiles.
///
/// Two different tiles of one tiling never overlap, so a tile need not be compared with the others.
#[derive(Clone, Copy, Default)]
pub struct Tiling {
    layout_id: usize,
    /// The length of a tile's span.
    span: usize,
    lengths: [usize; MAX_AXES],
}

impl Tiling {
    /// The tiling that has `region` as a tile, if any has.
    pub fn of(region: Region) -> Option<Self> {
        let mut lengths = [1; MAX_AXES];
        lengths.iter_mut().zip(region.ranges()).for_each(|(len, range)| *len = range.len());
        let tiling = Self { layout_id: region.layout_id(), span: region.span().len(), lengths };
        tiling.has(region).then_some(tiling)
    }

    /// Whether `region` is one of the tiles.
    #[inline]
    pub fn has(&self, region: Region) -> bool {
        if region.layout_id() != self.layout_id || region.span().len() != self.span {
            return false;
        }
        // If a whole tile starts here, it has the same two corners as the region.
        let shape = region.shape();
        let mut axes = shape.coordinates(region.span().start).zip(shape.axes()).zip(self.lengths);
        axes.all(|((at, axis), len)| at == 0 || len == 1 || (at % len == 0 && at + len <= axis.len))
    }
}
