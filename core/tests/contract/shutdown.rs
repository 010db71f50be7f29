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
