//! Waiting and waking, on words that may lie in shared memory.

mod barrier;
#[cfg(feature = "chaos")]
pub mod chaos;
#[doc(hidden)]
pub mod shim;
mod signal;
mod spin;

pub use barrier::{Barrier, BarrierBroken, Member};
pub use signal::Signal;
pub use spin::Spin;
