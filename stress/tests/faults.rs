//! Faults that runtimes of this kind have shipped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use doorbell::{Builder, Error, Report, Run, RunBuilder, Runtime, Stream};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

fn start(builder: Builder) -> (Runtime, Stream) {
    let runtime = builder.build().unwrap();
    let stream = runtime.stream().unwrap();
    (runtime, stream)
}

fn workers(count: usize) -> Builder {
    Runtime::builder().cpu_workers(count)
}

#[track_caller]
fn wait(run: doorbell::Result<Run>) -> doorbell::Result<()> {
    let result = run.unwrap().wait_until(Instant::now() + Duration::from_secs(30));
    assert!(!matches!(result, Err(Error::WouldBlock)), "the run hangs");
    result
}

fn busy_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn meet(run: &mut RunBuilder<'_>) -> doorbell::Result<()> {
    let mut group = run.group();
    (0..2).for_each(|worker| _ = group.member(worker, (), |(), member| Ok(member.barrier()?)));
    group.spawn()
}

/// Counts to `count` in a chain of tasks.
fn count_to(count: u64, stream: &mut Stream) {
    let x = stream.zeros::<u64>([1]).unwrap();
    wait(
        stream
            .run(|run| (0..count).try_for_each(|_| run.task(x.read_write()).spawn(|x| x[0] += 1))),
    )
    .unwrap();
    assert_eq!(stream.read(&x).unwrap(), [count]);
}

/// Runs `probe` a few times while another stream submits `load` without end.
fn under_endless(
    load: fn(&mut RunBuilder<'_>) -> doorbell::Result<()>,
    probe: fn(&mut RunBuilder<'_>) -> doorbell::Result<()>,
) {
    let (runtime, mut stream) = start(workers(2).window(64));
    let (mut feeder, rounds) = (runtime.stream().unwrap(), Arc::new(AtomicUsize::new(0)));
    let fed = Arc::clone(&rounds);
    // It ends when the runtime is dropped.
    thread::spawn(move || {
        while feeder.run(load).is_ok() {
            fed.fetch_add(1, Ordering::Relaxed);
        }
    });
    while rounds.load(Ordering::Relaxed) < 64 {
        thread::yield_now();
    }
    (0..20).for_each(|_| wait(stream.run(probe)).unwrap());
}

#[test]
fn work_that_arrives_just_as_the_last_worker_parks_wakes_it() {
    for (count, spin_us) in [(1, 0), (2, 0), (1, 4), (2, 4)] {
        let (_runtime, mut stream) = start(workers(count).spin(Duration::from_micros(spin_us)));
        for round in 0..2000 {
            busy_for(Duration::from_nanos(round * 4));
            wait(stream.run(|run| run.task(()).spawn(|()| {}))).unwrap();
        }
    }
}

/// The sanitizers are what can see this one go wrong without a crash.
#[test]
fn nothing_is_freed_while_its_last_releaser_still_reads_it() {
    for _ in 0..50 {
        let runtime = workers(2).build().unwrap();
        for _ in 0..100 {
            let mut stream = runtime.stream().unwrap();
            let x = stream.tensor([1], vec![1u8]).unwrap();
            wait(stream.run(|run| run.task(x.read()).spawn(|x| assert_eq!(x, [1])))).unwrap();
        }
    }
}

#[test]
fn staggered_endless_singles_do_not_starve_a_group() {
    let staggered = |run: &mut RunBuilder<'_>| {
        [(0, 70), (1, 110)].into_iter().try_for_each(|(worker, us)| {
            run.task(()).on(worker).spawn(move |()| busy_for(Duration::from_micros(us)))
        })
    };
    under_endless(staggered, meet);
}

#[test]
fn endless_groups_do_not_starve_singles() {
    let slow_group = |run: &mut RunBuilder<'_>| {
        let mut group = run.group();
        (0..2).for_each(|worker| {
            _ = group.member(worker, (), |(), _| thread::sleep(Duration::from_micros(200)))
        });
        group.spawn()
    };
    under_endless(slow_group, |run| {
        run.task(()).on(1).spawn(|()| {})?;
        run.task(()).spawn(|()| {})
    });
}

