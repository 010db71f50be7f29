//! Counting a run's tasks.
//!
//! One word holds two flags and a signed count. Finishers subtract their tasks, in batches; the
//! stream adds the total when it closes the run. The run has ended once it is closed and the count
//! is zero. A thread that is about to park raises `AWAITED` first, and the finisher that ends the
//! run sees that in the same subtraction, which is its last touch of the run.

use std::collections::VecDeque;
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::{Lane, Task};
use crate::error::ensure_may_block;
use crate::sync::shim::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{Signal, Spin};
use crate::{Error, Failure, Result};

const CLOSED: u64 = 1;
const AWAITED: u64 = 2;
const ONE_TASK: u64 = 4;

pub struct RunState {
    /// Apart from the rest, which a waiter's polling would otherwise take from the workers.
    word: CachePadded<AtomicU64>,
    cancelled: AtomicBool,
    first_failure: OnceLock<Failure>,
    ended: Arc<Signal>,
    spin: Spin,
}

impl RunState {
    /// Says how many tasks there were.
    #[inline]
    pub fn close(&self, tasks: u64) {
        self.word.fetch_add(tasks * ONE_TASK + CLOSED, Ordering::Relaxed);
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Keeps `failure` if it is the first.
    pub fn fail(&self, failure: Failure) {
        let _ = self.first_failure.set(failure);
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        // Pairs with the subtraction in `Tally::flush`.
        self.word.load(Ordering::Acquire) & !AWAITED == CLOSED
    }

    /// Asks the finisher that ends the run to wake its waiters and the helpers.
    pub fn ask_for_wake(&self) {
        self.word.fetch_or(AWAITED, Ordering::Relaxed);
    }

    fn result(&self) -> Result<()> {
        self.first_failure.get().map_or(Ok(()), |failure| Err(failure.clone().into()))
    }
}

/// The tasks of one request or step. Dropping the handle lets them run on.
#[derive(Clone)]
pub struct Run(Arc<RunState>);

impl Run {
    /// Blocks until none of the run's kernels can touch memory any more.
    ///
    /// # Errors
    ///
    /// [`Error::Failed`] with the first task that failed or was skipped, or
    /// [`Error::BlockingInKernel`].
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.block(None)
    }

    /// As [`wait`](Self::wait), but gives up at `deadline`.
    ///
    /// # Errors
    ///
    /// Also [`Error::WouldBlock`] if the run has not ended by then.
    pub fn wait_until(&self, deadline: Instant) -> Result<()> {
        self.block(Some(deadline))
    }

    /// The result, if the run has ended.
    pub fn try_wait(&self) -> Option<Result<()>> {
        self.0.has_ended().then(|| self.0.result())
    }

    #[inline]
    fn block(&self, deadline: Option<Instant>) -> Result<()> {
        ensure_may_block()?;
        let state = &*self.0;
        let spin = deadline.map_or(state.spin, |deadline| {
            state.spin.at_most(deadline.saturating_duration_since(Instant::now()))
        });
        if !spin.until(|| state.has_ended()) {
            state.ask_for_wake();
            state.ended.wait_until(Spin::NEVER, deadline, || state.has_ended());
        }
        self.try_wait().unwrap_or(Err(Error::WouldBlock))
    }

    #[inline]
    pub(crate) fn state(&self) -> &RunState {
        &self.0
    }

    pub(crate) fn belongs_to(&self, lane: &Lane) -> bool {
        Arc::ptr_eq(&self.0.ended, &lane.run_ended)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("result", &self.try_wait()).finish()
    }
}

/// A stream's runs. It keeps each alive until it has ended, since tasks point at it without
/// counting, and reuses it once the user's handles are gone.
#[derive(Default)]
pub struct RunPool(VecDeque<Arc<RunState>>);

impl RunPool {
    pub fn open(&mut self, lane: &Lane, spin: Spin) -> Run {
        // At most a window of runs is unfinished, so past twice that, looking further pays off.
        let crowded = self.0.len() > 2 * lane.slots.len() + 64;
        for _ in 0..if crowded { self.0.len() } else { self.0.len().min(2) } {
            let Some(mut state) = self.0.pop_front() else { break };
            if !state.has_ended() {
                self.0.push_back(state);
            } else if let Some(idle) = Arc::get_mut(&mut state) {
                *idle.word.get_mut() = 0;
                // Left alone if it can be, so that the workers keep their copy of the line.
                if *idle.cancelled.get_mut() || idle.first_failure.get().is_some() {
                    (idle.cancelled, idle.first_failure) = Default::default();
                }
                return self.lend(state);
            } else if !crowded {
                self.0.push_back(state);
            }
        }
        let (word, cancelled, first_failure) = Default::default();
        let ended = Arc::clone(&lane.run_ended);
        self.lend(Arc::new(RunState { word, cancelled, first_failure, ended, spin }))
    }

    fn lend(&mut self, state: Arc<RunState>) -> Run {
        self.0.push_back(Arc::clone(&state));
        Run(state)
    }

    pub fn have_all_ended(&self) -> bool {
        self.0.iter().all(|state| state.has_ended())
    }
}

/// The tasks of one run that a thread has ended but not yet subtracted.
///
/// It must be flushed before the thread waits, or runs a kernel of another run.
pub struct Tally<'l> {
    pending: Option<(&'l Lane, NonNull<RunState>)>,
    tasks: u64,
    /// Also woken when an awaited run ends.
    helpers: &'l Signal,
}

impl<'l> Tally<'l> {
    pub fn new(helpers: &'l Signal) -> Self {
        Self { pending: None, tasks: 0, helpers }
    }

    /// Flushes, unless the tally is for the run of `task`, which cannot end before that task does.
    #[inline]
    pub fn turn_to(&mut self, task: &Task<'l>) {
        let run = NonNull::from(task.record().run());
        if self.pending.is_some_and(|(_, pending)| pending != run) {
            self.flush();
        }
        self.pending = Some((task.lane(), run));
    }

    /// Counts `task`, which is about to end.
    #[inline]
    pub fn count(&mut self, task: &Task<'l>) {
        self.turn_to(task);
        self.tasks += 1;
    }

    /// Whether there is a tally, for a run that is still being built.
    #[inline]
    pub fn is_run_open(&self) -> bool {
        let Some((_, run)) = self.pending.filter(|_| self.tasks != 0) else { return false };
        // SAFETY: as in `flush`.
        unsafe { run.as_ref() }.word.load(Ordering::Relaxed) & CLOSED == 0
    }

    /// Subtracts the tally.
    #[inline]
    pub fn flush(&mut self) {
        let tasks = std::mem::take(&mut self.tasks) * ONE_TASK;
        let Some((lane, run)) = self.pending.take().filter(|_| tasks != 0) else { return };
        // SAFETY: the run cannot end, so its pool keeps it, until these tasks are subtracted.
        // The subtraction pairs with the load in `has_ended`.
        let before = unsafe { run.as_ref() }.word.fetch_sub(tasks, Ordering::Release);
        if before.wrapping_sub(tasks) == CLOSED | AWAITED {
            lane.run_ended.notify_after_rmw();
            self.helpers.notify_fenced();
        }
    }
}
