//! Views conflict exactly when they share an element.

use std::collections::BTreeSet;
use std::ops::Range;

use doorbell::{Status, Tensor};

use crate::support::*;

#[test]
fn column_blocks_interleave_in_memory_yet_run_side_by_side() {
    let (_runtime, mut stream) = start(workers(2));
    let m = stream.zeros::<u8>([8, 8]).unwrap();
    let left = Held::single(&mut stream, "left", 0, m.columns(..4).write()).started();
    Held::single(&mut stream, "right", 1, m.columns(4..).write()).finish();
    left.finish();
}

#[test]
fn views_under_different_shapes_conflict_where_their_spans_meet() {
    let (runtime, mut stream) = start(workers(2));
    let cache = stream.zeros::<u8>([8, 16]).unwrap();
    let flat = cache.reshape([128]).unwrap();
    let reader = Held::single(&mut stream, "reader", 0, cache.rows(2..4).read()).started();
    Held::single(&mut stream, "beside", 1, flat.rows(64..70).write()).finish();
    let writer = Held::single(&mut stream, "writer", 1, flat.row(63).write());
    writer.assert_waits_for(&runtime, &["reader"]);
    reader.finish();
    writer.finish();
}

#[test]
fn kernels_get_exactly_their_boxes() {
    let (_runtime, mut stream) = start(workers(1));
    let m = stream.tensor([2, 3, 4], (0..24).collect::<Vec<i32>>()).unwrap();
    let args =
        (m.at([0, 1]).read(), m.slice([1..2, 1..3, 2..4]).read_write(), m.rows(1..1).write());
    let run = stream.run(|run| {
        run.task(args).spawn(|(row, mut tile, empty)| {
            assert_eq!((row, &*empty), (&[4, 5, 6, 7][..], &[][..]));
            assert_eq!(tile.as_tile().rows().collect::<Vec<_>>(), [[18, 19], [22, 23]]);
            assert_eq!((tile.as_tile().as_slice(), tile.as_tile().get(&[0, 0, 2])), (None, None));
            tile[[0, 1, 0]] = -1;
        })?;
        let rows: Vec<_> = (0..3).map(|row| m.at([1, row]).read()).collect();
        run.task((rows, m.at([0, 0]).write()))
            .spawn(|(rows, out)| out[0] = rows.map(|it| it[2]).sum())
    });
    wait(&run.unwrap()).unwrap();
    assert_eq!(stream.read(m.at([0, 0, 0])).unwrap(), [14 + 18 - 1]);
}

const SHAPE: [usize; 3] = [6, 4, 6];

/// Tiles of a few tilings, whole views and arbitrary boxes, in a mix that changes with the seed.
fn random_box(random: &mut fastrand::Rng, tile: [usize; 3], irregular: u8) -> [Range<usize>; 3] {
    match random.u8(..16) {
        0 if irregular > 0 => SHAPE.map(|len| 0..len),
        roll if roll < irregular => SHAPE.map(|len| {
            let start = random.usize(..len);
            start..random.usize(start + 1..=len.min(start + 3))
        }),
        _ => std::array::from_fn(|axis| {
            let start = random.usize(..SHAPE[axis] / tile[axis]) * tile[axis];
            start..start + tile[axis]
        }),
    }
}

/// With the only worker held, a snapshot shows the whole inferred graph.
#[test]
fn every_conflict_is_ordered_and_every_edge_is_a_conflict() {
    let (runtime, mut stream) = start(workers(1));
    let m: Tensor<u8> = stream.zeros(SHAPE).unwrap();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let busy = Held::single(&mut stream, "busy", 0, ()).started();
        let (mut tile, irregular) = ([1; 3], random.u8(..12));
        let mut tasks = Vec::new();
        let run = stream.run(|run| {
            (0..60).try_for_each(|number| {
                if number % 25 == 0 {
                    tile = [[1, 4, 6], [6, 4, 2], [3, 2, 3], [1, 1, 1]][random.usize(..4)];
                }
                let (ranges, writes) = (random_box(&mut random, tile, irregular), random.bool());
                let view = m.slice(&ranges);
                tasks.push((ranges, writes));
                run.task(if writes { view.write().erase() } else { view.read().erase() })
                    .spawn(|_| {})
            })
        });
        let conflict = |a: usize, b: usize| {
            let mut axes = tasks[a].0.iter().zip(&tasks[b].0);
            (tasks[a].1 || tasks[b].1) && axes.all(|(a, b)| a.start < b.end && b.start < a.end)
        };
        let graph = &runtime.snapshot().tasks[1..];
        let mut ancestors: Vec<BTreeSet<usize>> = Vec::new();
        for (task, seen) in graph.iter().enumerate() {
            let edges =
                if let Status::Waiting(awaited) = &seen.status { &awaited[..] } else { &[] };
            let mut mine = BTreeSet::new();
            for earlier in edges.iter().map(|it| (it.number - graph[0].name.number) as usize) {
                assert!(conflict(earlier, task), "seed {seed}: a false edge {earlier} -> {task}");
                mine.extend(ancestors[earlier].iter().chain([&earlier]));
            }
            let missed =
                (0..task).find(|&earlier| conflict(earlier, task) && !mine.contains(&earlier));
            assert_eq!(missed, None, "seed {seed}: task {task} misses an edge");
            ancestors.push(mine);
        }
        assert_eq!(ancestors.len(), 60);
        busy.finish();
        wait(&run.unwrap()).unwrap();
    }
}

#[test]
fn a_slow_task_keeps_its_place_while_far_more_views_than_are_cached_come_and_go() {
    let (runtime, mut stream) = start(workers(2));
    let pages = stream.zeros::<u32>([50_000, 2]).unwrap();
    let slow = Held::single(&mut stream, "slow", 0, pages.row(0).read()).started();
    let run = stream.run(|run| {
        (2..50_000).try_for_each(|page| {
            let args = (pages.row(page - 1).read(), pages.row(page).write());
            run.task(args).on(1).spawn(|(last, this)| this.fill(last[0] + 1))
        })
    });
    wait(&run.unwrap()).unwrap();
    assert_eq!(stream.read(pages.row(49_999)).unwrap(), [49_998; 2]);
    Held::single(&mut stream, "writer", 1, pages.row(0).write())
        .assert_waits_for(&runtime, &["slow"]);
    slow.finish();
}
