use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use doorbell_hal::sync::Member;
use doorbell_hal::user_code::KernelResult;
use doorbell_hal::{DeviceId, Kernel};

use super::{RunBuilder, placement};
use crate::task::{Group, GroupMember, MemberKernel, member_closure};
use crate::tensor::{Args, Data};
use crate::{Error, Event, Result};

/// A group that is being described: one graph node whose members all start together.
///
/// Members are ranked in the order that they are added. The first mistake in any of them is
/// returned by [`spawn`](Self::spawn).
#[must_use = "a group does nothing until it is spawned"]
pub struct GroupBuilder<'r, 's> {
    run: &'r mut RunBuilder<'s>,
    /// Not shared until it is submitted.
    group: Result<Arc<Group>>,
    name: &'static str,
}

impl<'r, 's> GroupBuilder<'r, 's> {
    pub(super) fn new(run: &'r mut RunBuilder<'s>, mut group: Arc<Group>) -> Self {
        if let Some(group) = Arc::get_mut(&mut group) {
            group.clear();
        }
        Self { run, group: Ok(group), name: "group" }
    }

    /// Names the group in failures and reports.
    pub fn name(&mut self, name: &'static str) -> &mut Self {
        self.name = name;
        self
    }

    /// Waits for the task that last signalled `event`, and is skipped if that one did not succeed.
    pub fn after(&mut self, event: &'r Event) -> &mut Self {
        event.0.read().declare(self.run.args());
        self
    }

    /// Makes `event` stand for this group.
    pub fn signal(&mut self, event: &'r Event) -> &mut Self {
        event.0.write().declare(self.run.args());
        self
    }

    /// Adds a closure on a CPU worker.
    pub fn member<A, F, R>(&mut self, worker: usize, args: A, kernel: F) -> &mut Self
    where
        A: Args + 'r,
        F: for<'k> FnOnce(Data<'k, A>, &mut Member<'_>) -> R + Send + 'static,
        R: KernelResult,
    {
        let first = self.run.args().len();
        let closure = member_closure(args.declare(self.run.args()), kernel);
        let kernel = placement::check_arg_count(self.run.args().len() - first)
            .map(|()| MemberKernel::Closure(Some(closure).into()));
        self.add((worker, None), type_name::<F>(), first, kernel)
    }

    /// Adds a call of a device's kernel on one of that device's queues.
    pub fn call(
        &mut self,
        worker: usize,
        args: impl Args + 'r,
        kernel: &Kernel,
        scalars: &[u64],
    ) -> &mut Self {
        let first = self.run.args().len();
        args.declare(self.run.args());
        let call = placement::device_call(kernel, &self.run.args()[first..], first, scalars);
        self.add(
            (worker, Some(&kernel.device)),
            kernel.name,
            first,
            call.map(MemberKernel::DeviceCall),
        )
    }

    fn add(
        &mut self,
        (worker, device): (usize, Option<&DeviceId>),
        name: &'static str,
        first_arg: usize,
        kernel: Result<MemberKernel>,
    ) -> &mut Self {
        let Some(group) = self.group.as_mut().ok().and_then(Arc::get_mut) else { return self };
        let args = first_arg..self.run.args().len();
        let route = placement::route(&self.run.hub.engine.board, Some(worker), device, name);
        match route.and(kernel) {
            Ok(kernel) if group.targets.insert(worker) => {
                group.members.push(GroupMember {
                    worker,
                    name,
                    args,
                    kernel,
                    has_ended: Default::default(),
                });
            }
            Ok(_) => self.group = Err(Error::RepeatedWorker { worker }),
            Err(error) => self.group = Err(error),
        }
        self
    }

    /// Submits the group, waiting for a slot if the stream's window is full. If it is ready and at
    /// the head, it has reserved its workers by the time this returns.
    ///
    /// # Errors
    ///
    /// A mistake in the group, which then changes nothing. After this call the builder is spent, and
    /// counts as an empty group.
    pub fn spawn(&mut self) -> Result<()> {
        let group = std::mem::replace(&mut self.group, Err(Error::EmptyGroup))?;
        if group.members.is_empty() {
            return Err(Error::EmptyGroup);
        }
        self.run.submit_group(self.name, group)
    }
}

impl fmt::Debug for GroupBuilder<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
