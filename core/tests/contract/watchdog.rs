//! The watchdog's clock cannot be gated, so these tests let it run for many times its setting.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use doorbell::{Builder, Report, Status};

use crate::support::*;

const SETTING: Duration = Duration::from_millis(30);
const QUIET: Duration = Duration::from_millis(400);

fn reporting(builder: Builder) -> (Builder, mpsc::Receiver<Report>) {
    let (sender, reports) = mpsc::channel();
    let callback = move |report: &Report| {
        sender.send(report.clone()).unwrap();
        panic!("the watchdog must survive its callback");
    };
    (builder.on_report(callback), reports)
}

#[test]
fn ranks_submitted_as_singles_around_a_group_get_exactly_one_report() {
    let (builder, reports) = reporting(workers(3).stall_after(SETTING));
    let (runtime, mut stream) = start(builder);
    let flags = Arc::new([const { AtomicBool::new(false) }; 2]);
    let rank = |stream: &mut doorbell::Stream, rank: usize| {
        let flags = Arc::clone(&flags);
        let meet = move |()| {
            flags[rank].store(true, Ordering::Relaxed);
            eventually(|| flags[1 - rank].load(Ordering::Relaxed));
        };
        stream
            .run(|run| run.task(()).name(["rank 0", "rank 1"][rank]).on(rank).spawn(meet))
            .unwrap()
    };
    rank(&mut stream, 0);
    eventually(|| flags[0].load(Ordering::Relaxed));
    let group = Held::group(&mut stream, "intruder", &[0, 1], ());
    let last = rank(&mut stream, 1);

    let report = reports.recv_timeout(PATIENCE).unwrap();
    let Report::Stall { group: name, busy, idle, withheld, elapsed, .. } = &report else {
        panic!("{report}")
    };
    assert_eq!((name.name, busy[0].0, busy[0].1.name), ("intruder", 0, "rank 0"));
    assert_eq!((&idle[..], withheld[0].name), (&[1][..], "rank 1"));
    assert!(*elapsed >= SETTING && report.to_string().contains("members of one group"));

    probe(&mut stream, 2);
    assert!(reports.recv_timeout(QUIET).is_err());
    assert_eq!((group.status(&runtime), group.gate.arrivals()), (Status::Reserving, 0));
    flags[1].store(true, Ordering::Relaxed);
    group.finish();
    wait(&last).unwrap();
}

#[test]
fn a_group_that_withholds_nothing_from_an_idle_worker_is_no_stall() {
    let (builder, reports) = reporting(workers(3).stall_after(SETTING));
    let (_runtime, mut stream) = start(builder);
    let x = stream.zeros::<u8>([1]).unwrap();
    let busy = [(0, x.read()), (1, x.read())]
        .map(|(it, x)| Held::single(&mut stream, "busy", it, x).started());
    let _group = Held::group(&mut stream, "group", &[0, 1], ());
    let _ready = Held::single(&mut stream, "ready", 0, ());
    let _not_ready = Held::single(&mut stream, "not ready", 1, x.write());
    assert!(reports.recv_timeout(QUIET).is_err());
    busy[1].finish();
    probe(&mut stream, 2);
    assert!(reports.recv_timeout(QUIET).is_err());
}

#[test]
fn a_long_task_is_reported_once_with_what_waits_behind_it() {
    let (builder, reports) = reporting(workers(2).long_task_after(QUIET));
    let (_runtime, mut stream) = start(builder);
    let x = stream.zeros::<u8>([1]).unwrap();
    for _ in 0..2 {
        let gate = Gate::default();
        let inner = gate.clone();
        let run = stream.run(|run| {
            run.task(x.write()).name("long").on(0).spawn(move |_| inner.pass())?;
            run.task(x.read()).name("reader").on(1).spawn(|_| {})?;
            run.task(()).name("queued").on(0).spawn(|()| {})
        });
        let report = reports.recv_timeout(PATIENCE).unwrap();
        let Report::LongTask { task, behind, .. } = &report else { panic!("{report}") };
        assert_eq!(task.name, "long");
        assert_eq!(behind.iter().map(|task| task.name).collect::<Vec<_>>(), ["reader", "queued"]);
        assert!(reports.recv_timeout(2 * QUIET).is_err());
        gate.open();
        wait(&run.unwrap()).unwrap();
    }
}

#[test]
fn a_snapshot_grows_no_faster_than_the_window() {
    let (runtime, mut stream) = start(workers(1).window(4096));
    let x = stream.zeros::<u8>([1]).unwrap();
    let _busy = Held::single(&mut stream, "busy", 0, x.write()).started();
    let round = [x.read().erase(), x.read().erase(), x.write().erase()];
    stream
        .run(|run| round.iter().cycle().take(4000).try_for_each(|&arg| run.task(arg).spawn(|_| {})))
        .unwrap();
    let edges = |task: &doorbell::TaskSnapshot| {
        if let Status::Waiting(awaited) = &task.status { awaited.len() } else { 0 }
    };
    assert!(runtime.snapshot().tasks.iter().map(edges).all(|edges| edges <= 65));
}
