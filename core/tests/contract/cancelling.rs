//! Cancelling a run skips what has not started, and takes nothing else with it.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use doorbell::{Error, Priority, Reason};

use crate::support::*;

#[test]
fn a_cancelled_run_ends_without_waiting_for_the_busy_workers_it_was_queued_for() {
    let (_runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([1]).unwrap();
    let _busy = [0, 1].map(|worker| Held::single(&mut stream, "busy", worker, ()).started());
    let bystander = touch(&mut stream, ()).unwrap();
    let run = stream.run(|run| {
        run.task(x.write()).on(0).spawn(|_| {})?;
        run.task(()).spawn(|()| {})?;
        run.group().member(0, (), |(), _| {}).member(1, (), |(), _| {}).spawn()
    });
    let run = run.unwrap();
    run.canceller().clone().cancel();
    let failure = failure(&run);
    assert!(failure.skipped && matches!(failure.cause.reason(), Reason::Cancelled));
    assert_err!(stream.read(&x), Error::Spoiled(_));
    drop(_busy);
    wait(&bystander).unwrap();
}

#[test]
fn nothing_starts_once_cancel_has_returned_and_the_run_outlasts_its_running_kernel() {
    for _ in 0..50 {
        let (_runtime, mut stream) = start(workers(2));
        let (running, late) = (Gate::default(), Gate::opened());
        let run = stream.run(|run| {
            let (inner, single, member) = (running.clone(), late.clone(), late.clone());
            run.task(()).on(0).spawn(move |()| inner.pass())?;
            running.expect(1);
            run.task(()).on(0).spawn(move |()| single.pass())?;
            run.group().member(0, (), move |(), _| member.pass()).member(1, (), |(), _| {}).spawn()
        });
        let run = run.unwrap();
        run.cancel();
        assert!(run.try_wait().is_none());
        running.open();
        assert!(failure(&run).skipped);
        assert_eq!(late.arrivals(), 0);
    }
}

#[test]
fn a_kernel_that_is_told_to_stop_has_failed_and_so_has_a_group_at_its_barrier() {
    let (_runtime, mut stream) = start(workers(3));
    let (x, started, (gave_up, peer_gave_up)) =
        (stream.zeros::<u8>([1]).unwrap(), Gate::opened(), mpsc::channel());
    let (single, member) = (started.clone(), started.clone());
    let run = stream.run(|run| {
        run.task(x.write()).on(2).spawn_with(move |_, context| {
            single.pass();
            eventually(|| context.should_stop());
        })?;
        let mut group = run.group();
        group.member(0, (), move |(), it| {
            member.pass();
            gave_up.send(it.barrier()).unwrap();
        });
        group
            .member(1, (), move |(), _| {
                assert!(peer_gave_up.recv_timeout(PATIENCE).unwrap().is_err())
            })
            .spawn()
    });
    let run = run.unwrap();
    started.expect(2);
    drop(run.clone().cancel_on_drop());
    let failure = failure(&run);
    assert!(!failure.skipped && matches!(failure.cause.reason(), Reason::Cancelled));
    assert_err!(stream.read(&x), Error::Spoiled(_));
}

#[test]
fn a_deadline_cancels_a_run_that_has_not_ended_and_no_other() {
    let (_runtime, mut stream) = start(workers(1));
    let with_deadline = |stream: &mut doorbell::Stream, time| {
        let run = stream.run(|run| {
            run.set_deadline(Instant::now() + time);
            run.task(()).spawn(|()| {})
        });
        run.unwrap()
    };
    (0..3000).for_each(|_| wait(&with_deadline(&mut stream, PATIENCE)).unwrap());
    let busy = Held::single(&mut stream, "busy", 0, ()).started();
    let [far, near, past] = [PATIENCE, Duration::from_millis(5), Duration::ZERO]
        .map(|it| with_deadline(&mut stream, it));
    for run in [near, past] {
        assert!(matches!(failure(&run).cause.reason(), Reason::DeadlinePassed));
    }
    busy.finish();
    wait(&far).unwrap();
}

#[test]
fn an_always_task_runs_despite_cancellation_and_knows_what_is_spoiled() {
    let (_runtime, mut stream) = start(workers(2));
    let (requests, seen) = (stream.zeros::<u8>([2]).unwrap(), stream.zeros::<u8>([2, 2]).unwrap());
    fail(&mut stream, requests.row(1).write());
    let inputs = [0, 1].map(|row| requests.row(row).read());
    let run = stream.run(|run| {
        run.canceller().cancel();
        run.task((inputs, seen.row(0).write())).always().spawn_with(|(_, seen), context| {
            seen.copy_from_slice(&[0, 1].map(|arg| context.is_spoiled(arg).into()));
            assert!(!context.should_stop());
        })?;
        let mut group = run.group();
        group.member(0, (inputs, seen.row(1).write()), |(_, seen), member| {
            seen.copy_from_slice(&[0, 1].map(|arg| member.is_spoiled(arg).into()));
            Ok(member.barrier()?)
        });
        group.member(1, (), |(), member| Ok(member.barrier()?)).always().spawn()
    });
    wait(&run.unwrap()).unwrap();
    assert_eq!(stream.read(&seen).unwrap(), [0, 1, 0, 1]);
}

#[test]
fn blocks_that_have_begun_are_cancelled_behind_a_busy_worker() {
    let (_runtime, mut stream) = start(workers(1));
    let gate = Gate::default();
    let passer = gate.clone();
    let blocks = stream
        .run_as(Priority::Bulk, |run| {
            run.task(()).spawn_blocks(1 << 40, move |(), _| passer.pass())
        })
        .unwrap();
    gate.expect(1);
    let busy = Held::single(&mut stream, "busy", 0, ());
    gate.open();
    let _busy = busy.started();
    blocks.cancel();
    assert!(matches!(failure(&blocks).cause.reason(), Reason::Cancelled));
}

#[test]
fn a_cancelled_task_is_found_in_a_queue_that_has_overflowed() {
    let (runtime, mut stream) = start(workers(1).window(8));
    let _busy = Held::single(&mut stream, "busy", 0, ()).started();
    let mut streams: Vec<_> = (0..40).map(|_| runtime.stream().unwrap()).collect();
    let runs: Vec<_> = streams
        .iter_mut()
        .map(|it| it.run(|run| (0..8).try_for_each(|_| run.task(()).on(0).spawn(|()| {}))).unwrap())
        .collect();
    for run in runs.iter().rev().step_by(7) {
        run.cancel();
        assert!(matches!(failure(run).cause.reason(), Reason::Cancelled));
    }
}
