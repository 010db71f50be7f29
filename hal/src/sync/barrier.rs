//! The barrier at which the members of a group meet.
//!
//! One word holds the number of arrivals, a phase bit and two flags. The last arrival clears the
//! count and flips the phase. When a member ends, the host *closes* the barrier: no phase can
//! complete without that member, so every wait whose phase has not flipped yet fails and says so
//! in the word.

use super::shim::{AtomicU32, Ordering};
use super::{Signal, Spin};

const ARRIVALS: u32 = 0xffff;
const PHASE: u32 = 1 << 16;
const CLOSED: u32 = 1 << 17;
const WAIT_FAILED: u32 = 1 << 18;

/// A reusable barrier in memory that host and devices share. All zeroes is an open barrier.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Barrier {
    state: AtomicU32,
    changed: Signal,
}

impl Barrier {
    /// Readies the barrier for a new group. Launching that group publishes the reset.
    pub fn reset(&self) {
        self.state.store(0, Ordering::Relaxed);
    }

    /// Fails every wait that is not already complete, now and later.
    pub fn close(&self) {
        // Pairs with the loads in `wait`, so that the cause is on record before its effects.
        if self.state.fetch_or(CLOSED, Ordering::Release) & ARRIVALS != 0 {
            self.changed.notify_after_rmw();
        }
    }

    /// Whether any wait has failed. To be asked once all members have ended.
    pub fn failed_a_wait(&self) -> bool {
        self.state.load(Ordering::Relaxed) & WAIT_FAILED != 0
    }

    fn wait(&self, members: u32, spin: Spin) -> Result<(), BarrierBroken> {
        let is_last = |state: u32| (state & ARRIVALS) + 1 >= members;
        let arrive = |state: u32| {
            let next = if is_last(state) { (state & !ARRIVALS) ^ PHASE } else { state + 1 };
            (state & CLOSED == 0).then_some(next)
        };
        // Each arrival releases its member's writes to the later arrivals and to the load below.
        if let Ok(before) = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, arrive) {
            if is_last(before) {
                self.changed.notify_after_rmw();
                return Ok(());
            }
            let mut changes = 0;
            self.changed.wait(spin, || {
                changes = self.state.load(Ordering::Acquire) ^ before;
                changes & (PHASE | CLOSED) != 0
            });
            if changes & PHASE != 0 {
                return Ok(());
            }
        }
        self.state.fetch_or(WAIT_FAILED, Ordering::Relaxed);
        Err(BarrierBroken)
    }
}

/// A barrier wait that can never complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the barrier cannot complete: a peer ended without reaching it, or the group was stopped")]
pub struct BarrierBroken;

/// A running kernel's place in its group. Only members get one, so only they reach the barrier.
#[derive(Debug)]
pub struct Member<'k> {
    barrier: &'k Barrier,
    rank: u16,
    size: u16,
    spin: Spin,
    spoiled: u32,
}

impl<'k> Member<'k> {
    /// Member `rank` of the `size` that meet at `barrier`.
    pub fn new(barrier: &'k Barrier, rank: u16, size: u16, spin: Spin) -> Self {
        Self { barrier, rank, size, spin, spoiled: 0 }
    }

    /// The same member, with a bit for each of its arguments that is spoiled.
    #[must_use]
    pub fn with_spoiled(self, spoiled: u32) -> Self {
        Self { spoiled, ..self }
    }

    /// Whether this member's argument number `arg` is spoiled, in a group that runs regardless.
    pub fn is_spoiled(&self, arg: usize) -> bool {
        arg < 32 && self.spoiled >> arg & 1 != 0
    }

    /// This member's position in the order that the members were added.
    pub fn rank(&self) -> usize {
        self.rank.into()
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.size.into()
    }

    /// Waits for every member to arrive. What they wrote before arriving is visible afterwards.
    ///
    /// # Errors
    ///
    /// If a peer fails or returns without arriving, or on cancel or shutdown. The group then fails,
    /// whatever this member returns.
    pub fn barrier(&mut self) -> Result<(), BarrierBroken> {
        self.barrier.wait(self.size.into(), self.spin)
    }
}
