//! References to boxes whose rows need not touch.
//!
//! The memory between two rows may belong to another kernel, so no reference here spans it.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};
use std::ptr::NonNull;

use super::Geometry;

/// A shared reference to a box of elements, such as a block of columns.
#[derive(Debug)]
pub struct Tile<'k, T> {
    first: NonNull<T>,
    geometry: Geometry,
    borrow: PhantomData<&'k [T]>,
}

// SAFETY: a tile gives the same access as a `&[T]`.
unsafe impl<T: Sync> Send for Tile<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Tile<'_, T> {}

impl<'k, T> Tile<'k, T> {
    /// The box that starts at `first`.
    ///
    /// # Safety
    ///
    /// `first` is aligned, and each row is valid as a `&'k [T]`.
    pub unsafe fn new(first: NonNull<T>, geometry: Geometry) -> Self {
        Self { first, geometry, borrow: PhantomData }
    }

    /// The lengths and strides.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// The first element, for libraries that take a pointer and strides.
    pub fn as_ptr(&self) -> *const T {
        self.first.as_ptr()
    }

    /// The runs of elements along the last axis, in row-major order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &'k [T]> + use<'k, T> {
        let first = self.first;
        // SAFETY: each row is valid by the contract of `new`.
        self.geometry.rows().map(move |row| unsafe { run(first, row).as_ref() })
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = &'k T> + use<'k, T> {
        self.rows().flatten()
    }

    /// The element at `index`, if that is inside the box.
    pub fn get(&self, index: &[usize]) -> Option<&'k T> {
        // SAFETY: `offset` names only elements of a row.
        self.geometry.offset(index).map(|offset| unsafe { self.first.add(offset).as_ref() })
    }

    /// All the elements, if they lie side by side.
    pub fn as_slice(&self) -> Option<&'k [T]> {
        let all = 0..self.geometry.span();
        // SAFETY: the rows of a contiguous box cover its span.
        self.geometry.is_contiguous().then(|| unsafe { run(self.first, all).as_ref() })
    }
}

/// An exclusive reference to a box of elements.
#[derive(Debug)]
pub struct TileMut<'k, T> {
    tile: Tile<'k, T>,
    borrow: PhantomData<&'k mut [T]>,
}

impl<'k, T> TileMut<'k, T> {
    /// The box that starts at `first`.
    ///
    /// # Safety
    ///
    /// `first` is aligned, and each row is valid as a `&'k mut [T]`.
    pub unsafe fn new(first: NonNull<T>, geometry: Geometry) -> Self {
        // SAFETY: what is valid exclusively is valid shared, and `tile` is only lent out briefly.
        Self { tile: unsafe { Tile::new(first, geometry) }, borrow: PhantomData }
    }

    /// The same box, for reading.
    pub fn as_tile(&self) -> &Tile<'_, T> {
        &self.tile
    }

    /// Gives up the right to write.
    pub fn into_tile(self) -> Tile<'k, T> {
        self.tile
    }

    /// The first element, for libraries that take a pointer and strides.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.tile.first.as_ptr()
    }

    /// The runs of elements along the last axis, in row-major order.
    pub fn rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> {
        let first = self.tile.first;
        // SAFETY: each row is valid by the contract of `new`, and a geometry's rows are disjoint.
        self.tile.geometry.rows().map(move |row| unsafe { run(first, row).as_mut() })
    }

    /// The elements in row-major order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.rows_mut().flatten()
    }

    /// The element at `index`, if that is inside the box.
    pub fn get_mut(&mut self, index: &[usize]) -> Option<&mut T> {
        let Tile { first, geometry, .. } = &self.tile;
        // SAFETY: `offset` names only elements of a row.
        geometry.offset(index).map(|offset| unsafe { first.add(offset).as_mut() })
    }

    /// All the elements, if they lie side by side.
    pub fn into_slice(self) -> Option<&'k mut [T]> {
        let Tile { first, geometry, .. } = self.tile;
        // SAFETY: the rows of a contiguous box cover its span.
        geometry.is_contiguous().then(|| unsafe { run(first, 0..geometry.span()).as_mut() })
    }

    /// Sets every element to `value`.
    pub fn fill(&mut self, value: T)
    where
        T: Copy,
    {
        self.rows_mut().for_each(|row| row.fill(value));
    }
}

/// # Safety
///
/// `offsets` lies within the allocation that `first` points into.
unsafe fn run<T>(first: NonNull<T>, offsets: Range<usize>) -> NonNull<[T]> {
    // SAFETY: the caller's promise.
    NonNull::slice_from_raw_parts(unsafe { first.add(offsets.start) }, offsets.len())
}

const OUTSIDE: &str = "the index is outside the tile";

impl<T, const N: usize> Index<[usize; N]> for Tile<'_, T> {
    type Output = T;

    fn index(&self, index: [usize; N]) -> &T {
        self.get(&index).expect(OUTSIDE)
    }
}

impl<T, const N: usize> Index<[usize; N]> for TileMut<'_, T> {
    type Output = T;

    fn index(&self, index: [usize; N]) -> &T {
        &self.tile[index]
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for TileMut<'_, T> {
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        self.get_mut(&index).expect(OUTSIDE)
    }
}
