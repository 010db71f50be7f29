//! Ending tasks, however they end, and passing on the ones that this makes ready.
//!
//! Failed and skipped tasks end in dependency order like any other, so that a later writer never
//! passes an earlier reader. What they spoil or heal is edited before their words are bumped.

use doorbell_hal::sync::Member;
use doorbell_hal::user_code;

use super::Engine;
use crate::sync::Spin;
use crate::task::{Kind, Outcome, Phase, Progress, Tally, Task, TaskList};
use crate::tensor::Access;
use crate::{Cause, Failure, Reason, TaskName};

/// One thread's means of ending tasks. After anything that ends one, it must [`settle`].
///
/// [`settle`]: Self::settle
pub struct Finisher<'e> {
    engine: &'e Engine,
    pub tally: Tally<'e>,
    /// Tasks that need another look.
    released: TaskList<'e>,
    wants_step: bool,
}

impl<'e> Finisher<'e> {
    pub fn new(engine: &'e Engine) -> Self {
        let (tally, released) = (Tally::new(&engine.board.helpers), TaskList::new(&engine.lanes));
        Self { engine, tally, released, wants_step: false }
    }

    /// Returns `task` if it is to be run now. Otherwise leaves it waiting, or skips it.
    #[inline]
    pub fn vet(&mut self, task: Task<'e>) -> Option<Task<'e>> {
        self.tally.turn_to(&task);
        let task = task.resolve()?;
        let Engine { lifecycle, store, .. } = self.engine;
        let is_cancelled = task.record().run().is_cancelled();
        if is_cancelled || lifecycle.has_reached(Phase::Cancelling) || store.has_spoilage() {
            return self.skip_if_doomed(task);
        }
        Some(task)
    }

    #[cold]
    fn skip_if_doomed(&mut self, task: Task<'e>) -> Option<Task<'e>> {
        let record = task.record();
        let mut inputs = record.args().iter().filter(|arg| arg.access.needs_sound_data());
        let cause = inputs.find_map(|arg| arg.region.spoiled()).or_else(|| {
            let shutdown =
                self.engine.lifecycle.has_reached(Phase::Cancelling).then_some(Reason::ShutDown);
            let reason = record.run().is_cancelled().then_some(Reason::Cancelled).or(shutdown)?;
            Some(Cause::new(task.name(), reason))
        });
        let Some(cause) = cause else { return Some(task) };
        // A destructor that waited could be waiting for a task that this thread holds.
        // SAFETY: we hold a task that has not started, and it ends here.
        user_code::without_blocking(|| unsafe { task.discard() });
        self.fail(task, cause, true);
        None
    }

    /// Runs a single on this thread, which is `worker` or else a helper.
    ///
    /// # Safety
    ///
    /// `task` is a closure that [`vet`](Self::vet) has returned.
    #[inline]
    pub unsafe fn run(&mut self, task: Task<'e>, worker: Option<u8>) {
        task.set_progress(Progress::Running(worker));
        // SAFETY: the caller's promise, and the task ends here.
        let outcome = unsafe { task.run_closure() };
        self.finish(task, outcome);
    }

    /// Runs one member of a group on this thread.
    ///
    /// # Safety
    ///
    /// `share` is that member's, from a launch.
    pub unsafe fn run_member(&mut self, share: Task<'e>, rank: usize, spin: Spin) {
        self.tally.turn_to(&share);
        let group = share.group();
        let barrier = self.engine.board.memory.barrier(group.barrier());
        let member = &mut Member::new(barrier, rank as u16, group.members.len() as u16, spin);
        // SAFETY: the caller's promise.
        let outcome = unsafe { share.run_member(member) };
        self.finish_member(share, rank, outcome);
    }

    /// Ends a single whose kernel has returned.
    #[inline]
    pub fn finish(&mut self, task: Task<'e>, outcome: Outcome) {
        match outcome {
            Ok(()) => self.succeed(task),
            Err(reason) => {
                let cause = Cause::new(task.name(), *reason);
                self.fail(task, cause, false);
            }
        }
    }

    /// Ends one member, and its group if it is the last.
    pub fn finish_member(&mut self, share: Task<'e>, rank: usize, outcome: Outcome) {
        let Engine { board, scheduler, lifecycle, .. } = self.engine;
        let group = share.group();
        if let Err(reason) = outcome {
            let name = TaskName { name: group.members[rank].name, ..share.name() };
            group.fail(Cause::new(name, *reason));
        }
        let number = group.barrier();
        let barrier = board.memory.barrier(number);
        barrier.close();
        let Some(task) = share.end_member(rank) else { return };

        let cause = task.group().first_failure().cloned().or_else(|| {
            let shut_down = lifecycle.has_reached(Phase::Sealed);
            let reason = if shut_down { Reason::ShutDown } else { Reason::BarrierBroken };
            barrier.failed_a_wait().then(|| Cause::new(task.name(), reason))
        });
        scheduler.release_barrier(number);
        match cause {
            None => self.succeed(task),
            Some(cause) => self.fail(task, cause, false),
        }
    }

    #[inline]
    fn succeed(&mut self, task: Task<'e>) {
        if self.engine.store.has_spoilage() {
            let replaced = task.record().args().iter().filter(|arg| arg.access == Access::Write);
            replaced.for_each(|arg| arg.region.heal());
        }
        self.end(task);
    }

    #[cold]
    fn fail(&mut self, task: Task<'e>, cause: Cause, skipped: bool) {
        let record = task.record();
        record
            .args()
            .iter()
            .filter(|arg| arg.access.writes())
            .for_each(|arg| arg.region.spoil(&cause));
        record.run().fail(Failure { task: task.name(), skipped, cause });
        self.end(task);
    }

    #[inline]
    fn end(&mut self, task: Task<'e>) {
        self.tally.count(&task);
        task.end(&mut self.released);
        self.engine.store.progress.notify_fenced();
    }

    /// Has the next [`settle`](Self::settle) look at a task that this thread holds.
    pub fn adopt(&mut self, task: Task<'e>) {
        self.released.push_back(task);
    }

    /// Has the next [`settle`](Self::settle) take a scheduling step.
    pub fn want_step(&mut self) {
        self.wants_step = true;
    }

    /// Passes on everything that has become ready.
    #[inline]
    pub fn settle(&mut self) {
        self.settle_keeping(Some);
    }

    /// As [`settle`](Self::settle), but offers each ready single to `keep`, which returns those
    /// that it does not want.
    #[inline]
    pub fn settle_keeping(&mut self, mut keep: impl FnMut(Task<'e>) -> Option<Task<'e>>) {
        if self.wants_step || !self.released.is_empty() {
            self.work_off(&mut keep);
        }
    }

    fn work_off(&mut self, keep: &mut impl FnMut(Task<'e>) -> Option<Task<'e>>) {
        let Engine { lanes, board, scheduler, lifecycle, store } = self.engine;
        loop {
            // A group reserves before the tasks behind it are passed on.
            if std::mem::take(&mut self.wants_step) {
                scheduler.step((board, lanes), (lifecycle, &store.alarm), &mut self.released);
            }
            let Some(task) = self.released.pop_front() else { return };
            let Some(task) = self.vet(task) else { continue };
            match task.record().kind() {
                Kind::Join => self.succeed(task),
                Kind::Group => {
                    scheduler.enqueue(task, lanes);
                    self.want_step();
                }
                Kind::Closure | Kind::DeviceCall => {
                    if let Some(task) = keep(task) {
                        board.send(task, lanes);
                    }
                }
            }
        }
    }

    /// Skips what is queued anywhere, because its worker may have left or be stuck.
    #[cold]
    fn skip_queued(&mut self) {
        let Engine { lanes, board, .. } = self.engine;
        let inboxes = board.posts.iter().flat_map(|post| post.feeds(lanes));
        for mut feed in inboxes.chain(board.pools.iter().map(|pool| pool.feed(lanes))) {
            std::iter::from_fn(|| feed.take()).for_each(|task| self.adopt(task));
        }
        for pool in &board.pools {
            std::iter::from_fn(|| board.steal(pool, pool.workers.start, lanes))
                .for_each(|task| self.adopt(task));
        }
        self.want_step();
        self.settle();
    }
}

impl Drop for Finisher<'_> {
    fn drop(&mut self) {
        self.settle();
        if self.engine.lifecycle.has_reached(Phase::Cancelling) {
            self.skip_queued();
        }
        self.tally.flush();
    }
}
