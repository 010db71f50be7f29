use std::io;
use std::ptr::NonNull;

use crate::Mapping;
use crate::sync::{Barrier, Signal};

/// The most workers that one runtime has, CPU threads and device queues together.
pub const MAX_WORKERS: usize = 256;

/// Keeps a word off its neighbours' cache lines. Unlike `CachePadded`, its size is the same on
/// every target, as a shared layout needs.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Alone<T>(pub T);

/// The start of the mapping. Zeroes are a valid value.
#[repr(C, align(4096))]
struct Control {
    bells: [Alone<Signal>; MAX_WORKERS],
    barriers: [Alone<Barrier>; MAX_WORKERS],
}

/// The memory that the host shares with all of its devices: a control area, then the heap.
///
/// The control area holds what concerns several queues at once: the *bells* on which host threads
/// park, and the barriers of running groups. Descriptors name tensors by their offset in the heap.
#[derive(Debug)]
pub struct Memory {
    mapping: Mapping,
    heap_bytes: usize,
}

impl Memory {
    /// Maps a control area and a zeroed heap of `heap_bytes` bytes.
    ///
    /// # Errors
    ///
    /// If the address space has no room.
    pub fn new(heap_bytes: usize) -> io::Result<Self> {
        let mapping = Mapping::new(heap_bytes.saturating_add(size_of::<Control>()))?;
        Ok(Self { mapping, heap_bytes })
    }

    #[inline]
    fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned, starts with room for a `Control`, and that holds
        // only atomics.
        unsafe { self.mapping.base().cast().as_ref() }
    }

    /// The signal on which host thread `index` parks.
    #[inline]
    pub fn bell(&self, index: u8) -> &Signal {
        &self.control().bells[usize::from(index)].0
    }

    /// The barrier numbered `index`.
    pub fn barrier(&self, index: u8) -> &Barrier {
        &self.control().barriers[usize::from(index)].0
    }

    /// The first byte of the heap, aligned to a page.
    pub fn heap(&self) -> NonNull<u8> {
        // SAFETY: the mapping is at least as long as the control area.
        unsafe { self.mapping.base().add(size_of::<Control>()) }
    }

    /// The length of the heap.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }
}
