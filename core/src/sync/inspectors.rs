//! Reading a stream's records from outside, at no cost to each task.
//!
//! | Inspector | Stream |
//! | --- | --- |
//! | count itself in | see that a task has ended |
//! | fence | fence |
//! | read the records of tasks that have not ended | reuse its slot if nobody is counted in |
//!
//! If the stream's fence comes first the inspector sees the end and leaves that record alone; if
//! not, the stream sees the inspector.

use super::shim::{AtomicU32, Ordering, fence};

#[derive(Default)]
pub struct Inspectors(AtomicU32);

impl Inspectors {
    pub fn inspect(&self, read: impl FnOnce()) {
        self.0.fetch_add(1, Ordering::Relaxed);
        // Pairs with the fence in `allow_reuse`.
        fence(Ordering::SeqCst);
        read();
        // Pairs with the load in `are_present`.
        self.0.fetch_sub(1, Ordering::Release);
    }

    /// Whether the slots of the tasks seen to have ended before this call may be overwritten.
    pub fn allow_reuse(&self) -> bool {
        // Pairs with the fence in `inspect`.
        fence(Ordering::SeqCst);
        !self.are_present()
    }

    pub fn are_present(&self) -> bool {
        self.0.load(Ordering::Acquire) != 0
    }
}
