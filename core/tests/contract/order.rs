//! A stream's results equal those of running its tasks one by one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use doorbell::{Error, bf16, f16};

use crate::support::*;

#[test]
fn a_reader_waits_for_the_writer_of_an_earlier_run() {
    let (runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([4]).unwrap();
    let writer = Held::single(&mut stream, "writer", 0, x.write()).started();
    let reader = Held::single(&mut stream, "reader", 1, x.read());
    probe(&mut stream, 1);
    reader.assert_waits_for(&runtime, &["writer"]);
    writer.finish();
    reader.finish();
}

#[test]
fn a_writer_waits_for_the_writer_before_it() {
    let (runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([4]).unwrap();
    let first = Held::single(&mut stream, "first", 0, x.write()).started();
    let second = Held::single(&mut stream, "second", 1, x.write());
    probe(&mut stream, 1);
    second.assert_waits_for(&runtime, &["first"]);
    first.finish();
    second.finish();
}

#[test]
fn readers_run_side_by_side_and_the_next_writer_waits_for_each() {
    for last in 0..2 {
        let (runtime, mut stream) = start(workers(3));
        let x = stream.zeros::<u8>([4]).unwrap();
        let readers = [0, 1].map(|it| Held::single(&mut stream, "reader", it, x.read()).started());
        let writer = Held::single(&mut stream, "writer", 2, x.read_write());
        readers[1 - last].finish();
        probe(&mut stream, 2);
        writer.assert_waits_for(&runtime, &["reader"]);
        readers[last].finish();
        writer.finish();
    }
}

#[test]
fn a_task_starts_while_its_run_is_still_being_built() {
    let (_runtime, mut stream) = start(workers(1));
    let gate = Gate::opened();
    let run = stream.run(|run| {
        (1..=3).try_for_each(|count| {
            let inner = gate.clone();
            run.task(()).spawn(move |()| inner.pass())?;
            gate.expect(count);
            Ok(())
        })
    });
    wait(&run.unwrap()).unwrap();
}

#[test]
fn an_unguarded_read_waits_for_the_writer_but_only_after_holds_back_the_next() {
    let (runtime, mut stream) = start(workers(3));
    let (x, has_read) = (stream.zeros::<u8>([4]).unwrap(), stream.event().unwrap());
    let first = Held::single(&mut stream, "first", 0, x.write()).started();
    // SAFETY: no kernel here touches its argument.
    let reader = Held::single(&mut stream, "reader", 1, unsafe { x.read_unguarded() });
    reader.assert_waits_for(&runtime, &["first"]);
    first.finish();
    let reader = reader.started();
    Held::single(&mut stream, "passes", 2, x.write()).finish();

    let gate = Gate::default();
    let inner = gate.clone();
    let run = stream.run(|run| {
        // SAFETY: the only later writer comes after it.
        run.task(unsafe { x.read_unguarded() })
            .on(0)
            .signal(&has_read)
            .spawn(move |_| inner.pass())?;
        run.task(x.write()).on(2).after(&has_read).spawn(|x| x.fill(1))
    });
    probe(&mut stream, 2);
    stream.set_nonblocking(true);
    assert_err!(stream.read(&x), Error::WouldBlock);
    gate.open();
    wait(&run.unwrap()).unwrap();
    assert_eq!(stream.read(&x).unwrap(), [1; 4]);
    reader.finish();
}

#[test]
fn an_untracked_access_waits_for_nothing_and_holds_nothing_back() {
    let (_runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([4]).unwrap();
    let writer = Held::single(&mut stream, "writer", 0, x.write()).started();
    // SAFETY: no kernel here touches its argument.
    let untracked = Held::single(&mut stream, "untracked", 1, unsafe { x.untracked() }).started();
    writer.finish();
    Held::single(&mut stream, "next", 0, x.write()).finish();
    untracked.finish();
}

#[test]
fn a_join_gathers_thousands_of_edges_and_needs_no_worker() {
    let (_runtime, mut stream) = start(workers(2).window(8));
    let events: Vec<_> = (0..5000).map(|_| stream.event().unwrap()).collect();
    let (all, ended) = (stream.event().unwrap(), Arc::new(AtomicUsize::new(0)));
    let run = stream.run(|run| {
        for event in &events {
            let ended = Arc::clone(&ended);
            run.task(())
                .signal(event)
                .spawn(move |()| _ = ended.fetch_add(1, Ordering::Relaxed))?;
        }
        events.iter().fold(run.task(()), |join, event| join.after(event)).signal(&all).join()?;
        run.task(()).after(&all).spawn(move |()| assert_eq!(ended.load(Ordering::Relaxed), 5000))
    });
    wait(&run.unwrap()).unwrap();

    let _busy = [0, 1].map(|worker| Held::single(&mut stream, "busy", worker, ()).started());
    wait(&stream.run(|run| run.task(()).after(&all).join()).unwrap()).unwrap();
}

#[test]
fn a_host_read_waits_for_writers_and_a_host_write_for_readers_too() {
    let (_runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([2, 4]).unwrap();
    let writer = Held::single(&mut stream, "writer", 0, x.row(0).write()).started();
    let reader = Held::single(&mut stream, "reader", 1, x.row(1).read()).started();
    stream.set_nonblocking(true);
    assert_err!(stream.read(&x), Error::WouldBlock);
    assert_err!(stream.write(x.row(1)), Error::WouldBlock);
    assert_eq!(stream.read(x.row(1)).unwrap(), [0; 4]);
    stream.set_nonblocking(false);
    thread::scope(|scope| {
        scope.spawn(|| [&writer, &reader].map(|held| held.gate.open()));
        stream.read_write(&x).unwrap().fill(1);
    });
    assert_eq!(stream.read(&x).unwrap(), [1; 8]);
}

#[test]
fn streams_submit_at_once_and_share_a_frozen_tensor() {
    let runtime = workers(3).window(16).build().unwrap();
    let step = runtime.frozen([1], vec![3u64]).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut stream = runtime.stream().unwrap();
                let sum = stream.zeros::<u64>([1]).unwrap();
                for _ in 0..5000 {
                    let args = (step.read(), sum.read_write());
                    stream
                        .run(|run| run.task(args).spawn(|(step, sum)| sum[0] += step[0]))
                        .unwrap();
                }
                assert_eq!(stream.read(&sum).unwrap(), [15_000]);
            });
        }
    });
}

