//! Launching a graph equals submitting its tasks again.

use std::sync::Arc;

use doorbell::{Error, Graph, Run, Scalar, Signature, Stream, ThreadDevice};

use crate::support::*;

fn launch(stream: &mut Stream, graph: &Graph, scalars: &[u64]) -> doorbell::Result<Run> {
    stream.run(|run| run.launch(graph).scalars(scalars).spawn())
}

#[test]
fn each_launch_binds_its_own_tensors_lists_and_scalars() {
    let device = ThreadDevice::new(1);
    let scale = device.registry().register(
        "scale",
        Signature::new().read_write::<u64>().scalars(2),
        |call| {
            let (factor, offset) = (call.scalars()[0], call.scalars()[1]);
            call.write::<u64>()?.iter_mut().for_each(|it| *it = *it * factor + offset);
            Ok(())
        },
    );
    let (runtime, mut stream) = start(workers(2).device(device).window(3).heap_bytes(1024));
    let (graph, (cache, out, table)) = stream
        .record(|graph| {
            let (cache, out) = (graph.parameter::<u64>([4, 1])?, graph.parameter::<u64>([2])?);
            let (table, sums) = (graph.list(), graph.temporary::<u64>([2])?);
            graph.task((cache.pages(table).read(), sums.read_write())).spawn_blocks(
                2,
                |(pages, sum), _, _| {
                    sum[0] += pages.iter().map(|page| page[0]).sum::<u64>();
                },
            )?;
            graph.task(sums.read_write()).call(&scale, &[Scalar::Bound(1), Scalar::Fixed(5)])?;
            graph.task(sums.read_write()).join()?;
            let mut group = graph.group();
            for rank in 0..2 {
                group.member(
                    rank,
                    (sums.row(rank).read(), out.row(rank).write()),
                    |(sum, out), scalars, member| {
                        out[0] = sum[0] + scalars[0] * member.rank() as u64;
                        Ok(member.barrier()?)
                    },
                );
            }
            group.spawn()?;
            Ok((cache, out, table))
        })
        .unwrap();

    let frozen = runtime.frozen([4, 1], vec![1000u64, 2000, 3000, 4000]).unwrap();
    let own = stream.tensor([4, 1], vec![1u64, 2, 3, 4]).unwrap();
    let outs: Vec<_> = (0..40).map(|_| stream.tensor([2], vec![0u64; 2]).unwrap()).collect();
    let lists = [&[0, 3][..], &[2], &[]];
    for (n, bound) in outs.iter().enumerate() {
        let scalars = [n as u64, 10];
        let run = stream.run(|run| {
            let launch =
                run.launch(&graph).bind(&out, bound).list(table, lists[n % 3]).scalars(&scalars);
            if n % 2 == 0 { launch.bind(&cache, &own) } else { launch.bind(&cache, &frozen) }
                .spawn()
        });
        run.unwrap();
    }
    for (n, bound) in outs.iter().enumerate() {
        let value = [5, 3, 0][n % 3] * [1, 1000][n % 2] * 10 + 5;
        assert_eq!(stream.read(bound).unwrap(), [value, value + n as u64]);
    }
}

#[test]
fn a_launch_waits_for_exactly_the_work_around_it_that_it_conflicts_with() {
    let (runtime, mut stream) = start(workers(2));
    let [x, y] = [(); 2].map(|()| stream.zeros::<u32>([1]).unwrap());
    let (graph, ()) = stream
        .record(|graph| {
            [(&x, "x"), (&y, "y")].repeat(5).into_iter().try_for_each(|(it, name)| {
                graph.task(it.read_write()).name(name).on(1).spawn(|it, _| it[0] += 1)
            })
        })
        .unwrap();
    let before = Held::single(&mut stream, "before", 0, x.read()).started();
    let run = launch(&mut stream, &graph, &[]).unwrap();
    let after = Held::single(&mut stream, "after", 1, x.read());
    assert_eq!(stream.read(&y).unwrap(), [5]);
    after.assert_waits_for(&runtime, &["x"]);
    before.finish();
    after.finish();
    wait(&run).unwrap();
    assert_eq!(stream.read(&x).unwrap(), [5]);
}

#[test]
fn failure_and_cancellation_take_their_usual_course_and_the_next_launch_is_clean() {
    let (_runtime, mut stream) = start(workers(1));
    let [x, y] = [(); 2].map(|()| stream.zeros::<u64>([1]).unwrap());
    let (graph, ()) = stream
        .record(|graph| {
            graph.scalars(1);
            graph.task(x.write()).spawn(|x, scalars| x[0] = scalars[0])?;
            graph.task(x.read_write()).name("divide").spawn(|x, _| x[0] = 12 / x[0])?;
            graph.task(x.read_write()).spawn(|x, _| x[0] += 1)?;
            graph.task(y.read_write()).always().spawn(|y, _| y[0] += 1)
        })
        .unwrap();
    assert_eq!(failure(&launch(&mut stream, &graph, &[0]).unwrap()).task.name, "divide");
    assert_err!(stream.read(&x), Error::Spoiled(_));
    let busy = Held::single(&mut stream, "busy", 0, ()).started();
    let cancelled = launch(&mut stream, &graph, &[1]).unwrap();
    cancelled.cancel();
    launch(&mut stream, &graph, &[4]).unwrap();
    drop((graph, busy));
    assert!(failure(&cancelled).skipped);
    assert_eq!((stream.read(&x).unwrap(), stream.read(&y).unwrap()), (&[4][..], &[3][..]));
}

