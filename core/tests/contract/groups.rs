//! Groups start whole, in order, and hold back only their own workers.
//!
//! Every test has a worker that no group wants, and checks that it keeps running.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use doorbell::{Error, Reason, Status};

use crate::support::*;

const UNRELATED: usize = 2;

#[test]
fn no_member_starts_until_every_target_is_idle_and_no_later_single_passes() {
    let (runtime, mut stream) = start(workers(3));
    let busy = [0, 1].map(|worker| Held::single(&mut stream, "busy", worker, ()).started());
    let group = Held::group(&mut stream, "group", &[1, 0], ());
    assert_eq!(group.status(&runtime), Status::Reserving);
    let single = Held::single(&mut stream, "single", 0, ());
    busy[0].finish();
    (0..100).for_each(|_| probe(&mut stream, UNRELATED));
    assert_eq!((group.gate.arrivals(), single.gate.arrivals()), (0, 0));

    busy[1].finish();
    group.gate.expect(2);
    probe(&mut stream, UNRELATED);
    assert_eq!(single.gate.arrivals(), 0);
    group.finish();
    single.finish();
}

#[test]
fn a_task_for_any_worker_goes_round_the_reservation() {
    let (_runtime, mut stream) = start(workers(3));
    let busy = Held::single(&mut stream, "busy", 0, ()).started();
    let group = Held::group(&mut stream, "group", &[0, 1], ());
    for _ in 0..100 {
        let on_unrelated = |()| assert_eq!(std::thread::current().name(), Some("doorbell-cpu2"));
        wait(&stream.run(|run| run.task(()).spawn(on_unrelated)).unwrap()).unwrap();
    }
    assert_eq!(group.gate.arrivals(), 0);
    busy.finish();
    group.finish();
}

#[test]
fn a_group_is_one_node_and_reserves_nothing_before_its_inputs_are_ready() {
    let (runtime, mut stream) = start(workers(4).window(5));
    let (x, y) = (stream.zeros::<u8>([1]).unwrap(), stream.zeros::<u8>([1]).unwrap());
    let input = Held::single(&mut stream, "input", 3, x.write()).started();
    let group = Held::group(&mut stream, "group", &[0, 1], (x.read(), y.shared()));
    let reader = Held::single(&mut stream, "reader", 3, y.read());
    (0..=UNRELATED).for_each(|worker| probe(&mut stream, worker));
    group.assert_waits_for(&runtime, &["input"]);
    input.finish();
    group.gate.expect(2);
    probe(&mut stream, 3);
    reader.assert_waits_for(&runtime, &["group"]);
    group.finish();
    reader.finish();
}

#[test]
fn of_two_groups_that_share_a_worker_the_second_reserves_when_the_first_launches() {
    let (runtime, mut stream) = start(workers(4));
    let busy = Held::single(&mut stream, "busy", 0, ()).started();
    let first = Held::group(&mut stream, "first", &[0, 1], ());
    let second = Held::group(&mut stream, "second", &[1, 3], ());
    assert_eq!(second.status(&runtime), Status::Ready);
    probe(&mut stream, 3);

    busy.finish();
    first.gate.expect(2);
    let late = Held::single(&mut stream, "late", 3, ());
    (0..100).for_each(|_| probe(&mut stream, UNRELATED));
    assert_eq!((second.gate.arrivals(), late.gate.arrivals()), (0, 0));
    first.finish();
    second.gate.expect(2);
    assert_eq!(late.gate.arrivals(), 0);
    second.finish();
    late.finish();
}

#[test]
fn a_blocked_group_does_not_delay_one_on_other_workers() {
    let (_runtime, mut stream) = start(workers(5));
    let busy = Held::single(&mut stream, "busy", 0, ()).started();
    let blocked = Held::group(&mut stream, "blocked", &[0, 1], ());
    Held::group(&mut stream, "free", &[3, 4], ()).finish();
    probe(&mut stream, UNRELATED);
    assert_eq!(blocked.gate.arrivals(), 0);
    busy.finish();
    blocked.finish();
}

#[test]
fn a_members_worker_is_free_as_soon_as_that_member_ends() {
    let (_runtime, mut stream) = start(workers(3));
    let slow = Gate::default();
    let inner = slow.clone();
    let run = stream.run(|run| {
        run.group().member(0, (), |(), _| {}).member(1, (), move |(), _| inner.pass()).spawn()
    });
    let run = run.unwrap();
    [0, UNRELATED].into_iter().for_each(|worker| probe(&mut stream, worker));
    assert!(run.try_wait().is_none());
    slow.open();
    wait(&run).unwrap();
}

#[test]
fn at_most_five_groups_pass_a_ready_single() {
    for (is_pinned, groups_before) in (0..5).flat_map(|count| [(true, count), (false, count)]) {
        let (_runtime, mut stream) = start(workers(3));
        (0..groups_before).for_each(|_| Held::group(&mut stream, "earlier", &[0, 1], ()).finish());
        let busy = [0, UNRELATED].map(|it| Held::single(&mut stream, "busy", it, ()).started());
        let launched = Arc::new(AtomicUsize::new(0));
        let run = stream.run(|run| {
            for _ in 0..50 {
                let launched = Arc::clone(&launched);
                let count = move |(), _: &mut doorbell::Member| {
                    _ = launched.fetch_add(1, Ordering::Relaxed)
                };
                run.group().member(0, (), count).member(1, (), |(), _| {}).spawn()?;
            }
            (0..20).try_for_each(|_| {
                let (launched, task) = (Arc::clone(&launched), run.task(()));
                let task = if is_pinned { task.on(0) } else { task };
                task.spawn(move |()| assert!((1..=5).contains(&launched.load(Ordering::Relaxed))))
            })
        });
        busy[0].finish();
        wait(&run.unwrap()).unwrap();
        busy[1].finish();
        probe(&mut stream, UNRELATED);
    }
}

