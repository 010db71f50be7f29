//! `urgent-under-load`: the same open-loop load for every runtime, and the Rust peers that take it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use core_affinity::CoreId;
use doorbell::Priority;

use crate::cores::CorePair;
use crate::workload::{Contender, Job, Label, Readings, latency_readings};

const URGENT_RUNS: u32 = 4000;
const URGENT_PERIOD: Duration = Duration::from_micros(250);
const TASKS_PER_RUN: usize = 16;
const BULK_TASK: Duration = Duration::from_micros(20);
/// The fewest that never let the worker run dry.
const BULK_RUNS_IN_FLIGHT: usize = 2;

/// One run's tasks, which keep their own time.
pub struct Batch {
    pub priority: Priority,
    due: Instant,
    remaining: AtomicUsize,
    /// From when it was due to when its last task ended. Zero until then.
    nanoseconds: AtomicU64,
}

impl Batch {
    fn new(priority: Priority, due: Instant) -> Arc<Self> {
        Arc::new(Self { priority, due, remaining: TASKS_PER_RUN.into(), nanoseconds: 0.into() })
    }

    pub fn tasks(
        self: &Arc<Self>,
    ) -> impl Iterator<Item = impl FnOnce() + Send + 'static + use<>> + use<> {
        std::iter::repeat_n(Arc::clone(self), TASKS_PER_RUN).map(|batch| move || batch.work())
    }

    fn work(&self) {
        if self.priority == Priority::Bulk {
            let start = Instant::now();
            while start.elapsed() < BULK_TASK {}
        }
        if self.remaining.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.nanoseconds.store(self.due.elapsed().as_nanos() as u64, Ordering::Relaxed);
        }
    }

    fn latency(&self) -> Option<u64> {
        Some(self.nanoseconds.load(Ordering::Relaxed)).filter(|&time| time != 0)
    }
}

/// Sends urgent runs on schedule, and bulk runs as fast as they are done.
pub fn drive(mut submit: impl FnMut(&Arc<Batch>) -> Result<()>) -> Result<Readings> {
    let (start, mut bulk_runs) = (Instant::now(), 0);
    let (mut urgent, mut bulk) = (Vec::new(), Vec::<Arc<Batch>>::new());
    for due in (1..=URGENT_RUNS).map(|number| start + URGENT_PERIOD * number) {
        while Instant::now() < due {
            bulk_runs += bulk.extract_if(.., |batch| batch.latency().is_some()).count();
            if bulk.len() < BULK_RUNS_IN_FLIGHT {
                submit(bulk.push_mut(Batch::new(Priority::Bulk, start)))?;
            }
        }
        submit(urgent.push_mut(Batch::new(Priority::Urgent, due)))?;
    }
    let (elapsed, deadline) = (start.elapsed(), Instant::now() + Duration::from_secs(10));
    while urgent.iter().chain(&bulk).any(|batch| batch.latency().is_none()) {
        ensure!(Instant::now() < deadline, "some runs never finished");
    }
    let mut readings = latency_readings(urgent.iter().filter_map(|batch| batch.latency()))?;
    readings
        .push(("bulk_ns_per_task", elapsed.as_nanos() as f64 / (bulk_runs * TASKS_PER_RUN) as f64));
    Ok(readings)
}

/// A pool with one pinned worker, as Doorbell has. Neither has priorities.
#[derive(Clone, Copy)]
pub enum Pool {
    Rayon(CorePair),
    Tokio(CorePair),
}

impl Contender for Pool {
    fn label(&self) -> Label {
        Label {
            runtime: if matches!(self, Self::Rayon(_)) { "rayon" } else { "tokio" },
            setting: "default",
        }
    }

    fn sample(&self, job: &Job) -> Result<Readings> {
        let (Self::Rayon(cores) | Self::Tokio(cores)) = *self;
        let pin = move || _ = core_affinity::set_for_current(CoreId { id: cores.worker });
        let drive = |spawn: &(dyn Fn(&Arc<Batch>) + Sync)| {
            cores.as_submitter(|| {
                drive(|batch| {
                    spawn(batch);
                    Ok(())
                })
            })
        };
        match (job, self) {
            (Job::UrgentUnderLoad, Self::Rayon(_)) => {
                let pool = rayon::ThreadPoolBuilder::new()
                    .num_threads(1)
                    .start_handler(move |_| pin())
                    .build()?;
                drive(&|batch| batch.tasks().for_each(|task| pool.spawn(task)))
            }
            (Job::UrgentUnderLoad, Self::Tokio(_)) => {
                let pool = tokio::runtime::Builder::new_multi_thread()
                    .worker_threads(1)
                    .on_thread_start(pin)
                    .build()?;
                drive(&|batch| batch.tasks().for_each(|task| drop(pool.spawn(async { task() }))))
            }
            _ => Ok(Readings::new()),
        }
    }
}
