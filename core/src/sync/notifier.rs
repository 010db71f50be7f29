//! A [`Signal`] that futures can wait on too.
//!
//! A future lists its waker, raises a flag, fences and checks its condition; a waker makes the
//! condition true, fences and checks the flag. As with the signal, one of them sees the other.

use std::sync::Mutex;
use std::task::Waker;

use super::shim::{AtomicBool, Ordering, fence};
use super::{Signal, lock, user_code};

#[derive(Default)]
pub struct Notifier {
    pub signal: Signal,
    has_wakers: AtomicBool,
    wakers: Mutex<Vec<Waker>>,
}

impl Notifier {
    /// Has the next notification wake `waker`. The caller must check its condition afterwards.
    pub fn register(&self, waker: &Waker) {
        let waker = waker.clone();
        let mut wakers = lock(&self.wakers);
        let twin = wakers
            .iter()
            .rposition(|other| other.will_wake(&waker))
            .map(|at| wakers.swap_remove(at));
        wakers.push(waker);
        drop((wakers, twin));
        // Pairs with the swap in `wake`, which must find the waker listed.
        self.has_wakers.swap(true, Ordering::Release);
        // Pairs with the fence before `notify_fenced`.
        fence(Ordering::SeqCst);
    }

    /// Meaningful only after a `SeqCst` fence.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.signal.has_sleepers() | self.has_wakers.load(Ordering::Relaxed)
    }

    /// Wakes the threads and futures that wait, if any, after a condition has been made true.
    pub fn notify(&self) {
        // Pairs with the fences in `register` and `Signal::park_unless`.
        fence(Ordering::SeqCst);
        self.notify_fenced();
    }

    /// [`notify`](Self::notify) for a caller that has issued the fence itself.
    #[inline]
    pub fn notify_fenced(&self) {
        if self.has_waiters() {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        self.signal.notify_fenced();
        if self.has_wakers.swap(false, Ordering::Acquire) {
            let wakers = std::mem::take(&mut *lock(&self.wakers));
            for waker in wakers {
                let _ = user_code::without_blocking(|| user_code::catch(|| waker.wake()));
            }
        }
    }
}