#[test]
fn members_exchange_data_through_a_shared_window_over_many_phases() {
    let (_runtime, mut stream) = start(workers(4));
    let window = stream.zeros::<u32>([3]).unwrap();
    let run = stream.run(|run| {
        let mut group = run.group();
        for worker in [3, 0, 1] {
            group.member(worker, window.shared(), |window, member| {
                for phase in 1..=200 {
                    window[member.rank()].set(phase);
                    member.barrier()?;
                    assert!(window.iter().all(|cell| cell.get() == phase));
                    member.barrier()?;
                }
                Ok(())
            });
        }
        group.spawn()
    });
    probe(&mut stream, UNRELATED);
    wait(&run.unwrap()).unwrap();
    assert_eq!(stream.read(&window).unwrap(), [200; 3]);
}

#[test]
fn a_peer_that_fails_or_returns_early_ends_the_barrier_wait_and_the_group_fails_as_one() {
    for peer_fails in [true, false] {
        let (_runtime, mut stream) = start(workers(3));
        let (x, seen) = (stream.zeros::<u8>([1]).unwrap(), Arc::new(Mutex::new(None)));
        let inner = Arc::clone(&seen);
        let run = stream.run(|run| {
            let mut group = run.group();
            group.member(
                0,
                (),
                move |(), _| if peer_fails { Err("no good".into()) } else { Ok(()) },
            );
            group.member(1, x.write(), move |_, member| {
                *inner.lock().unwrap() = Some(member.barrier())
            });
            group.spawn()
        });
        let cause = failure(&run.unwrap()).cause;
        assert_eq!(matches!(cause.reason(), Reason::Error(_)), peer_fails);
        assert_eq!(matches!(cause.reason(), Reason::BarrierBroken), !peer_fails);
        assert!(seen.lock().unwrap().unwrap().is_err());
        assert_err!(stream.read(&x), Error::Spoiled(_));
        probe(&mut stream, UNRELATED);
        Held::group(&mut stream, "retry", &[0, 1], ()).finish();
    }
}

#[test]
fn a_group_is_skipped_without_waiting_for_its_targets() {
    let (_runtime, mut stream) = start(workers(3));
    let x = stream.zeros::<u8>([1]).unwrap();
    let _busy = Held::single(&mut stream, "busy", 0, ()).started();
    fail(&mut stream, x.write());
    let group = Held::group(&mut stream, "group", &[0, 1], x.read());
    assert!(failure(&group.run).skipped);
    assert_eq!(group.gate.arrivals(), 0);
    [1, UNRELATED].into_iter().for_each(|worker| probe(&mut stream, worker));
}

#[test]
fn cancelling_a_run_lifts_its_groups_reservation() {
    let (_runtime, mut stream) = start(workers(3));
    let _busy = Held::single(&mut stream, "busy", 0, ()).started();
    let refused = stream.run(|run| {
        run.group().member(0, (), |(), _| {}).member(1, (), |(), _| {}).spawn()?;
        run.group().spawn()
    });
    assert_err!(refused, Error::EmptyGroup);
    [1, UNRELATED].into_iter().for_each(|worker| probe(&mut stream, worker));
}

#[test]
fn groups_do_not_starve_a_single_that_waits_in_a_busy_workers_deque() {
    let (_runtime, mut stream) = start(workers(3));
    let (x, long) = (stream.zeros::<u8>([1]).unwrap(), Gate::default());
    let busy = [1, UNRELATED].map(|worker| Held::single(&mut stream, "busy", worker, ()).started());
    let launched = Arc::new(AtomicUsize::new(0));
    let y = stream.zeros::<u8>([1]).unwrap();
    let source = Held::single(&mut stream, "source", UNRELATED, y.write());
    let run = stream.run(|run| {
        run.task((y.read(), x.write())).on(0).spawn(|_| {})?;
        let (long, seen) = (long.clone(), Arc::clone(&launched));
        run.task(x.read()).spawn(move |_| long.pass())?;
        run.task(x.read()).spawn(move |_| assert!(seen.load(Ordering::Relaxed) <= 5))
    });
    // Behind the readers, so worker 0 has left both with their writer, and will get both back.
    wait(&touch(&mut stream, ()).unwrap()).unwrap();
    let _later = Held::group(&mut stream, "later", &[UNRELATED], y.read());
    source.gate.open();
    busy[1].finish();
    long.expect(1);
    let groups = stream.run(|run| {
        (0..50).try_for_each(|_| {
            let launched = Arc::clone(&launched);
            run.group()
                .member(1, (), move |(), _| _ = launched.fetch_add(1, Ordering::Relaxed))
                .spawn()
        })
    });
    busy[0].finish();
    wait(&groups.unwrap()).unwrap();
    long.open();
    wait(&run.unwrap()).unwrap();
}
