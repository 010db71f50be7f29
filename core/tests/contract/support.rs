//! Gates that hold a kernel until the test lets it go, so that tests need not sleep.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use doorbell::{Args, Builder, Error, Failure, Run, Runtime, Status, Stream};

/// Far longer than anything should take: reaching it means a hang.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn workers(count: usize) -> Builder {
    Runtime::builder().cpu_workers(count)
}

pub fn start(builder: Builder) -> (Runtime, Stream) {
    let runtime = builder.build().unwrap();
    let stream = runtime.stream().unwrap();
    (runtime, stream)
}

/// Counts the kernels that reach it, and holds them until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<(usize, bool)>, Condvar)>);

impl Gate {
    /// A gate that only counts.
    pub fn opened() -> Self {
        let gate = Self::default();
        gate.open();
        gate
    }

    pub fn pass(&self) {
        self.change(|(arrivals, _)| *arrivals += 1);
        self.until(|(_, is_open)| is_open);
    }

    pub fn open(&self) {
        self.change(|(_, is_open)| *is_open = true);
    }

    pub fn arrivals(&self) -> usize {
        self.0.0.lock().unwrap().0
    }

    #[track_caller]
    pub fn expect(&self, count: usize) {
        self.until(|(arrivals, _)| arrivals >= count);
    }

    fn change(&self, change: impl FnOnce(&mut (usize, bool))) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }

    #[track_caller]
    fn until(&self, holds: impl Fn((usize, bool)) -> bool) {
        let (state, changed) = &*self.0;
        let waited = changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |it| !holds(*it));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "timed out at a gate");
    }
}

/// A run of one task or group whose kernels stop at a gate.
pub struct Held {
    pub gate: Gate,
    pub run: Run,
    name: &'static str,
}

impl Held {
    pub fn single(stream: &mut Stream, name: &'static str, worker: usize, args: impl Args) -> Self {
        let gate = Gate::default();
        let inner = gate.clone();
        let run =
            stream.run(|run| run.task(args).name(name).on(worker).spawn(move |_| inner.pass()));
        Self { gate, run: run.unwrap(), name }
    }

    pub fn group(
        stream: &mut Stream,
        name: &'static str,
        workers: &[usize],
        args: impl Args + Copy,
    ) -> Self {
        let gate = Gate::default();
        let run = stream.run(|run| {
            let mut group = run.group();
            for &worker in workers {
                let gate = gate.clone();
                group.member(worker, args, move |_, _| gate.pass());
            }
            group.name(name).spawn()
        });
        Self { gate, run: run.unwrap(), name }
    }

    #[track_caller]
    pub fn started(self) -> Self {
        self.gate.expect(1);
        self
    }

    #[track_caller]
    pub fn finish(&self) {
        self.gate.open();
        wait(&self.run).unwrap();
    }

    pub fn status(&self, runtime: &Runtime) -> Status {
        let mut tasks = runtime.snapshot().tasks.into_iter();
        tasks.find(|task| task.name.name == self.name).unwrap().status
    }

    /// Asserts that it has not started, and that these are the tasks that it waits for.
    #[track_caller]
    pub fn assert_waits_for(&self, runtime: &Runtime, names: &[&str]) {
        let Status::Waiting(awaited) = self.status(runtime) else {
            panic!("{}", runtime.snapshot())
        };
        assert_eq!(awaited.iter().map(|task| task.name).collect::<Vec<_>>(), names);
        assert_eq!(self.gate.arrivals(), 0);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.gate.open();
    }
}

#[track_caller]
pub fn wait(run: &Run) -> doorbell::Result<()> {
    let result = run.wait_until(Instant::now() + PATIENCE);
    assert!(!matches!(result, Err(Error::WouldBlock)), "the run hangs");
    result
}

#[track_caller]
pub fn failure(run: &Run) -> Failure {
    match wait(run) {
        Err(Error::Failed(failure)) => failure,
        other => panic!("expected a failure, not {other:?}"),
    }
}

/// Runs a task on `worker`. It is behind everything sent there earlier, which has therefore been
/// looked at, and has started if it could.
#[track_caller]
pub fn probe(stream: &mut Stream, worker: usize) {
    wait(&stream.run(|run| run.task(()).on(worker).spawn(|()| {})).unwrap()).unwrap();
}

/// Submits a task named "bad" that fails.
pub fn fail(stream: &mut Stream, args: impl Args) -> Run {
    stream.run(|run| run.task(args).name("bad").spawn(|_| Err("no good".into()))).unwrap()
}

/// Submits a task that does nothing.
pub fn touch(stream: &mut Stream, args: impl Args) -> doorbell::Result<Run> {
    stream.run(|run| run.task(args).spawn(|_| {}))
}

/// Waits for something that the runtime announces to nobody.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(Duration::from_millis(1));
    }
}

macro_rules! assert_err {
    ($result:expr, $error:pat) => {
        match $result {
            Err($error) => {}
            other => panic!("expected {}, not {other:?}", stringify!($error)),
        }
    };
}
pub(crate) use assert_err;
