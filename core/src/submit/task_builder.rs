use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use doorbell_hal::Kernel;
use doorbell_hal::user_code::KernelResult;

use super::{RunBuilder, placement};
use crate::task::{Closure, Payload, Route};
use crate::tensor::{Access, Args, Bind, Data};
use crate::{Error, Event, Result};

/// A single that is being described. [`spawn`](Self::spawn), [`call`](Self::call) or
/// [`join`](Self::join) submits it.
///
/// Each of those waits for a slot if the stream's window is full. Each refuses a mistake, such as a
/// view out of bounds or an argument that overlaps a written one, and then changes nothing.
#[must_use = "a task does nothing until it is submitted"]
pub struct TaskBuilder<'r, 's, A: Args> {
    run: &'r mut RunBuilder<'s>,
    binder: A::Binder,
    /// How many of the run's pending arguments are the kernel's. Events follow them.
    kernel_args: usize,
    worker: Option<usize>,
    name: Option<&'static str>,
    /// The handles must stay until the task is submitted.
    borrows: PhantomData<A>,
}

impl<'r, 's, A: Args> TaskBuilder<'r, 's, A> {
    #[inline]
    pub(super) fn new(run: &'r mut RunBuilder<'s>, args: A) -> Self {
        let binder = args.declare(run.args());
        Self {
            kernel_args: run.args().len(),
            run,
            binder,
            worker: None,
            name: None,
            borrows: PhantomData,
        }
    }

    /// Runs the task on this worker, rather than on any that can.
    #[inline]
    pub fn on(self, worker: usize) -> Self {
        Self { worker: Some(worker), ..self }
    }

    /// Names the task in failures and reports.
    #[inline]
    pub fn name(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Waits for the task that last signalled `event`, and is skipped if that one did not succeed.
    #[inline]
    pub fn after(self, event: &'r Event) -> Self {
        event.0.read().declare(self.run.args());
        self
    }

    /// Makes `event` stand for this task.
    #[inline]
    pub fn signal(self, event: &'r Event) -> Self {
        event.0.write().declare(self.run.args());
        self
    }

    /// Submits a closure for a CPU worker. It returns `()` or `Result<(), KernelError>`; an error or
    /// a panic fails the task.
    #[inline]
    pub fn spawn<F, R>(self, kernel: F) -> Result<()>
    where
        F: for<'k> FnOnce(Data<'k, A>) -> R + Send + 'static,
        R: KernelResult,
    {
        let name = self.name.unwrap_or(type_name::<F>());
        placement::check_arg_count(self.kernel_args)?;
        let route = placement::route(&self.run.hub.engine.board, self.worker, None, name)?;
        let closure = Closure::new(self.binder, kernel);
        self.submit(name, route, closure)
    }

    /// Submits a call of a device's kernel. Its tensors must be on the runtime's heap.
    pub fn call(self, kernel: &Kernel, scalars: &[u64]) -> Result<()> {
        if kernel.collective {
            return Err(Error::CollectiveAsSingle { kernel: kernel.name });
        }
        let board = &self.run.hub.engine.board;
        let route = placement::route(board, self.worker, Some(&kernel.device), kernel.name)?;
        let call =
            placement::device_call(kernel, &self.run.args()[..self.kernel_args], 0, scalars)?;
        let name = self.name.unwrap_or(kernel.name);
        self.submit(name, route, call)
    }

    /// Submits a task with no kernel, which joins edges. It needs no worker.
    pub fn join(self) -> Result<()> {
        let name = self.name.unwrap_or("join");
        self.submit(name, Route::Pool(0), ())
    }

    #[inline]
    fn submit(self, name: &'static str, route: Route, payload: impl Payload) -> Result<()> {
        if A::Binder::MAY_SHARE
            && let Some(arg) = self.run.args().iter().position(|arg| arg.access == Access::Shared)
        {
            return Err(Error::SharedOutsideGroup { arg });
        }
        self.run.submit(name, route, payload)
    }
}

impl<A: Args> fmt::Debug for TaskBuilder<'_, '_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("TaskBuilder");
        debug.field("name", &self.name).field("worker", &self.worker).finish_non_exhaustive()
    }
}
