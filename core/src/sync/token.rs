//! A job that one thread does at a time, and that nobody waits for.
//!
//! A thread that wants the job done sets `WANTED`. If the token was free it is now the holder;
//! otherwise it leaves. The holder clears `WANTED`, does the job, and lets go only by an exchange
//! that fails if `WANTED` has been set again. So every request is followed by a whole round.

use super::shim::{AtomicU32, Ordering, UnsafeCell};

const HELD: u32 = 1;
const WANTED: u32 = 2;

pub struct Token<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value, so it moves between threads but is never shared.
unsafe impl<T: Send> Sync for Token<T> {}

impl<T> Token<T> {
    pub fn new(value: T) -> Self {
        Self { state: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Has `job` done, here or by the present holder.
    ///
    /// Returns `false` if it was still wanted after `rounds` rounds here. The caller must then see
    /// to it that some thread asks again.
    #[must_use]
    pub fn request(&self, rounds: usize, mut job: impl FnMut(&mut T)) -> bool {
        // Releases the reason for asking to the holder's swap, and acquires the value.
        if self.state.fetch_or(HELD | WANTED, Ordering::AcqRel) & HELD != 0 {
            return true;
        }
        for _ in 0..rounds {
            self.state.swap(HELD, Ordering::Acquire);
            // SAFETY: this thread set `HELD`, and only it clears it.
            self.value.with_mut(|value| job(unsafe { &mut *value }));
            // Releases the value to the next holder's `fetch_or`.
            if self.state.compare_exchange(HELD, 0, Ordering::Release, Ordering::Relaxed).is_ok() {
                return true;
            }
        }
        // A swap rather than a store, so that the caller and the next holder acquire the unserved requests.
        self.state.swap(0, Ordering::AcqRel);
        false
    }
}
