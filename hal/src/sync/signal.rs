//! Parking that cannot lose a wake-up.
//!
//! The word holds a "wake me" flag in its lowest bit and counts wake-ups above it.
//!
//! | Sleeper | Waker |
//! | --- | --- |
//! | raise the flag | make the condition true |
//! | fence | fence |
//! | check the condition | check the flag |
//! | sleep if the word is unchanged | if raised, add one and wake |
//!
//! Whichever fence comes second sees the other side's write, so either the sleeper does not sleep
//! or the waker wakes it. Adding one lowers the flag and changes the word, so a sleeper that has
//! not reached the kernel yet does not stay there.

use std::time::{Duration, Instant};

use super::Spin;
use super::shim::{AtomicU32, Ordering, fence, fence_after_rmw, futex_wait, futex_wake_all};

const WAKE_ME: u32 = 1;

/// A futex word on which any number of threads wait for conditions of their own.
///
/// It orders no data: the conditions must do that. All zeroes is a valid signal.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Signal(AtomicU32);

impl Signal {
    /// Spins, then parks, until `ready` holds.
    #[inline]
    pub fn wait(&self, spin: Spin, ready: impl FnMut() -> bool) {
        self.wait_until(spin, None, ready);
    }

    /// As [`wait`](Self::wait), but returns `false` once `deadline` has passed.
    #[inline]
    pub fn wait_until(
        &self,
        spin: Spin,
        deadline: Option<Instant>,
        mut ready: impl FnMut() -> bool,
    ) -> bool {
        let time_left = || deadline.map(|at| at.saturating_duration_since(Instant::now()));
        if time_left().map_or(spin, |left| spin.at_most(left)).until(&mut ready) {
            return true;
        }
        loop {
            let timeout = time_left();
            if timeout == Some(Duration::ZERO) {
                return false;
            }
            if self.park_unless(timeout, &mut ready) || ready() {
                return true;
            }
        }
    }

    /// Parks once, unless `ready` holds after the flag is raised. Returns what `ready` returned.
    pub fn park_unless(&self, timeout: Option<Duration>, ready: impl FnOnce() -> bool) -> bool {
        let armed = self.0.fetch_or(WAKE_ME, Ordering::Relaxed) | WAKE_ME;
        // Pairs with the fence in `notify` and `notify_after_rmw`.
        fence(Ordering::SeqCst);
        let ready = ready();
        if !ready {
            futex_wait(&self.0, armed, timeout);
        }
        ready
    }

    /// Wakes the sleepers, if any, after a condition has been made true.
    #[inline]
    pub fn notify(&self) {
        // Pairs with the fence in `park_unless`.
        fence(Ordering::SeqCst);
        self.notify_fenced();
    }

    /// A cheaper [`notify`](Self::notify) for a condition just changed by a read-modify-write.
    #[inline]
    pub fn notify_after_rmw(&self) {
        // Pairs with the fence in `park_unless`.
        fence_after_rmw();
        self.notify_fenced();
    }

    /// [`notify`](Self::notify) for a caller that has issued the `SeqCst` fence itself.
    #[inline]
    pub fn notify_fenced(&self) {
        if self.has_sleepers() {
            self.wake();
        }
    }

    /// Whether the flag is raised. Meaningful only after a `SeqCst` fence.
    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.0.load(Ordering::Relaxed) & WAKE_ME != 0
    }

    #[cold]
    fn wake(&self) {
        let lower = |word: u32| (word & WAKE_ME != 0).then(|| word.wrapping_add(1));
        // Whoever lowers the flag makes the system call; other wakers are spared it.
        if self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, lower).is_ok() {
            futex_wake_all(&self.0);
        }
    }
}
