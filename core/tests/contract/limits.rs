//! Each stated limit can be reached, and is refused just beyond.

use doorbell::{Error, MAX_STREAMS, MAX_WORKERS, Runtime};

use crate::support::*;

#[test]
fn thirty_two_arguments_and_six_axes() {
    let (_runtime, mut stream) = start(workers(1));
    let x = stream.zeros::<u8>([33, 1, 1, 2, 1, 2]).unwrap();
    let rows = |count| (0..count).map(|row| x.row(row).write()).collect::<Vec<_>>();
    stream.run(|run| run.task(rows(32)).spawn(|rows| rows.for_each(|row| row.fill(1)))).unwrap();
    assert_eq!(stream.read(x.rows(..32)).unwrap(), [1; 128]);
    assert_err!(touch(&mut stream, rows(33)), Error::TooManyArguments { given: 33 });
    assert_err!(stream.zeros::<u8>([1; 7]), Error::TooManyAxes { given: 7 });
}

#[test]
fn a_group_on_all_of_256_workers() {
    assert_err!(workers(MAX_WORKERS + 1).build(), Error::Setting { .. });
    let (_runtime, mut stream) = start(workers(MAX_WORKERS));
    let ranks = stream.zeros::<u8>([MAX_WORKERS]).unwrap();
    let run = stream.run(|run| {
        let mut group = run.group();
        for worker in 0..MAX_WORKERS {
            group.member(worker, ranks.row(worker).write(), |rank, member| {
                rank[0] = member.rank() as u8;
                Ok(member.barrier()?)
            });
        }
        group.spawn()
    });
    wait(&run.unwrap()).unwrap();
    assert!(stream.read(&ranks).unwrap().iter().copied().eq(0..=u8::MAX));
}

#[test]
fn more_tasks_than_a_ring_holds_from_4096_streams() {
    let (runtime, mut first) = start(workers(1));
    let busy = Held::single(&mut first, "busy", 0, ()).started();
    let mut streams: Vec<_> = (1..MAX_STREAMS).map(|_| runtime.stream().unwrap()).collect();
    assert_err!(runtime.stream(), Error::TooManyStreams { limit: 4096 });
    let both = |run: &mut doorbell::RunBuilder| {
        run.task(()).on(0).spawn(|()| {})?;
        (0..2).try_for_each(|_| run.task(()).spawn(|()| {}))
    };
    let runs: Vec<_> = streams.iter_mut().map(|stream| stream.run(both).unwrap()).collect();
    busy.finish();
    runs.iter().for_each(|run| wait(run).unwrap());
    streams.pop();
    assert_eq!(runtime.stream().unwrap().id(), MAX_STREAMS);
}

#[test]
fn the_default_window_holds_1024_tasks() {
    let (runtime, mut stream) = start(Runtime::builder());
    let _busy = Held::single(&mut stream, "busy", runtime.cpu_workers().start, ()).started();
    stream.set_nonblocking(true);
    let mut submit = || stream.run(|run| run.task(()).on(0).spawn(|()| {}));
    (1..1024).for_each(|_| drop(submit().unwrap()));
    assert_err!(submit(), Error::WouldBlock);
}
