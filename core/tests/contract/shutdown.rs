use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use doorbell::{Error, Reason, Status};

use crate::support::*;

#[test]
fn shutdown_refuses_new_work_and_drains_the_rest() {
    let (runtime, mut stream) = start(workers(2).window(2));
    let x = stream.zeros::<u8>([1]).unwrap();
    let first = Held::single(&mut stream, "first", 0, x.write()).started();
    let second = touch(&mut stream, x.read()).unwrap();
    thread::scope(|scope| {
        let stopper = scope.spawn(|| runtime.shutdown(Instant::now() + PATIENCE));
        // Blocked on the full window until shutdown begins.
        assert_err!(touch(&mut stream, ()), Error::ShutDown);
        first.finish();
        stopper.join().unwrap().unwrap();
    });
    wait(&second).unwrap();
    assert_err!(runtime.stream(), Error::ShutDown);
    assert_err!(stream.zeros::<u8>([1]), Error::ShutDown);
    assert_err!(runtime.shutdown(Instant::now()), Error::ShutDown);
}

#[test]
fn shutdown_cancels_at_its_deadline_and_returns_what_is_stuck() {
    let (runtime, mut stream) = start(workers(3));
    let stuck = Held::single(&mut stream, "stuck", 0, ()).started();
    let queued = Held::single(&mut stream, "queued", 0, ());
    let gathering = Held::group(&mut stream, "gathering", &[0, 1], ());
    probe(&mut stream, 2);

    let Err(Error::Stuck(snapshot)) = runtime.shutdown(Instant::now()) else {
        panic!("nothing is stuck")
    };
    assert_eq!(
        (snapshot.tasks[0].name.name, &snapshot.tasks[0].status),
        ("stuck", &Status::Started)
    );
    for held in [queued, gathering] {
        assert!(matches!(failure(&held.run).cause.reason(), Reason::ShutDown));
        assert_eq!(held.gate.arrivals(), 0);
    }
    drop(runtime);
    stuck.finish();
}

#[test]
fn shutdown_ends_a_barrier_wait() {
    let (runtime, mut stream) = start(workers(3));
    let (arrived, (gave_up, peer_gave_up)) = (Gate::opened(), mpsc::channel());
    let inner = arrived.clone();
    let run = stream.run(|run| {
        let mut group = run.group();
        group.member(0, (), move |(), member| {
            inner.pass();
            gave_up.send(member.barrier()).unwrap();
        });
        group.member(1, (), move |(), _| {
            assert!(peer_gave_up.recv_timeout(PATIENCE).unwrap().is_err())
        });
        group.spawn()
    });
    arrived.expect(1);
    probe(&mut stream, 2);
    drop(runtime);
    assert!(matches!(failure(&run.unwrap()).cause.reason(), Reason::ShutDown));
}

#[test]
fn dropping_the_runtime_under_busy_submitters_resolves_every_run() {
    for round in 0..50 {
        let runtime = workers(2).window(8).build().unwrap();
        let submitters = [(); 2].map(|()| {
            let mut stream = runtime.stream().unwrap();
            let x = stream.zeros::<u8>([1]).unwrap();
            thread::spawn(move || {
                Vec::from_iter(std::iter::from_fn(|| touch(&mut stream, x.write()).ok()))
            })
        });
        thread::sleep(Duration::from_micros(50 * round));
        drop(runtime);
        let runs = submitters.into_iter().flat_map(|it| it.join().unwrap());
        runs.for_each(|run| assert!(run.try_wait().is_some()));
    }
}

#[test]
fn a_kernel_may_drop_its_own_runtime() {
    let (runtime, mut stream) = start(workers(1));
    wait(&stream.run(|run| run.task(()).spawn(move |()| drop(runtime))).unwrap()).unwrap();
    assert_err!(touch(&mut stream, ()), Error::ShutDown);
}

#[test]
fn a_skipped_closures_destructor_may_not_block_the_thread_that_skips_it() {
    struct Waits(doorbell::Run, mpsc::Sender<doorbell::Result<()>>);
    impl Drop for Waits {
        fn drop(&mut self) {
            self.1.send(self.0.wait_until(Instant::now())).unwrap();
        }
    }
    let (runtime, mut stream) = start(workers(1));
    let stuck = Held::single(&mut stream, "stuck", 0, ()).started();
    let (sender, waited) = mpsc::channel();
    let waits = Waits(stuck.run.clone(), sender);
    stream.run(|run| run.task(()).spawn(move |()| drop(waits))).unwrap();
    assert_err!(runtime.shutdown(Instant::now()), Error::Stuck(_));
    assert_err!(waited.recv().unwrap(), Error::BlockingInKernel);
}

#[test]
fn shutdown_skips_ready_tasks_that_a_stuck_worker_had_set_aside() {
    let (runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([1]).unwrap();
    let source = Held::single(&mut stream, "source", 1, x.write()).started();
    let writer = Held::single(&mut stream, "writer", 0, x.write());
    let readers = [(); 3].map(|()| Held::single(&mut stream, "reader", 0, x.read()));
    // Worker 0 leaves all three with the writer, and gets them back when it has run that.
    probe(&mut stream, 0);
    source.finish();
    writer.finish();
    eventually(|| readers.iter().any(|reader| reader.gate.arrivals() == 1));
    let Err(Error::Stuck(snapshot)) = runtime.shutdown(Instant::now()) else { panic!() };
    assert_eq!(snapshot.tasks.len(), 1, "{snapshot}");
}

#[test]
fn a_forced_shutdown_cuts_a_graceful_one_short() {
    let (runtime, mut stream) = start(workers(1));
    let stuck = Held::single(&mut stream, "stuck", 0, ()).started();
    let queued = touch(&mut stream, ()).unwrap();
    thread::scope(|scope| {
        let graceful = scope.spawn(|| runtime.shutdown(Instant::now() + PATIENCE / 3));
        eventually(|| runtime.stream().is_err());
        assert_err!(runtime.shutdown(Instant::now()), Error::Stuck(_));
        assert!(failure(&queued).skipped);
        stuck.finish();
        graceful.join().unwrap().unwrap();
    });
}

#[test]
fn blocks_that_have_begun_end_when_the_runtime_is_dropped() {
    // Workers that leave race with each other for the queued claims.
    for _ in 0..100 {
        let (runtime, mut stream) = start(workers(2));
        let gate = Gate::opened();
        let run = stream.run(|run| {
            std::iter::repeat_n(gate.clone(), 4).try_for_each(|gate| {
                run.task(()).on(0).spawn_blocks(1 << 40, move |(), _| gate.pass())
            })
        });
        eventually(|| gate.arrivals() > 0);
        drop(runtime);
        assert!(matches!(failure(&run.unwrap()).cause.reason(), Reason::ShutDown));
    }
}
