//! How a task that did not succeed is described.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use doorbell_hal::user_code::{self, KernelError};

/// Names a task or group in failures, reports and snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskName {
    /// Its stream's [`id`](crate::Stream::id).
    pub stream: usize,
    /// Its place in that stream, from 0.
    pub number: u64,
    /// The name that it was given, or else that of its kernel.
    pub name: &'static str,
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {} {:?} of stream {}", self.number, self.name, self.stream)
    }
}

/// What went wrong with a task.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// Its closure returned this error.
    #[error("failed: {0}")]
    Error(KernelError),
    /// Its closure panicked with this message.
    #[error("panicked: {0}")]
    Panic(String),
    /// Its device reported this, or was lost.
    #[error("failed on its device: {0}")]
    Device(String),
    /// A member of the group returned without reaching a barrier that its peers waited at.
    #[error("failed: a member returned without reaching the barrier")]
    BarrierBroken,
    /// Its completion token was dropped unused.
    #[error("failed: its completion token was dropped")]
    TokenDropped,
    /// Its run was cancelled, and it had not started or it stopped early.
    #[error("was cancelled")]
    Cancelled,
    /// Likewise, because its run's deadline passed.
    #[error("was cancelled at its run's deadline")]
    DeadlinePassed,
    /// Likewise, because the runtime shut down.
    #[error("was cancelled by shutdown")]
    ShutDown,
}

/// The first thing that went wrong. It travels with spoiled data; clones compare equal.
#[derive(Clone, Debug)]
pub struct Cause(Arc<Origin>);

#[derive(Debug)]
struct Origin {
    task: TaskName,
    reason: Reason,
}

impl Cause {
    pub(crate) fn new(task: TaskName, reason: Reason) -> Self {
        Self(Arc::new(Origin { task, reason }))
    }

    /// The task where it began. For a group, the name is that of the member.
    pub fn task(&self) -> TaskName {
        self.0.task
    }

    /// What happened there.
    pub fn reason(&self) -> &Reason {
        &self.0.reason
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Cause {}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.task(), self.reason())
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        // The last clone may die on a worker, and an error's destructor is the user's code.
        let reason = std::mem::replace(&mut self.reason, Reason::Cancelled);
        let _ = user_code::without_blocking(|| user_code::catch(|| drop(reason)));
    }
}

/// A task that failed or was skipped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The task.
    pub task: TaskName,
    /// Whether its kernel never started.
    pub skipped: bool,
    /// Its own error, or the one that spoiled its input.
    pub cause: Cause,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.skipped && self.cause.task() != self.task {
            write!(f, "{} was skipped because ", self.task)?;
        }
        self.cause.fmt(f)
    }
}

impl Error for Failure {}
