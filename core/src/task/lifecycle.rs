use crate::sync::shim::{AtomicU8, Ordering};
use crate::{Error, Result};

/// How far a runtime has got with shutting down. It only moves forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// New work is refused.
    Draining = 1,
    /// Tasks that have not started are skipped.
    Cancelling,
    /// No group will launch again, so a worker with nothing to run may leave.
    Sealed,
}

#[derive(Default)]
pub struct Lifecycle(AtomicU8);

impl Lifecycle {
    /// Returns whether this call was the one to get there.
    pub fn advance(&self, phase: Phase) -> bool {
        // Pairs with the load in `has_reached`: whoever sees `Sealed` sees the last launches.
        self.0.fetch_max(phase as u8, Ordering::AcqRel) < phase as u8
    }

    #[inline]
    pub fn has_reached(&self, phase: Phase) -> bool {
        self.0.load(Ordering::Acquire) >= phase as u8
    }

    #[inline]
    pub fn ensure_running(&self) -> Result<()> {
        if self.has_reached(Phase::Draining) { Err(Error::ShutDown) } else { Ok(()) }
    }
}
