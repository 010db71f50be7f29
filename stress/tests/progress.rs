//! What "lock-free" means here, shown by stopping a thread at each of its atomic steps.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use doorbell::hal::sync::chaos::{self, Point};
use doorbell::{Runtime, Stream};

const PATIENCE: Duration = Duration::from_secs(20);
/// A line can be reached in many situations, so the victim is stopped at several of its visits.
const VISITS: [usize; 5] = [1, 2, 3, 8, 21];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Submitter,
    Worker,
    Scheduler,
}

/// Counts a thread's visits to each point, and stops it at one of them.
#[derive(Default)]
struct Trap {
    at: Option<(Point, usize)>,
    visits: Mutex<HashMap<Point, usize>>,
    has_sprung: AtomicBool,
    thaw: OnceLock<()>,
}

impl Trap {
    fn set_on_this_thread(self: &Arc<Self>) {
        let trap = Arc::clone(self);
        chaos::set_hook(move |point| {
            let visit =
                *trap.visits.lock().unwrap().entry(point).and_modify(|it| *it += 1).or_insert(1);
            if trap.at == Some((point, visit)) {
                trap.has_sprung.store(true, Ordering::Relaxed);
                trap.thaw.wait();
            }
        });
    }
}

type Workload = fn(&mut Stream) -> doorbell::Result<()>;

/// Goes through every protocol: overflow, waiting on words, stealing, parking, groups and sweeping.
/// Workers 1 and 2 are left out of the groups, since a group is related to the singles of its workers.
fn busy(stream: &mut Stream) -> doorbell::Result<()> {
    for _ in 0..2 {
        let x = stream.zeros::<u8>([1])?;
        stream
            .run(|run| {
                run.task(x.write()).on(0).spawn(|_| thread::sleep(Duration::from_millis(3)))?;
                (0..12).try_for_each(|_| run.task(x.read()).spawn(|_| {}))?;
                (0..12).try_for_each(|_| run.task(()).on(0).spawn(|()| {}))?;
                run.group()
                    .member(0, x.write(), |_, it| Ok(it.barrier()?))
                    .member(3, (), |(), it| Ok(it.barrier()?))
                    .spawn()?;
                (0..24).try_for_each(|_| run.task(()).spawn(|()| {}))
            })?
            .wait()?;
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// Runs `workload` with `trap` on `victim`. If it springs, other singles must still finish.
fn experiment(victim: Victim, workload: Workload, trap: Trap) -> Arc<Trap> {
    let (trap, (reported, has_reported)) = (Arc::new(trap), mpsc::channel());
    let for_scheduler = Arc::clone(&trap);
    let builder = Runtime::builder().cpu_workers(4).window(32).spin(Duration::from_micros(5));
    let builder = builder.long_task_after(Duration::from_millis(1)).on_report(move |_| {
        if reported.send(()).is_ok() && victim == Victim::Scheduler {
            for_scheduler.set_on_this_thread();
        }
    });
    let runtime = builder.build().unwrap();
    let (mut loaded, mut unrelated) = (runtime.stream().unwrap(), runtime.stream().unwrap());
    let for_worker = Arc::clone(&trap);
    let set_up = move |()| match victim {
        Victim::Worker => for_worker.set_on_this_thread(),
        Victim::Scheduler => has_reported.recv().unwrap(),
        Victim::Submitter => {}
    };
    loaded.run(|run| run.task(()).on(0).spawn(set_up)).unwrap();

    thread::scope(|scope| {
        let submitter = scope.spawn(|| {
            if victim == Victim::Submitter {
                trap.set_on_this_thread();
            }
            workload(&mut loaded)
        });
        while !submitter.is_finished() && !trap.has_sprung.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_micros(100));
        }
        let finish_unrelated = |round| {
            // Long enough for the other workers to park, so that each round needs a wake-up.
            thread::sleep(Duration::from_micros(300));
            let tasks = if round == 0 { 1 } else { 30 };
            let any = unrelated.run(|run| (0..tasks).try_for_each(|_| run.task(()).spawn(|()| {})));
            any?.wait_until(Instant::now() + PATIENCE)?;
            unrelated
                .run(|run| run.task(()).on(1).spawn(|()| {}))?
                .wait_until(Instant::now() + PATIENCE)
        };
        let finished = if trap.has_sprung.load(Ordering::Relaxed) {
            (0..3).try_for_each(finish_unrelated)
        } else {
            Ok(())
        };
        trap.thaw.set(()).unwrap();
        assert!(finished.is_ok(), "singles stopped with the {victim:?} frozen at {:?}", trap.at);
        submitter.join().unwrap().unwrap();
    });
    trap
}

