use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use doorbell_hal::Element;

use super::stream::State;
use super::{GroupBuilder, Hub, Stream, TaskBuilder};
use crate::execute::Finisher;
use crate::task::{Group, Kind, Payload, Route, RunState, Summary, Task};
use crate::tensor::{Args, Form, Owners, RawArg};
use crate::{Result, View};

/// Adds tasks to a run. It also stands for its [`Stream`], to make temporaries and events.
pub struct RunBuilder<'s> {
    stream: &'s mut Stream,
    run: &'s RunState,
    tasks: u64,
    is_finished: bool,
}

impl<'s> RunBuilder<'s> {
    #[inline]
    pub(super) fn new(stream: &'s mut Stream, run: &'s RunState) -> Self {
        Self { stream, run, tasks: 0, is_finished: false }
    }

    /// Begins a single that uses `args`.
    #[inline]
    pub fn task<A: Args>(&mut self, args: A) -> TaskBuilder<'_, 's, A> {
        self.args().clear();
        TaskBuilder::new(self, args)
    }

    /// Begins a group.
    pub fn group(&mut self) -> GroupBuilder<'_, 's> {
        self.args().clear();
        let group = self.stream.state.get_mut().holdings.window.spare_group();
        GroupBuilder::new(self, group)
    }

    /// Declares `view` sound as it is, in stream order: later readers are not skipped for what
    /// earlier tasks spoiled there. It does not wait for those tasks.
    ///
    /// # Errors
    ///
    /// As [`TaskBuilder::join`].
    pub fn accept<'t, T: Element, F: Form>(
        &mut self,
        view: impl Into<View<'t, T, F>>,
    ) -> Result<()> {
        self.task(view.into().write()).name("accept").join()
    }

    /// The arguments of the task being built.
    #[inline]
    pub(super) fn args(&mut self) -> &mut Vec<RawArg> {
        &mut self.stream.state.get_mut().args
    }

    /// Checks the task being built, finds it a slot, and infers its waits.
    ///
    /// After this it must be published, since later tasks will wait for it.
    #[inline(never)]
    fn prepare(&mut self) -> Result<()> {
        let may_wait = self.stream.begin_call()?;
        let Stream { hub, owner, lane, state, .. } = &mut *self.stream;
        let State { args, holdings, map, .. } = state.get_mut();
        let owners = Owners { stream: owner, frozen: &hub.frozen };
        let found = map.look_up(args, owners, holdings.window.ledger(lane))?;
        if !holdings.window.has_room() {
            // This may forget dropped tensors, but the arguments still have handles.
            self.stream.make_room(may_wait)?;
        }
        let Stream { lane, state, .. } = &mut *self.stream;
        let State { args, waits, holdings, map, .. } = state.get_mut();
        waits.clear();
        map.record(
            (args, found),
            (holdings.window.ledger(lane), holdings.window.next_ticket()),
            waits,
        );
        self.tasks += 1;
        Ok(())
    }

    /// Writes the record of the task that has just been prepared.
    #[inline(always)]
    fn publish(
        &mut self,
        name: &'static str,
        route: Route,
        payload: impl Payload,
    ) -> (&Hub, Task<'_>) {
        let Stream { hub, lane, state, .. } = &mut *self.stream;
        let State { args, waits, holdings, .. } = state.get_mut();
        let summary = Summary { name, run: self.run, route };
        // SAFETY: `prepare` has checked the arguments and inferred their waits. The run pool keeps
        // the run, the owner keeps dropped tensors, and the window keeps a group.
        (hub, unsafe { holdings.window.publish(lane, summary, (args, waits, payload)) })
    }

    /// Submits the task being built as a single. Its worker resolves it; a join has none.
    #[inline]
    pub(super) fn submit<P: Payload>(
        &mut self,
        name: &'static str,
        route: Route,
        payload: P,
    ) -> Result<()> {
        self.prepare()?;
        let (Hub { engine, .. }, task) = self.publish(name, route, payload);
        if P::KIND == Kind::Join {
            Finisher::new(engine).adopt(task);
        } else {
            engine.board.send_by(route, task, &engine.lanes);
            engine.skip_if_cancelling();
        }
        engine.store.alarm.note_activity();
        Ok(())
    }

    /// Submits the task being built as `group`, and resolves it here.
    pub(super) fn submit_group(&mut self, name: &'static str, group: Arc<Group>) -> Result<()> {
        self.prepare()?;
        self.stream.state.get_mut().holdings.window.keep_group(Arc::clone(&group));
        let (Hub { engine, spin, .. }, task) = self.publish(name, Route::Pool(0), &*group);
        let mut finisher = Finisher::new(engine);
        if let Some(task) = finisher.vet(task) {
            engine.scheduler.enqueue(task, &engine.lanes);
            finisher.want_step();
            drop(finisher);
            // Another thread may hold the token, and the caller counts on the reservation.
            engine.scheduler.wait_until_seen(&group, *spin);
        }
        engine.store.alarm.note_activity();
        Ok(())
    }

    #[inline]
    pub(super) fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for RunBuilder<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_finished && self.tasks > 0 {
            let engine = &self.stream.hub.engine;
            self.run.cancel();
            engine.scheduler.note_cancellation(&engine.store.alarm);
        }
        self.run.close(self.tasks);
    }
}

impl Deref for RunBuilder<'_> {
    type Target = Stream;

    #[inline]
    fn deref(&self) -> &Stream {
        self.stream
    }
}

impl fmt::Debug for RunBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunBuilder").field("tasks", &self.tasks).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use crate::Runtime;

    #[test]
    fn a_submit_waits_only_for_the_views_in_its_way_however_many_read_them() {
        let runtime = Runtime::builder().cpu_workers(1).window(4096).build().unwrap();
        let mut stream = runtime.stream().unwrap();
        let m = stream.zeros::<u8>([1000, 1000]).unwrap();
        let (_release, held) = mpsc::channel::<()>();
        let submitted = stream.run(|run| {
            run.task(()).spawn(move |()| _ = held.recv())?;
            let mut waits_of = |arg| {
                run.task(arg).spawn(|_| {}).unwrap();
                run.state.borrow().waits.len()
            };
            let column = |at| m.columns(at..=at);
            assert!((0..1000).all(|at| waits_of(column(at).write().erase()) == 0));
            assert!((0..1000).all(|_| waits_of(column(7).read().erase()) == 1));
            assert_eq!(waits_of(column(7).write().erase()), 2);
            assert_eq!(waits_of(m.slice([3..9, 500..503]).read().erase()), 3);
            // A write stands in for all that it covers.
            assert!(waits_of(m.write().erase()) > 1000);
            assert_eq!(waits_of(m.write().erase()), 1);
            Ok(())
        });
        submitted.unwrap();
    }
}
