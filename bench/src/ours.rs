//! The workloads on Doorbell, with default settings apart from the workers' number and place.

use std::cell::Cell;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use doorbell::{RunBuilder, Runtime, Stream, Tensor};
use rustix::time::{ClockId, clock_gettime};

use crate::cores::CorePair;
use crate::graph::{Graph, Step, check, digest};
use crate::workload::{Contender, Job, Label, Readings, graph_readings, latency_readings};

pub const NAME: &str = "doorbell";

pub struct Doorbell(pub CorePair);

impl Contender for Doorbell {
    fn label(&self) -> Label {
        Label { runtime: NAME, setting: "default" }
    }

    fn sample(&self, job: &Job) -> Result<Readings> {
        let workers = if matches!(job, Job::Groups(_) | Job::BlockedGroup(_)) { 2 } else { 1 };
        let CorePair { submitter, worker } = self.0;
        let runtime = Runtime::builder().cores([submitter, worker]).cpu_workers(workers).build()?;
        self.0.as_submitter(|| {
            let stream = &mut runtime.stream()?;
            match *job {
                Job::Graph(ref graph) => time_graph(stream, graph),
                Job::RoundTrips(count) => time_round_trips(stream, count),
                Job::Groups(count) => time_groups(stream, count),
                Job::Idle(time) => idle(stream, time),
                Job::BlockedGroup(time) => blocked_group(stream, time),
            }
        })
    }
}

thread_local! {
    static RAN_HERE: Cell<usize> = const { Cell::new(0) };
}

fn time_graph(stream: &mut Stream, graph: &Graph) -> Result<Readings> {
    let cells = (0..graph.cells).map(|_| stream.zeros([1])).collect::<Result<Vec<_>, _>>()?;
    run_graph::<true>(stream, graph, &cells)?;
    let values = cells.iter().map(|cell| Ok(stream.read(cell)?[0])).collect::<Result<Vec<_>>>()?;
    ensure!(digest(values) == graph.serial_digest(), "the tasks ran out of order");

    RAN_HERE.set(0);
    let start = Instant::now();
    (0..graph.rounds()).try_for_each(|_| run_graph::<false>(stream, graph, &cells))?;
    let (elapsed, tasks) = (start.elapsed(), (graph.rounds() * graph.steps.len()) as f64);
    Ok(graph_readings(elapsed.as_nanos() as f64 / tasks, RAN_HERE.get() as f64 / tasks))
}

fn run_graph<const CHECKED: bool>(
    stream: &mut Stream,
    graph: &Graph,
    cells: &[Tensor<u64>],
) -> doorbell::Result<()> {
    let run = stream.run(|run| {
        graph.steps.iter().enumerate().try_for_each(|(number, step)| match *step.inputs() {
            [] => submit::<CHECKED, 0>(run, cells, number, step, []),
            [a] => submit::<CHECKED, 1>(run, cells, number, step, [a]),
            [a, b] => submit::<CHECKED, 2>(run, cells, number, step, [a, b]),
            [a, b, c, ..] => submit::<CHECKED, 3>(run, cells, number, step, [a, b, c]),
        })
    })?;
    run.wait()
}

fn submit<const CHECKED: bool, const N: usize>(
    run: &mut RunBuilder<'_>,
    cells: &[Tensor<u64>],
    number: usize,
    step: &Step,
    inputs: [u32; N],
) -> doorbell::Result<()> {
    let inputs = inputs.map(|cell| cells[cell as usize].read());
    let output = &cells[step.output as usize];
    let output = if step.updates { output.read_write() } else { output.write() };
    run.task((inputs, output)).spawn(move |(inputs, output)| {
        if CHECKED {
            output[0] = check(number, output[0], inputs.map(|input| input[0]));
        }
        RAN_HERE.set(RAN_HERE.get() + 1);
    })
}

fn time_round_trips(stream: &mut Stream, count: usize) -> Result<Readings> {
    let mut times = Vec::with_capacity(count);
    for _ in 0..count {
        let start = Instant::now();
        stream.run(|run| run.task(()).spawn(|()| {}))?.wait()?;
        times.push(start.elapsed().as_nanos() as u64);
    }
    latency_readings(times)
}

/// Each member passes a value to the other through the barrier, so the result checks the order.
fn time_groups(stream: &mut Stream, count: usize) -> Result<Readings> {
    let window = stream.zeros::<u64>([1])?;
    let start = Instant::now();
    let run = stream.run(|run| {
        (0..count as u64).try_for_each(|number| {
            let mut group = run.group();
            for worker in 0..2 {
                group.member(worker, window.shared(), move |window, member| {
                    let is_writer = member.rank() == 0;
                    let in_order = is_writer || window[0].get() == number;
                    member.barrier()?;
                    if is_writer {
                        window[0].set(number + 1);
                    }
                    if in_order { Ok(()) } else { Err("the groups ran out of order".into()) }
                });
            }
            group.spawn()
        })
    })?;
    run.wait()?;
    Ok(vec![("ns_per_group", start.elapsed().as_nanos() as f64 / count as f64)])
}

fn idle(stream: &mut Stream, time: Duration) -> Result<Readings> {
    stream.run(|run| run.task(()).spawn(|()| {}))?.wait()?;
    cpu_use(|| {
        thread::sleep(time);
        Ok(())
    })
}

fn blocked_group(stream: &mut Stream, time: Duration) -> Result<Readings> {
    let (started, has_started) = mpsc::channel();
    stream.run(|run| {
        run.task(()).on(0).spawn(move |()| {
            started.send(())?;
            thread::sleep(time);
            Ok(())
        })
    })?;
    has_started.recv()?;
    cpu_use(|| {
        stream
            .run(|run| run.group().member(0, (), |(), _| {}).member(1, (), |(), _| {}).spawn())?
            .wait()
    })
}

/// What the whole process uses of one core during `wait`.
fn cpu_use(wait: impl FnOnce() -> doorbell::Result<()>) -> Result<Readings> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let (before, start) = (used()?, Instant::now());
    wait()?;
    Ok(vec![("cpu_percent", 100.0 * (used()? - before).div_duration_f64(start.elapsed()))])
}
