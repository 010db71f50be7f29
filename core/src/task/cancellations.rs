//! What a cancellation needs done beyond the run's own flag, which every task checks as it starts.
//!
//! The scheduling step withdraws the run's groups and closes their barriers. The scheduler's thread
//! keeps the deadlines, and fetches the run's singles from behind busy workers.

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::{RunState, Stop};
use crate::sync::lock;
use crate::sync::shim::{AtomicBool, Ordering};
use crate::tensor::Store;

pub struct Cancellations {
    store: Arc<Store>,
    has_news_for_step: AtomicBool,
    for_step: Mutex<Vec<Weak<RunState>>>,
    for_keeper: Mutex<Vec<Weak<RunState>>>,
    deadlines: Mutex<Deadlines>,
}

#[derive(Default)]
struct Deadlines {
    runs: std::collections::BTreeMap<(Instant, usize), Weak<RunState>>,
    /// How many were left when those of ended runs were last thrown out.
    after_pruning: usize,
}

fn is_unfinished(run: &Weak<RunState>) -> bool {
    run.upgrade().is_some_and(|run| !run.has_ended())
}

impl Cancellations {
    pub fn new(store: Arc<Store>) -> Self {
        let (has_news_for_step, for_step, for_keeper, deadlines) = Default::default();
        Self { store, has_news_for_step, for_step, for_keeper, deadlines }
    }

    /// Sees to a run that has been stopped, or has had a task queued since.
    #[cold]
    pub fn note(&self, run: &Arc<RunState>) {
        for list in [&self.for_step, &self.for_keeper] {
            let mut list = lock(list);
            if list.last().is_none_or(|last| last.as_ptr() != Arc::as_ptr(run)) {
                list.push(Arc::downgrade(run));
            }
        }
        // Pairs with the swap in `take_for_step`, so that the step sees the run's flag.
        self.has_news_for_step.store(true, Ordering::Release);
        self.store.alarm.ring();
    }

    /// The runs stopped since the last call, if any have been.
    pub fn take_for_step(&self) -> Option<Vec<Weak<RunState>>> {
        let has_news = self.has_news_for_step.load(Ordering::Relaxed)
            && self.has_news_for_step.swap(false, Ordering::Acquire);
        has_news.then(|| std::mem::take(&mut *lock(&self.for_step)))
    }

    pub fn has_news_for_keeper(&self) -> bool {
        !lock(&self.for_keeper).is_empty()
    }

    /// Whether any of the runs stopped since the last call has yet to end.
    pub fn take_for_keeper(&self) -> bool {
        let runs = std::mem::take(&mut *lock(&self.for_keeper));
        runs.iter().any(is_unfinished)
    }

    pub fn set_deadline(&self, run: &Arc<RunState>, deadline: Instant) {
        if deadline <= Instant::now() {
            return run.stop(Stop::DeadlinePassed);
        }
        let mut deadlines = lock(&self.deadlines);
        let is_next =
            deadlines.runs.first_key_value().is_none_or(|((next, _), _)| deadline < *next);
        deadlines.runs.insert((deadline, Arc::as_ptr(run).addr()), Arc::downgrade(run));
        let is_crowded = deadlines.runs.len() == 2 * deadlines.after_pruning + 1024;
        drop(deadlines);
        if is_next || is_crowded {
            self.store.alarm.ring();
        }
    }

    /// Stops the runs whose time has come, and returns the next deadline. Forgets those of ended
    /// runs if there are many, or if asked to `prune`.
    pub fn keep_deadlines(&self, now: Instant, prune: bool) -> Option<Instant> {
        // Runs are let go of after the lock, since a run's failure may hold the user's error.
        let mut held = Vec::new();
        let mut deadlines = lock(&self.deadlines);
        if prune || deadlines.runs.len() >= 2 * deadlines.after_pruning + 1024 {
            deadlines
                .runs
                .retain(|_, run| run.upgrade().is_some_and(|run| !held.push_mut(run).has_ended()));
            deadlines.after_pruning = deadlines.runs.len();
        }
        let later = deadlines.runs.split_off(&(now, usize::MAX));
        let due = std::mem::replace(&mut deadlines.runs, later);
        let next = deadlines.runs.first_key_value().map(|((next, _), _)| *next);
        drop(deadlines);
        let due = due.values().filter_map(Weak::upgrade).filter(|run| !run.has_ended());
        due.for_each(|run| run.stop(Stop::DeadlinePassed));
        next
    }
}
