use std::cell::Cell;
use std::fmt;

use super::{Lifecycle, Phase, Task, TaskId};
use crate::Reason;
use crate::tensor::Arguments;

/// What a running kernel can ask about its own task.
pub struct Context<'k> {
    task: &'k Task<'k>,
    lifecycle: &'k Lifecycle,
    was_told_to_stop: Cell<bool>,
    is_handed_over: Cell<bool>,
}

impl<'k> Context<'k> {
    #[inline]
    pub(crate) fn new(task: &'k Task<'k>, lifecycle: &'k Lifecycle) -> Self {
        Self {
            task,
            lifecycle,
            was_told_to_stop: Cell::new(false),
            is_handed_over: Cell::new(false),
        }
    }

    /// Whether the run has been cancelled or has passed its deadline, or the runtime is shutting down.
    ///
    /// A kernel that is told so is taken to have stopped early: its task fails, whatever it returns.
    pub fn should_stop(&self) -> bool {
        self.was_told_to_stop.set(self.task.stop_reason(self.lifecycle).is_some());
        self.was_told_to_stop.get()
    }

    /// Whether any element of argument number `arg` was spoiled when the task started. Only an
    /// [`always`](crate::TaskBuilder::always) task, or a `write`, can find that one was.
    pub fn is_spoiled(&self, arg: usize) -> bool {
        let arguments = self.arguments();
        arguments.args.get(arg).is_some_and(|arg| arguments.spoiled(arg).is_some())
    }

    #[inline]
    pub(crate) fn arguments(&self) -> Arguments<'k> {
        self.task.record().arguments()
    }

    /// Takes the claim on the task away from the worker, which must not touch it again.
    pub(crate) fn hand_over(&self) -> TaskId {
        self.task.set_progress(super::Progress::Running(None));
        self.is_handed_over.set(true);
        self.task.id()
    }

    #[inline]
    pub(crate) fn is_handed_over(&self) -> bool {
        self.is_handed_over.get()
    }

    /// Why the kernel was told to stop, if it was.
    #[inline]
    pub(crate) fn stop_reason(&self) -> Option<Reason> {
        self.was_told_to_stop.get().then(|| self.task.stop_reason(self.lifecycle)).flatten()
    }
}

impl Task<'_> {
    /// Why this task should not start or go on, if it should not.
    pub fn stop_reason(&self, lifecycle: &Lifecycle) -> Option<Reason> {
        let record = self.record();
        let of_run = record.run().stop_reason().filter(|_| !record.traits().always());
        of_run.or_else(|| lifecycle.has_reached(Phase::Cancelling).then_some(Reason::ShutDown))
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("task", &self.task.name()).finish_non_exhaustive()
    }
}
