use std::time::{Duration, Instant};

/// How long a waiting thread polls before it parks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spin(pub Duration);

impl Spin {
    /// Park at once: right for a thread that shares its core.
    pub const NEVER: Self = Self(Duration::ZERO);

    /// Reading the clock costs about as much as one poll, so it is read less often.
    const POLLS_PER_CLOCK_READ: u32 = 16;

    /// Polls `ready` until it holds or the time is up, and says which.
    #[inline]
    pub fn until(self, mut ready: impl FnMut() -> bool) -> bool {
        if self == Self::NEVER {
            return ready();
        }
        let mut start = None;
        loop {
            for _ in 0..Self::POLLS_PER_CLOCK_READ {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            if start.get_or_insert_with(Instant::now).elapsed() >= self.0 {
                return false;
            }
        }
    }

    /// This spin, cut short at `limit`.
    #[must_use]
    pub fn at_most(self, limit: Duration) -> Self {
        Self(self.0.min(limit))
    }
}
