//! Waking just enough CPU workers for tasks that any of them may run.
//!
//! A worker with nothing to do is first *searching*, then *asleep*. A producer wakes a sleeper only
//! if nobody is searching, so a searcher answers for every task that arrives while it is counted:
//!
//! - before it sleeps it lists itself, stops counting, fences and looks once more;
//! - when it stops to do something else, and was the last, it fences and, if tasks remain, wakes a
//!   sleeper in its place.
//!
//! The producer fences between adding a task and reading the two words. If its fence comes first,
//! that last look finds the task; if not, it sees that the searcher has gone.

use crossbeam_utils::CachePadded;

use crate::sync::Signal;
use crate::sync::shim::{AtomicU32, AtomicU64, Ordering, fence_after_rmw};

pub struct Sleepers {
    /// A bit for each worker. Whoever clears a bit rings that worker.
    asleep: Box<[CachePadded<AtomicU64>]>,
    searching: CachePadded<AtomicU32>,
}

impl Sleepers {
    pub fn new(workers: usize) -> Self {
        let asleep = (0..workers.div_ceil(64)).map(|_| CachePadded::default()).collect();
        Self { asleep, searching: CachePadded::default() }
    }

    /// The worker to ring for a task just added, if one is needed. The caller has fenced.
    #[inline]
    #[must_use]
    pub fn choose(&self) -> Option<usize> {
        for (index, word) in self.asleep.iter().enumerate() {
            // Read first, because it changes less often than `searching`.
            if word.load(Ordering::Relaxed) != 0 {
                if self.searching.load(Ordering::Relaxed) != 0 {
                    return None;
                }
                let clear_lowest = |bits: u64| (bits != 0).then(|| bits & (bits - 1));
                if let Ok(bits) =
                    word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, clear_lowest)
                {
                    return Some(index * 64 + bits.trailing_zeros() as usize);
                }
            }
        }
        None
    }

    #[inline]
    pub fn start_searching(&self) {
        self.searching.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the worker to ring in the caller's place, if `has_tasks` and one is needed.
    #[inline]
    #[must_use]
    pub fn stop_searching(&self, has_tasks: impl FnOnce() -> bool) -> Option<usize> {
        if self.searching.fetch_sub(1, Ordering::Relaxed) != 1 {
            return None;
        }
        // Pairs with the producer's fence before `choose`.
        fence_after_rmw();
        let anyone_asleep = self.asleep.iter().any(|word| word.load(Ordering::Relaxed) != 0);
        if anyone_asleep && has_tasks() { self.choose() } else { None }
    }

    /// Parks a searching `worker` on its `bell` once, unless `ready`. It is searching again after.
    pub fn sleep(&self, worker: usize, bell: &Signal, ready: impl FnOnce() -> bool) {
        let (word, bit) = (&self.asleep[worker / 64], 1 << (worker % 64));
        word.fetch_or(bit, Ordering::Relaxed);
        self.searching.fetch_sub(1, Ordering::Relaxed);
        // Its fence pairs with the producer's.
        bell.park_unless(None, || word.load(Ordering::Relaxed) & bit == 0 || ready());
        self.start_searching();
        word.fetch_and(!bit, Ordering::Relaxed);
    }
}
