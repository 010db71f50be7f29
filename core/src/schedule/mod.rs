//! Starting groups all-or-nothing, and noticing when things are stuck.

mod lineup;
mod report;
mod scheduler;
mod snapshot;
mod watchdog;

pub use report::Report;
pub use scheduler::Scheduler;
pub use snapshot::{Snapshot, Status, Targets, TaskSnapshot, WorkerSnapshot};
pub use watchdog::{OnReport, Watchdog};
