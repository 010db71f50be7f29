//! One word that says whether a worker may start a single.
//!
//! | Transition | By | From | To |
//! | --- | --- | --- | --- |
//! | `enter` | the worker | neither busy nor reserved | busy |
//! | `leave` | the worker | busy | not busy |
//! | `reserve`, `lift` | the step | any | reserved, or not |
//! | `launch` | the step | reserved and not busy | busy, with a member to run |
//! | `take_launch` | the worker | with a member | without |
//!
//! A reserved worker that is not busy cannot enter, so it stays idle until the step launches or
//! lifts. That is what lets a group start on all its targets or none. `reserve` and `leave` change
//! the same word, so either the step sees an idle worker or the worker sees the reservation and
//! asks for another step.

use crate::sync::shim::{AtomicU64, Ordering};

const BUSY: u64 = 1;
const RESERVED: u64 = 2;
const LAUNCHED: u64 = 4;
const RANK_SHIFT: u32 = 8;
const TASK_SHIFT: u32 = 32;

/// A group member for a worker to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub task: u32,
    pub rank: u8,
}

/// A reading of a gate. It keeps the last launch, so two equal readings seldom have one between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GateState(u64);

impl GateState {
    #[inline]
    pub fn is_busy(self) -> bool {
        self.0 & BUSY != 0
    }

    #[inline]
    pub fn is_reserved(self) -> bool {
        self.0 & RESERVED != 0
    }

    #[inline]
    pub fn has_launch(self) -> bool {
        self.0 & LAUNCHED != 0
    }

    /// Whether no group has any claim on the worker.
    #[inline]
    pub fn is_open(self) -> bool {
        self.0 & (RESERVED | LAUNCHED) == 0
    }
}

#[derive(Default)]
pub struct Gate(AtomicU64);

impl Gate {
    #[inline]
    pub fn state(&self) -> GateState {
        // Pairs with `leave`: what an idle worker ran has happened before the next group starts.
        GateState(self.0.load(Ordering::Acquire))
    }

    /// Returns whether the worker is now busy, and may start singles.
    #[inline]
    #[must_use]
    pub fn enter(&self) -> bool {
        let enter = |word| (word & (BUSY | RESERVED) == 0).then_some(word | BUSY);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, enter).is_ok()
    }

    /// Returns whether a group is waiting for this, so that the caller must ask for a step.
    #[inline]
    #[must_use]
    pub fn leave(&self) -> bool {
        // Pairs with the load in `state`.
        self.0.fetch_sub(BUSY, Ordering::Release) & RESERVED != 0
    }

    pub fn reserve(&self) {
        self.0.fetch_or(RESERVED, Ordering::Relaxed);
    }

    pub fn lift(&self) {
        self.0.fetch_and(!RESERVED, Ordering::Relaxed);
    }

    /// Starts a member on a worker that is reserved and idle. The reservation passes to the next
    /// group in the same store if `stays_reserved`.
    pub fn launch(&self, Launch { task, rank }: Launch, stays_reserved: bool) {
        let member = u64::from(task) << TASK_SHIFT | u64::from(rank) << RANK_SHIFT;
        let flags = BUSY | LAUNCHED | if stays_reserved { RESERVED } else { 0 };
        // Pairs with `take_launch`.
        self.0.store(member | flags, Ordering::Release);
    }

    #[inline]
    pub fn take_launch(&self) -> Option<Launch> {
        self.state().has_launch().then(|| {
            // Pairs with `launch`.
            let word = self.0.fetch_sub(LAUNCHED, Ordering::Acquire);
            Launch { task: (word >> TASK_SHIFT) as u32, rank: (word >> RANK_SHIFT) as u8 }
        })
    }
}