#[test]
fn a_binding_that_does_not_fit_is_refused_and_submits_nothing() {
    let (runtime, mut stream) = start(workers(1).window(2));
    let ran = Gate::opened();
    let inner = ran.clone();
    let (graph, (a, b, list)) = stream
        .record(|graph| {
            let (a, b, list) =
                (graph.parameter::<u8>([4])?, graph.parameter::<u8>([4])?, graph.list());
            graph.scalars(1);
            graph.task(()).spawn(move |(), _| inner.pass())?;
            graph.task((a.read(), b.pages(list).write())).join()?;
            assert_err!(graph.task((a.read(), a.write())).join(), Error::Aliased { .. });
            Ok((a, b, list))
        })
        .unwrap();
    let [x, y] = [(); 2].map(|()| stream.zeros::<u8>([4]).unwrap());
    let (short, frozen) =
        (stream.zeros::<u8>([3]).unwrap(), runtime.frozen([4], vec![0u8; 4]).unwrap());
    let foreign = runtime.stream().unwrap().zeros::<u8>([4]).unwrap();
    let run = stream.run(|run| {
        macro_rules! refuses {
            ($($call:ident($($arg:expr),*)).*, $text:literal) => {
                let error = run.launch(&graph).bind(&a, &x).bind(&b, &y).list(list, &[0]).scalars(&[0])$(.$call($($arg),*))*.spawn().unwrap_err();
                assert!(error.to_string().contains($text), "{error}");
            };
        }
        refuses!(bind(&b, &short), "Tensor<u8>[3] is bound to Tensor<u8>[4]");
        refuses!(bind(&b, &x), "are the same, and one is written");
        refuses!(bind(&b, &frozen), "is frozen");
        refuses!(bind(&a, &foreign), "another stream's");
        refuses!(bind(&x, &y), "not one of its parameters");
        refuses!(list(list, &[4]), "asks for 4..5");
        refuses!(list(list, &[1, 1]), "twice");
        refuses!(scalars(&[]), "takes 1 scalars");
        assert_err!(run.launch(&graph).spawn(), Error::Binding { .. });
        assert_err!(run.task(a.read()).join(), Error::ForeignTensor { .. });
        assert_err!(run.task(x.pages(list).read()).join(), Error::UnboundList { .. });
        Ok(())
    });
    wait(&run.unwrap()).unwrap();

    let _busy = Held::single(&mut stream, "busy", 0, ()).started();
    stream.set_nonblocking(true);
    assert_err!(
        stream.run(|run| run
            .launch(&graph)
            .bind(&a, &x)
            .bind(&b, &y)
            .list(list, &[])
            .scalars(&[0])
            .spawn()),
        Error::WouldBlock
    );
    assert_eq!((runtime.snapshot().tasks.len(), ran.arrivals()), (1, 0));
}

#[test]
fn recording_drops_implied_edges() {
    let (_runtime, stream) = start(workers(1));
    let cells = stream.zeros::<u8>([20]).unwrap();
    // Each task reads all that came before, so only the edge from the last is needed.
    let task =
        |n| ((0..n).map(|it| cells.row(it).read()).collect::<Vec<_>>(), cells.row(n).write());
    let (graph, ()) = stream
        .record(|graph| (0..20).try_for_each(|n| graph.task(task(n)).spawn(|_, _| {})))
        .unwrap();
    assert_eq!(format!("{graph:?}"), "Graph { tasks: 20, edges: 19, .. }");
}

#[test]
fn a_dropped_graph_lets_go_of_its_kernels_and_tensors_when_its_last_launch_ends() {
    let (_runtime, mut stream) = start(workers(1).heap_bytes(64));
    let (x, captured) = (stream.zeros::<u8>([64]).unwrap(), std::sync::Arc::new(()));
    let inner = std::sync::Arc::clone(&captured);
    let (graph, ()) =
        stream.record(|graph| graph.task(x.write()).spawn(move |_, _| _ = inner.clone())).unwrap();
    launch(&mut stream, &graph, &[]).unwrap();
    drop((graph, x));
    stream.zeros::<u8>([64]).unwrap();
    eventually(|| std::sync::Arc::strong_count(&captured) == 1);
}

#[test]
fn a_dropped_graphs_members_are_not_kept_for_a_later_launch_to_drop() {
    let (_runtime, mut stream) = start(workers(1));
    let captured = Arc::new(());
    let witness = Arc::downgrade(&captured);
    let member = move |(), _: &[u64], _: &mut doorbell::Member<'_>| drop(Arc::clone(&captured));
    let (graph, ()) =
        stream.record(|recorder| recorder.group().member(0, (), member).spawn()).unwrap();
    wait(&launch(&mut stream, &graph, &[]).unwrap()).unwrap();
    drop(graph);
    eventually(|| witness.strong_count() == 0);
}

#[test]
fn a_long_run_lets_go_of_its_old_launches() {
    let (_runtime, mut stream) = start(workers(1).window(8));
    let captured = Arc::new(());
    let witness = Arc::downgrade(&captured);
    let kernel = move |(), _: &[u64]| drop(Arc::clone(&captured));
    let (first, ()) = stream.record(|recorder| recorder.task(()).spawn(kernel)).unwrap();
    let (rest, ()) = stream.record(|recorder| recorder.task(()).spawn(|(), _| {})).unwrap();
    let run = stream.run(|run| {
        run.launch(&first).spawn()?;
        drop(first);
        eventually(|| {
            (0..100).for_each(|_| run.launch(&rest).spawn().unwrap());
            witness.strong_count() == 0
        });
        Ok(())
    });
    wait(&run.unwrap()).unwrap();
}
