use std::cell::UnsafeCell;
use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicU8;

use crate::memory::Alone;
use crate::sync::Signal;
use crate::sync::shim::{AtomicU32, CHAOS, Ordering};
use crate::{Axis, ElementType, Geometry, MAX_ARGS, MAX_AXES, MAX_SCALARS, Mapping, Mode};

/// The first word of every queue: `DBEL`.
pub const MAGIC: u32 = u32::from_le_bytes(*b"DBEL");
/// Changes whenever the layout does.
pub const VERSION: u32 = 1;
/// The number of descriptors in a queue.
pub const DEPTH: usize = 64;

/// Where the doorbells start.
pub(super) const FIRST_COUNT: u32 = if CHAOS { u32::MAX - 10 } else { 0 };
pub(super) const MESSAGE_BYTES: usize = 256;
/// The status of a kernel that succeeded. Any other is one more than its message's length.
pub(super) const SUCCEEDED: u32 = 0;

/// One queue as it lies in memory.
#[derive(Debug)]
#[repr(C)]
pub struct Layout {
    pub(super) header: Alone<Header>,
    /// The doorbell: how many tags the host has submitted.
    pub(super) submitted: Alone<AtomicU32>,
    /// Where the device parks.
    pub(super) device_bell: Alone<Signal>,
    pub(super) submissions: [AtomicU32; DEPTH],
    /// The return doorbell: how many tags the device has completed.
    pub(super) completed: Alone<AtomicU32>,
    pub(super) completions: [CompletionEntry; DEPTH],
    pub(super) descriptors: [UnsafeCell<Descriptor>; DEPTH],
    /// For each descriptor, why its kernel failed, in UTF-8.
    pub(super) messages: [[AtomicU8; MESSAGE_BYTES]; DEPTH],
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct Header {
    pub magic: u32,
    pub version: u32,
    pub bytes: u32,
    pub host_bell: u8,
    /// Set once, never cleared, so that no later doorbell can hide it.
    pub shutdown: AtomicU32,
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct CompletionEntry {
    pub tag: AtomicU32,
    pub status: AtomicU32,
}

/// One kernel call.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Descriptor {
    /// The kernel's registered number.
    pub kernel: u32,
    /// How many of `args` count.
    pub arg_count: u8,
    /// How many of `scalars` count.
    pub scalar_count: u8,
    /// The call's place in its group.
    pub membership: Membership,
    /// A bit for each argument that is spoiled, in a call that runs regardless.
    pub spoiled: u32,
    /// The scalar arguments.
    pub scalars: [u64; MAX_SCALARS],
    /// The tensor arguments.
    pub args: [ArgDescriptor; MAX_ARGS],
}

/// A call's place in its group. The default stands for a single.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Membership {
    /// The number of members, or zero.
    pub size: u16,
    /// This member's position.
    pub rank: u16,
    /// The group's barrier in the control area.
    pub barrier: u8,
}

/// One box of the heap.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct ArgDescriptor {
    /// Where its first element lies in the heap, in bytes.
    pub offset: u64,
    /// An [`ElementType`].
    pub element: u8,
    /// A [`Mode`].
    pub mode: u8,
    /// How many of `axes` count.
    pub rank: u8,
    /// The length and the stride in elements of each axis, outermost first.
    pub axes: [[u64; 2]; MAX_AXES],
}

impl ArgDescriptor {
    /// Describes a box, touching no more cache lines than its rank needs.
    pub fn set(&mut self, offset: usize, element: ElementType, mode: Mode, geometry: &Geometry) {
        self.offset = offset as u64;
        self.element = element as u8;
        self.mode = mode as u8;
        self.rank = geometry.axes().len() as u8;
        for (wire, axis) in self.axes.iter_mut().zip(geometry.axes()) {
            *wire = [axis.len as u64, axis.stride as u64];
        }
    }

    pub(crate) fn geometry(&self) -> Option<Geometry> {
        let axis = |&[len, stride]: &[u64; 2]| Axis { len: len as usize, stride: stride as usize };
        Geometry::new(self.axes.get(..self.rank.into())?.iter().map(axis).collect())
    }
}

/// The descriptor that `tag` names.
pub(super) fn index_of(tag: u32) -> usize {
    tag as usize % DEPTH
}

/// A mapping that holds one [`Layout`].
#[derive(Debug)]
pub(super) struct Region(Mapping);

impl Region {
    pub fn new(host_bell: u8) -> io::Result<Self> {
        let bytes = size_of::<Layout>();
        let mapping = Mapping::new(bytes)?;
        let shutdown = AtomicU32::new(0);
        let header =
            Header { magic: MAGIC, version: VERSION, bytes: bytes as u32, host_bell, shutdown };
        // SAFETY: the header is the layout's first field, and nobody else has the mapping yet.
        unsafe { mapping.base().cast().write(header) };
        let region = Self(mapping);
        for doorbell in [&region.submitted, &region.completed] {
            doorbell.0.store(FIRST_COUNT, Ordering::Relaxed);
        }
        Ok(region)
    }
}

impl Deref for Region {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        // SAFETY: the mapping is aligned and large enough, zeroes are valid in every field, and all
        // that changes is in an atomic or a cell.
        unsafe { self.0.base().cast().as_ref() }
    }
}
