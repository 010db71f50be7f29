//! What the threads and kernels of one case share.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::Duration;

use doorbell::{Report, Runtime};

use super::backend::Launcher;
use super::{Case, Finding, Kind};
use crate::scenario::{Limits, Scenario};

thread_local! {
    /// Which worker this thread is, once a task sent there has told it.
    pub static WORKER: Cell<Option<usize>> = const { Cell::new(None) };
}

pub struct Stage {
    runtime: RwLock<Option<Runtime>>,
    pub launcher: Launcher,
    pub log: Arc<Log>,
    /// Where each scenario has got to: an index for each level of steps, or none at either end.
    positions: Vec<Mutex<Vec<usize>>>,
}

/// What kernels report to. They must not own the runtime.
#[derive(Default)]
pub struct Log {
    /// The address of the probe that each worker is running, or zero.
    pub occupants: Vec<AtomicUsize>,
    pub stalls: AtomicUsize,
    pub is_dropping: AtomicBool,
    progress: AtomicU64,
    pauses: AtomicUsize,
    finding: OnceLock<Finding>,
}

impl Log {
    /// Keeps `finding` if it is the first.
    pub fn report(&self, finding: Finding) {
        let _ = self.finding.set(finding);
    }

    pub fn has_finding(&self) -> bool {
        self.finding.get().is_some()
    }

    pub fn note_progress(&self) {
        self.progress.fetch_add(1, Ordering::Relaxed);
    }

    /// Sleeps without being taken for a hang.
    pub fn pause(&self, ms: u32) {
        self.pauses.fetch_add(1, Ordering::Relaxed);
        std::thread::sleep(Duration::from_millis(ms.into()));
        self.pauses.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The place of a step, as a path into its file.
pub fn place(position: &[usize]) -> String {
    let levels: Vec<_> = position.iter().map(|index| format!("steps[{index}]")).collect();
    if levels.is_empty() { "at the end".into() } else { levels.join(".") }
}

impl Stage {
    pub fn new(case: &Case) -> Result<Self, Finding> {
        let Scenario { workers, limits: Limits { window, heap_bytes, stall_ms }, .. } =
            case.scenarios[0];
        let occupants =
            (0..workers.min(doorbell::MAX_WORKERS)).map(|_| AtomicUsize::new(0)).collect();
        let log = Arc::new(Log { occupants, ..Log::default() });
        let listener = Arc::clone(&log);
        let mut builder = Runtime::builder().on_report(move |report| {
            listener
                .stalls
                .fetch_add(matches!(report, Report::Stall { .. }).into(), Ordering::Relaxed);
        });
        if let Some(window) = window {
            builder = builder.window(window);
        }
        if let Some(bytes) = heap_bytes {
            builder = builder.heap_bytes(bytes);
        }
        if let Some(ms) = stall_ms {
            builder = builder.stall_after(Duration::from_millis(ms.into()));
        }
        let (launcher, builder) = Launcher::new(case.backend, workers, builder);
        let runtime = builder.build().map_err(|error| Finding {
            kind: Kind::Invalid,
            scenario: 0,
            place: "workers and limits".into(),
            seen: error.to_string(),
        })?;
        let positions = case.scenarios.iter().map(|_| Mutex::default()).collect();
        Ok(Self { runtime: Some(runtime).into(), launcher, log, positions })
    }

    /// Uses the runtime, unless it has been dropped.
    pub fn with_runtime<T>(&self, action: impl FnOnce(&Runtime) -> T) -> Option<T> {
        self.runtime.read().unwrap().as_ref().map(action)
    }

    pub fn drop_runtime(&self) {
        self.log.is_dropping.store(true, Ordering::SeqCst);
        let runtime = self.runtime.write().unwrap().take();
        drop(runtime);
    }

    pub fn set_position(&self, scenario: usize, position: &[usize]) {
        position.clone_into(&mut self.positions[scenario].lock().unwrap());
        self.log.note_progress();
    }

    pub fn place(&self, scenario: usize) -> String {
        place(&self.positions[scenario].lock().unwrap())
    }

    pub fn progress(&self) -> u64 {
        self.log.progress.load(Ordering::Relaxed)
    }

    pub fn is_pausing(&self) -> bool {
        self.log.pauses.load(Ordering::Relaxed) > 0
    }

    pub fn finding(&self) -> Option<Finding> {
        self.log.finding.get().cloned()
    }

    pub fn hang(self: &Arc<Self>, patience: Duration) -> Finding {
        let is_midway = |position: &Mutex<Vec<usize>>| !position.lock().unwrap().is_empty();
        let scenario = self.positions.iter().position(is_midway).unwrap_or(0);
        // On a thread of its own, because a broken runtime may hang there too.
        let (stage, (sender, accounts)) = (Arc::clone(self), std::sync::mpsc::channel());
        std::thread::spawn(move || sender.send(stage.with_runtime(|runtime| runtime.snapshot())));
        let account = match accounts.recv_timeout(patience) {
            Ok(Some(snapshot)) => format!("The runtime's account:\n{snapshot}"),
            Ok(None) => "The runtime has been dropped, or is being.".into(),
            Err(_) => "The runtime gives no snapshot.".into(),
        };
        let seen = format!("no progress for {patience:?}. {}", account.trim_end());
        Finding { kind: Kind::Hang, scenario, place: self.place(scenario), seen }
    }
}
