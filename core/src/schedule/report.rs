use std::fmt;
use std::io::Write;
use std::time::Duration;

use super::snapshot::Listed;
use crate::TaskName;

/// Something that the watchdog found. It only reports: it never lifts a reservation or ends a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Report {
    /// A group has kept a worker idle while a ready single could have run there.
    #[non_exhaustive]
    Stall {
        /// The group.
        group: TaskName,
        /// For how long, at least.
        elapsed: Duration,
        /// The targets that it waits for, and what each runs.
        busy: Vec<(usize, TaskName)>,
        /// The targets that it keeps idle.
        idle: Vec<usize>,
        /// The singles that could run on those.
        withheld: Vec<TaskName>,
    },
    /// A task has been running for a long time.
    #[non_exhaustive]
    LongTask {
        /// The task.
        task: TaskName,
        /// For how long, at least.
        elapsed: Duration,
        /// What waits directly for it or for its worker.
        behind: Vec<TaskName>,
    },
}

impl Report {
    /// Sends the report to `tracing`, or to standard error if nothing there would take it.
    pub fn log(&self) {
        if tracing::event_enabled!(tracing::Level::WARN) {
            tracing::warn!("{self}");
        } else {
            let _ = writeln!(std::io::stderr(), "doorbell: {self}");
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stall { group, elapsed, busy, idle, withheld } => {
                let busy =
                    busy.iter().map(|(worker, task)| format!("worker {worker} running {task}"));
                write!(
                    f,
                    "stall: for {elapsed:.1?} the group {group} has waited for {}, while keeping \
                     workers {idle:?} idle and withholding {}. The usual cause is a running task \
                     that waits for a withheld one. Submit tasks that wait for each other as \
                     members of one group.",
                    Listed(&busy.collect::<Vec<_>>()),
                    Listed(withheld),
                )
            }
            Self::LongTask { task, elapsed, behind } => {
                write!(
                    f,
                    "long task: {task} has run for {elapsed:.1?}, with {} behind it",
                    Listed(behind)
                )
            }
        }
    }
}
