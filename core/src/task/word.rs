//! The version word: an atomic fanout refcount and the tasks that wait for it.
//!
//! | Bits | Field |
//! | --- | --- |
//! | 32..64 | how many accesses have finished; it never resets, so reusing a word needs no write |
//! | 16..32 | the low bits of the nearest count that a waiter wants |
//! | 0..16 | the newest waiter's slot plus one; older ones hang off its link |
//!
//! A waiter joins the list by an exchange that fails if the count has moved, so it never joins
//! late. The count rises by one at a time, so exactly one finisher sees it hit the wanted value.
//! That finisher takes the whole list and has each waiter look again; taking a waiter too soon does
//! no harm, since it simply rejoins.

use crate::sync::NO_LINK;
use crate::sync::shim::{AtomicU32, AtomicU64, CHAOS, Ordering};

const WAITER: u64 = 0xffff;
const WANTED_SHIFT: u32 = 16;
const COUNT_SHIFT: u32 = 32;

/// A wrapping number of finished accesses, held in the top [`BITS`](Self::BITS) bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count(u32);

impl Count {
    pub const BITS: u32 = if CHAOS { 14 } else { 32 };
    const ONE: u32 = 1 << (32 - Self::BITS);

    #[inline]
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(Self::ONE))
    }

    /// Right for as long as the two are less than half the range apart.
    #[inline]
    pub fn has_reached(self, target: Self) -> bool {
        self.0.wrapping_sub(target.0) as i32 >= 0
    }

    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    #[inline]
    pub fn to_bits(self) -> u32 {
        self.0
    }

    #[inline]
    fn of(word: u64) -> Self {
        Self((word >> COUNT_SHIFT) as u32)
    }

    /// Enough to tell apart the counts that one window's tasks can want.
    #[inline]
    fn low(self) -> u16 {
        (self.0 / Self::ONE.min(1 << 16)) as u16
    }
}

#[derive(Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    #[inline]
    pub fn count(&self) -> Count {
        // Pairs with the addition in `bump`: the finished accesses happened before.
        Count::of(self.0.load(Ordering::Acquire))
    }

    /// Hands `slot` to the finisher that brings the count to `target`, unless it is there already.
    /// `link` is that slot's. Returns whether the slot was handed over.
    ///
    /// `is_void` says whether the wait has been struck out, and so the count may have wrapped.
    #[must_use]
    pub fn enlist(
        &self,
        target: Count,
        (slot, link): (u16, &AtomicU32),
        is_void: impl Fn() -> bool,
    ) -> bool {
        let join = |word: u64| {
            let count = Count::of(word);
            if count.has_reached(target) || is_void() {
                return None;
            }
            let distance = |wanted: &u16| wanted.wrapping_sub(count.low());
            let wanted = match word & WAITER {
                0 => target.low(),
                _ => std::cmp::min_by_key(target.low(), (word >> WANTED_SHIFT) as u16, distance),
            };
            link.store(newest_waiter(word), Ordering::Relaxed);
            let count = u64::from(count.0) << COUNT_SHIFT;
            Some(count | u64::from(wanted) << WANTED_SHIFT | (u64::from(slot) + 1))
        };
        // Success releases the task to the `fetch_and` in `bump`; failure acquires as `count` does.
        self.0.fetch_update(Ordering::Release, Ordering::Acquire, join).is_ok()
    }

    /// Counts one access as finished. Returns the first of the slots that are now the caller's to
    /// look at again, or [`NO_LINK`].
    #[inline]
    #[must_use]
    pub fn bump(&self) -> u32 {
        // Pairs with the loads in `count` and `enlist`.
        let word = self.0.fetch_add(u64::from(Count::ONE) << COUNT_SHIFT, Ordering::Release);
        if word & WAITER == 0 || Count::of(word).next().low() != (word >> WANTED_SHIFT) as u16 {
            return NO_LINK;
        }
        // Pairs with the update in `enlist`.
        newest_waiter(self.0.fetch_and(!WAITER, Ordering::Acquire))
    }
}

#[inline]
fn newest_waiter(word: u64) -> u32 {
    ((word & WAITER) as u32).checked_sub(1).unwrap_or(NO_LINK)
}
