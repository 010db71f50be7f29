use std::fmt;
use std::sync::Arc;

use doorbell_hal::user_code::KernelError;

use super::Hub;
use crate::Reason;
use crate::execute::Finisher;
use crate::task::{Outcome, Task, TaskId};
use crate::tensor::Bind;

/// A [deferred](crate::TaskBuilder::defer) task, which ends when this is used, on whatever thread.
/// Dropping it fails the task.
#[must_use = "dropping a token fails its task"]
pub struct Token<B = ()> {
    claim: Claim,
    binder: B,
}

struct Claim {
    hub: Arc<Hub>,
    task: TaskId,
    outcome: Option<Outcome>,
}

impl<B: Bind> Token<B> {
    /// # Safety
    ///
    /// `task` is the claim on a task of `hub` whose waits are over, declared with `binder`.
    pub(super) unsafe fn new(hub: Arc<Hub>, task: TaskId, binder: B) -> Self {
        Self { claim: Claim { hub, task, outcome: None }, binder }
    }

    /// The task's arguments, as a kernel would get them.
    pub fn data(&mut self) -> B::Data<'_> {
        // SAFETY: the token holds the claim, so the record stays and its accesses are granted for as
        // long as this borrow, which no other can overlap.
        unsafe {
            let record = Task::claim(&self.claim.hub.engine.lanes, self.claim.task).into_record();
            self.binder.bind(&mut record.arguments())
        }
    }

    /// The same token, under a type that can be named, without access to the arguments.
    pub fn without_data(self) -> Token {
        Token { claim: self.claim, binder: () }
    }

    /// Ends the task well.
    pub fn complete(mut self) {
        self.claim.outcome = Some(Ok(()));
    }

    /// Fails the task.
    pub fn fail(mut self, error: impl Into<KernelError>) {
        self.claim.outcome = Some(Err(Reason::Error(error.into()).into()));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let engine = &self.hub.engine;
        let outcome = self.outcome.take().unwrap_or_else(|| Err(Reason::TokenDropped.into()));
        // SAFETY: this is the claim's one use.
        Finisher::new(engine).finish(unsafe { Task::claim(&engine.lanes, self.task) }, outcome);
    }
}

impl<B> fmt::Debug for Token<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}
