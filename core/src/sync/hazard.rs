//! Reading a stream's records from outside, at no cost to each task.
//!
//! | Inspector | Stream |
//! | --- | --- |
//! | name a slot | see that some tasks have ended |
//! | fence | fence |
//! | read the slot if its task has not ended | reuse their slots, except the one named |
//!
//! If the stream's fence comes first the inspector sees the end and leaves that record alone; if
//! not, the stream sees the name. So an inspector holds up one slot, however slow it is.

use super::shim::{AtomicU32, Ordering, fence};

/// The slot being read, plus one. There is one inspector at a time.
#[derive(Default)]
pub struct Hazard(AtomicU32);

impl Hazard {
    /// Calls `read`, which may read `slot` if it finds that its task has not ended.
    pub fn protect(&self, slot: u16, read: impl FnOnce()) {
        // A swap, so that it passes on the release below of the read before.
        self.0.swap(u32::from(slot) + 1, Ordering::Relaxed);
        // Pairs with the fence in `slot_to_spare`.
        fence(Ordering::SeqCst);
        read();
        // Pairs with the load in `slot`.
        self.0.store(0, Ordering::Release);
    }

    /// The one slot, of those whose tasks were seen to have ended, that may not be overwritten yet.
    pub fn slot_to_spare(&self) -> Option<u16> {
        // Pairs with the fence in `protect`.
        fence(Ordering::SeqCst);
        self.slot()
    }

    pub fn slot(&self) -> Option<u16> {
        self.0.load(Ordering::Acquire).checked_sub(1).map(|slot| slot as u16)
    }
}
