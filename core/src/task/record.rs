//! A task as it lies in its slot.
//!
//! The stream writes a record and publishes it. From then until the task's word is bumped nobody
//! changes it, so its cache lines travel one way. After the header come, with no gaps, the
//! arguments, the waits and the payload; if they outgrow the slot they go in a pooled block.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::compiler_fence;

use super::{Count, DeviceCall, Group, Payload, RunState, Wait};
use crate::sync::prefetch;
use crate::sync::shim::{AtomicU32, AtomicU64, Ordering};
use crate::tensor::RawArg;

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Closure,
    DeviceCall,
    Group,
    Join,
}

/// Where a ready single goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Worker(u8),
    /// Any worker of this pool.
    Pool(u8),
}

/// What the submitter says about a task, besides its arguments and its payload.
#[derive(Clone, Copy)]
pub struct Summary<'r> {
    pub name: &'static str,
    pub run: &'r RunState,
    pub route: Route,
}

#[derive(Clone, Copy)]
struct Header {
    name: &'static str,
    number: u64,
    run: NonNull<RunState>,
    body: NonNull<RawArg>,
    args: u32,
    waits: u32,
    route: Route,
    kind: Kind,
}

/// Five lines: an odd number, so that the slots' headers spread over all the cache's sets.
const SLOT_LINES: usize = 5;
pub(super) const INLINE_BYTES: usize = SLOT_LINES * prefetch::LINE - HEADER_BYTES;
const HEADER_BYTES: usize = size_of::<Header>() + size_of::<u64>();

#[repr(C, align(64))]
pub(super) struct Slot {
    /// The count that the slot's word reaches when its latest task ends. Storing it publishes.
    target: AtomicU32,
    header: UnsafeCell<MaybeUninit<Header>>,
    inline: UnsafeCell<MaybeUninit<[u64; INLINE_BYTES / 8]>>,
}

// SAFETY: the cells are written only while no other thread can reach the slot, and every payload is
// `Send`.
unsafe impl Sync for Slot {}
// SAFETY: as for `Sync`.
unsafe impl Send for Slot {}

/// The size of a record's body.
#[inline]
pub(super) fn body_bytes<P>(args: &[RawArg], waits: &[Wait]) -> usize {
    size_of_val(args) + size_of_val(waits) + size_of::<P>()
}

/// Copies `items` to `to`, and returns their end there.
///
/// # Safety
///
/// `to` is aligned for them and has room.
#[inline(always)]
unsafe fn append<T: Copy>(to: NonNull<u8>, items: &[T]) -> NonNull<u8> {
    let mut to = to.cast::<T>();
    for &item in items {
        // SAFETY: the caller's promise.
        unsafe {
            to.write(item);
            to = to.add(1);
        }
        // Keeps the loop from becoming a call to `memcpy`, which lists this short do not repay.
        compiler_fence(Ordering::Release);
    }
    to.cast()
}

impl Slot {
    /// Writes a record, with its body in `block` or else inline.
    ///
    /// # Safety
    ///
    /// No other thread can reach the slot or the block, and the body fits. The block, the run and
    /// whatever the arguments and the payload point at stay until the task has ended.
    #[inline(always)]
    pub unsafe fn write<P: Payload>(
        &self,
        (number, target): (u64, Count),
        Summary { name, run, route }: Summary<'_>,
        (args, waits, payload): (&[RawArg], &[Wait], P),
        block: Option<NonNull<u8>>,
    ) {
        // SAFETY: the caller's promise. Both homes of a body are aligned for arguments, and so is
        // their end for waits.
        unsafe {
            let body: NonNull<RawArg> =
                block.unwrap_or(NonNull::new_unchecked(self.inline.get().cast())).cast();
            let payload_at = append(append(body.cast(), args), waits);
            payload_at.cast().write_unaligned(payload);
            let (args, waits, run) = (args.len() as u32, waits.len() as u32, run.into());
            let header = Header { name, number, run, body, args, waits, route, kind: P::KIND };
            self.header.get().write(MaybeUninit::new(header));
        }
        // Pairs with the load in `target`, for threads that look into a lane from outside.
        self.target.store(target.to_bits(), Ordering::Release);
    }

    pub fn target(&self) -> Count {
        Count::from_bits(self.target.load(Ordering::Acquire))
    }

    /// # Safety
    ///
    /// A record has been published here, and is not overwritten while the result lives.
    #[inline]
    pub unsafe fn record(&self) -> Record<'_> {
        // SAFETY: the caller's promise.
        Record(unsafe { (*self.header.get()).assume_init_ref() })
    }

    /// Passes the lines that hold a record with a body of `bytes` to `hint`.
    #[inline]
    pub fn prefetch(&self, bytes: usize, hint: impl Fn(*const u8)) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        for offset in (0..SLOT_LINES).map(|line| line * prefetch::LINE) {
            if offset < HEADER_BYTES + bytes {
                hint(start.wrapping_add(offset));
            }
        }
    }
}

/// A published record.
#[derive(Clone, Copy)]
pub struct Record<'t>(&'t Header);

impl<'t> Record<'t> {
    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub fn number(self) -> u64 {
        self.0.number
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.0.kind
    }

    #[inline]
    pub fn route(self) -> Route {
        self.0.route
    }

    #[inline]
    pub fn run(self) -> &'t RunState {
        // SAFETY: promised to `Slot::write`.
        unsafe { self.0.run.as_ref() }
    }

    #[inline]
    pub fn args(self) -> &'t [RawArg] {
        // SAFETY: `Slot::write` put this many there.
        unsafe { slice::from_raw_parts(self.0.body.as_ptr(), self.0.args as usize) }
    }

    /// Each holds a [`Wait`]. They are atomic so that the stream can strike out a stale one.
    #[inline]
    pub(super) fn waits(self) -> &'t [AtomicU64] {
        // SAFETY: `Slot::write` put this many after the arguments.
        unsafe {
            let start = self.0.body.add(self.0.args as usize).cast();
            slice::from_raw_parts(start.as_ptr(), self.0.waits as usize)
        }
    }

    /// Where the payload lies, aligned to 8 bytes.
    #[inline]
    pub(super) fn payload(self) -> NonNull<u8> {
        // SAFETY: `Slot::write` put it after the waits.
        unsafe {
            self.0.body.add(self.0.args as usize).cast::<Wait>().add(self.0.waits as usize).cast()
        }
    }

    pub fn group(self) -> Option<&'t Group> {
        // SAFETY: a group's payload is a pointer to it, which the window keeps valid.
        (self.kind() == Kind::Group).then(|| unsafe { self.payload().cast::<&Group>().read() })
    }

    pub fn device_call(self) -> Option<&'t DeviceCall> {
        // SAFETY: the kind says what the payload is, and it is aligned enough.
        (self.kind() == Kind::DeviceCall).then(|| unsafe { self.payload().cast().as_ref() })
    }
}