#[test]
fn freezing_waits_for_the_writer_and_opens_the_tensor_to_other_streams() {
    let (runtime, mut stream) = start(workers(1));
    let x = stream.zeros::<f16>([2]).unwrap();
    stream.run(|run| run.task(x.write()).spawn(|x| x.fill(f16::ONE))).unwrap();
    let twin = x.clone();
    let refused = stream.freeze(x).unwrap_err();
    assert!(matches!(refused.error, Error::StillShared));
    drop(twin);
    let frozen = stream.freeze(refused.value).unwrap();

    let mut other = runtime.stream().unwrap();
    let y = other.zeros::<bf16>([1]).unwrap();
    let args = (frozen.row(1).read(), y.write());
    other.run(|run| run.task(args).spawn(|(x, y)| y[0] = bf16::from_f32(x[0].to_f32()))).unwrap();
    assert_eq!(other.read(&y).unwrap(), [bf16::ONE]);
    assert_eq!(other.read(&frozen).unwrap(), [f16::ONE; 2]);
}

#[test]
fn a_task_for_any_worker_is_not_stuck_behind_a_running_kernel() {
    let (_runtime, mut stream) = start(workers(3));
    let x = stream.zeros::<u8>([1]).unwrap();
    let writer = Held::single(&mut stream, "writer", 0, x.write()).started();
    let readers = Gate::default();
    let run = stream.run(|run| {
        [(); 3]
            .map(|()| readers.clone())
            .into_iter()
            .try_for_each(|gate| run.task(x.read()).spawn(move |_| gate.pass()))
    });
    // Once they are parked on the writer, its worker gets all three and the others must steal.
    (1..3).for_each(|worker| probe(&mut stream, worker));
    writer.finish();
    readers.expect(3);
    readers.open();
    wait(&run.unwrap()).unwrap();
}

#[test]
fn a_caller_that_helps_runs_what_the_busy_workers_cannot() {
    let (_runtime, mut stream) = start(workers(1));
    let _busy = Held::single(&mut stream, "busy", 0, ()).started();
    let caller = thread::current().id();
    let run =
        stream.run(|run| run.task(()).spawn(move |()| assert_eq!(thread::current().id(), caller)));
    stream.help(&run.unwrap()).unwrap();
}