#[test]
fn a_retry_inherits_nothing_from_a_group_whose_member_left_the_barrier_waiting() {
    let (_runtime, mut stream) = start(workers(2).window(1));
    for deserter in (0..2).cycle().take(200) {
        let broken = stream.run(|run| {
            let mut group = run.group();
            group.member(deserter, (), |(), member| Ok(member.barrier()?));
            group.member(1 - deserter, (), |(), member| {
                Ok((0..2).try_for_each(|_| member.barrier())?)
            });
            group.spawn()
        });
        assert!(wait(broken).unwrap_err().to_string().contains("barrier"));
        wait(stream.run(meet)).unwrap();
    }
}

#[test]
fn a_member_that_returns_without_reaching_the_barrier_fails_the_group() {
    let (_runtime, mut stream) = start(workers(2));
    for round in 0..200 {
        let leave = move |(), _: &mut doorbell::Member| busy_for(Duration::from_micros(round));
        let run = stream.run(|run| {
            run.group()
                .member(0, (), leave)
                .member(1, (), |(), member| _ = member.barrier())
                .spawn()
        });
        assert!(wait(run).unwrap_err().to_string().contains("without reaching the barrier"));
    }
}

#[test]
fn shutdown_while_a_group_gathers_starts_all_of_it_or_none() {
    for round in 0..300 {
        let (runtime, mut stream) = start(workers(3));
        let started = Arc::new(AtomicUsize::new(0));
        let run = stream.run(|run| {
            run.task(()).on(0).spawn(move |()| busy_for(Duration::from_micros(round % 100)))?;
            let mut group = run.group();
            for (worker, started) in std::iter::repeat_n(Arc::clone(&started), 3).enumerate() {
                group.member(worker, (), move |(), _| _ = started.fetch_add(1, Ordering::Relaxed));
            }
            group.spawn()
        });
        busy_for(Duration::from_micros(round));
        drop(runtime);
        let has_run = run.unwrap().try_wait().unwrap().is_ok();
        let started = started.load(Ordering::Relaxed);
        assert!(started == 3 || (started == 0 && !has_run), "{started} members started");
    }
}

#[test]
fn a_wait_on_an_empty_run_returns() {
    let (_runtime, mut stream) = start(workers(1));
    let run = stream.run(|_| Ok(())).unwrap();
    assert!(matches!(
        (run.try_wait(), run.wait(), stream.help(&run)),
        (Some(Ok(())), Ok(()), Ok(()))
    ));
}

#[test]
fn a_window_of_one_keeps_up_with_instant_tasks() {
    count_to(20_000, &mut start(workers(2).window(1)).1);
}

#[test]
fn a_long_healthy_task_is_not_taken_for_a_deadlock() {
    let reports = Arc::new(AtomicBool::new(false));
    let reported = Arc::clone(&reports);
    let builder = workers(2).stall_after(Duration::from_millis(10));
    let (_runtime, mut stream) =
        start(builder.on_report(move |_: &Report| reported.store(true, Ordering::Relaxed)));
    let (started, has_started) = std::sync::mpsc::channel();
    let run = stream.run(|run| {
        run.task(()).on(0).spawn(move |()| {
            started.send(()).unwrap();
            thread::sleep(Duration::from_millis(300));
        })?;
        has_started.recv().unwrap();
        run.task(()).on(0).spawn(|()| {})?;
        run.group().member(0, (), |(), _| {}).member(1, (), |(), _| {}).spawn()
    });
    wait(run).unwrap();
    assert!(!reports.load(Ordering::Relaxed));
}

#[test]
fn eight_runtimes_on_two_cores_all_finish() {
    let mask = rustix::thread::sched_getaffinity(None).unwrap();
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).take(2);
    thread::scope(|scope| {
        for cores in std::iter::repeat_n(cores, 8) {
            scope.spawn(|| {
                let (_runtime, mut stream) = start(workers(2).cores(cores));
                count_to(20_000, &mut stream);
                (0..200).for_each(|_| wait(stream.run(meet)).unwrap());
            });
        }
    });
}

#[test]
fn a_runtime_made_on_a_pinned_thread_runs_singles_and_groups_on_that_core() {
    let pinned = thread::spawn(|| {
        let (core, mut mask) = (sched_getcpu(), CpuSet::new());
        mask.set(core);
        sched_setaffinity(None, &mask).unwrap();
        let (_runtime, mut stream) = start(workers(2));
        count_to(20_000, &mut stream);
        (0..200).for_each(|_| wait(stream.run(meet)).unwrap());
        wait(stream.run(|run| run.task(()).spawn(move |()| assert_eq!(sched_getcpu(), core))))
            .unwrap();
    });
    pinned.join().unwrap();
}