fn freeze_everywhere(victim: Victim, workload: Workload, files: &[&str]) {
    let mut points: HashMap<Point, usize> = HashMap::new();
    (0..5).for_each(|_| {
        points.extend(experiment(victim, workload, Trap::default()).visits.lock().unwrap().drain())
    });
    let mut frozen_at: Vec<Point> = Vec::new();
    for (&point, &visits) in &points {
        for visit in VISITS.into_iter().filter(|&visit| visit <= visits) {
            let trap =
                experiment(victim, workload, Trap { at: Some((point, visit)), ..Trap::default() });
            frozen_at.extend(trap.has_sprung.load(Ordering::Relaxed).then_some(point));
        }
    }
    println!("{victim:?}: frozen {} times, at {} points in all", frozen_at.len(), points.len());
    for file in files {
        assert!(
            frozen_at.iter().any(|point| point.file().ends_with(file)),
            "never frozen in {file}"
        );
    }
}

#[test]
fn unrelated_singles_finish_while_a_submitter_is_frozen() {
    freeze_everywhere(
        Victim::Submitter,
        busy,
        &["ring.rs", "stack.rs", "signal.rs", "sleepers.rs", "word.rs"],
    );
}

#[test]
fn unrelated_singles_finish_while_a_worker_is_frozen() {
    freeze_everywhere(
        Victim::Worker,
        busy,
        &["ring.rs", "word.rs", "gate.rs", "sleepers.rs", "token.rs", "run.rs"],
    );
}

/// With nothing else going on, the wake-up for the first single goes to the frozen worker.
#[test]
fn unrelated_singles_finish_while_a_worker_is_frozen_on_its_way_to_sleep() {
    let idle: Workload = |stream| {
        let finished = stream.run(|run| run.task(()).on(0).spawn(|()| {})).map(drop);
        thread::sleep(Duration::from_millis(50));
        finished
    };
    freeze_everywhere(Victim::Worker, idle, &["signal.rs", "sleepers.rs"]);
}

#[test]
fn unrelated_singles_finish_while_the_scheduler_is_frozen() {
    freeze_everywhere(Victim::Scheduler, busy, &["alarm.rs", "hazard.rs", "token.rs"]);
}

/// Work is counted in atomic steps, which no clock can disturb.
#[test]
fn one_consumer_of_4096_producers_takes_linear_work() {
    let steps_for = |producers: usize| {
        let runtime =
            Runtime::builder().cpu_workers(2).window(5000).spin(Duration::ZERO).build().unwrap();
        let mut stream = runtime.stream().unwrap();
        let parts = stream.zeros::<u8>([producers]).unwrap();
        let (steps, (release, released)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        let count_steps = || {
            let steps = Arc::clone(&steps);
            move || chaos::set_hook(move |_| _ = steps.fetch_add(1, Ordering::Relaxed))
        };
        let (on_first, on_second) = (count_steps(), count_steps());
        count_steps()();
        let run = stream.run(|run| {
            let turn = run.event()?;
            run.task(()).on(1).spawn(move |()| on_second())?;
            run.task(()).on(0).signal(&turn).spawn(move |()| {
                on_first();
                released.recv().unwrap()
            })?;
            // In a chain, so that the consumer is woken by one producer after another.
            (0..producers).try_for_each(|it| {
                run.task(parts.row(it).write()).on(0).signal(&turn).spawn(|it| it[0] = 1)
            })?;
            run.task(parts.read()).on(1).spawn(|parts| assert!(parts.iter().all(|&part| part == 1)))
        });
        release.send(()).unwrap();
        run.unwrap().wait().unwrap();
        steps.load(Ordering::Relaxed)
    };
    let (few, many) = (steps_for(512), steps_for(4096));
    assert!(many < 16 * few, "{few} steps for 512 producers, but {many} for 4,096");
}

#[test]
fn a_task_that_sits_unresolved_while_the_counters_wrap_still_runs() {
    // Around a half and a whole turn of a 14-bit count, on the one slot that keeps being reused.
    for tasks in [9000, 16_000, 26_000] {
        let runtime = Runtime::builder().cpu_workers(2).window(3).build().unwrap();
        let mut stream = runtime.stream().unwrap();
        let (x, (release, released)) = (stream.zeros::<u8>([1]).unwrap(), mpsc::channel());
        let run = stream.run(|run| {
            run.task(()).on(0).spawn(move |()| released.recv().unwrap())?;
            run.task(x.write()).on(1).spawn(|x| x[0] = 1)?;
            run.task(x.read()).on(0).spawn(|x| assert_eq!(x, [1]))?;
            (0..tasks).try_for_each(|_| run.task(()).on(1).spawn(|()| {}))
        });
        release.send(()).unwrap();
        run.unwrap().wait_until(Instant::now() + PATIENCE).unwrap();
    }
}
