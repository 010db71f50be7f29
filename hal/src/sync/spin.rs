use std::cell::Cell;
use std::time::{Duration, Instant};

/// Reading the clock costs about as much as one poll, so it is read less often.
const POLLS_PER_CLOCK_READ: u32 = 16;
/// A yield that takes this long gave a whole time slice to a busy thread.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// After one, a thread parks instead for this many times as long, up to a second.
const SLOW_YIELD_PENALTY: u32 = 100;

/// How a waiting thread polls before it parks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spin {
    /// For how long.
    pub time: Duration,
    /// For how much of that it keeps its core. Afterwards it yields between polls.
    pub keeps_core: Duration,
}

impl Spin {
    /// Park at once.
    pub const NEVER: Self = Self { time: Duration::ZERO, keeps_core: Duration::ZERO };

    /// Polls `ready` until it holds or the time is up, and says which.
    #[inline]
    pub fn until(self, mut ready: impl FnMut() -> bool) -> bool {
        if self.time.is_zero() {
            return ready();
        }
        let mut start = None;
        loop {
            for _ in 0..if self.keeps_core.is_zero() { 1 } else { POLLS_PER_CLOCK_READ } {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let now = Instant::now();
            let spent = now - *start.get_or_insert(now);
            if spent >= self.time || (spent >= self.keeps_core && !try_yield(now)) {
                return false;
            }
        }
    }

    /// This spin, cut short at `limit`.
    #[must_use]
    pub fn at_most(self, limit: Duration) -> Self {
        Self { time: self.time.min(limit), ..self }
    }
}

/// Among threads that also wait, a yield is several times cheaper than a futex. Beside a busy thread
/// it loses a time slice, where a wake-up would have preempted. Returns whether to go on yielding.
fn try_yield(now: Instant) -> bool {
    thread_local! {
        static PARKS_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    if PARKS_UNTIL.get().is_some_and(|until| now < until) {
        return false;
    }
    std::thread::yield_now();
    let lost = now.elapsed();
    if lost >= SLOW_YIELD {
        PARKS_UNTIL.set(Some(now + lost + (lost * SLOW_YIELD_PENALTY).min(Duration::from_secs(1))));
    }
    true
}
