//! A mistake is a typed error, and leaves no trace.

use doorbell::{Error, Runtime};

use crate::support::*;

#[test]
fn a_view_that_is_no_box_of_its_tensor() {
    let (_runtime, mut stream) = start(workers(1));
    let m = stream.zeros::<u8>([4, 8]).unwrap();
    assert_err!(
        touch(&mut stream, m.row(4).read()),
        Error::OutOfBounds { arg: 0, axis: 0, from: 4, to: 5, len: 4 }
    );
    assert_err!(
        touch(&mut stream, ((), m.read(), m.columns(2..9).read())),
        Error::OutOfBounds { arg: 1, axis: 1, .. }
    );
    assert_err!(touch(&mut stream, m.row(usize::MAX).write()), Error::OutOfBounds { .. });
    assert_err!(
        touch(&mut stream, m.at([0, 0, 0]).read()),
        Error::WrongRank { given: 3, rank: 2, .. }
    );
    assert_err!(stream.read(m.rows(..=4)), Error::OutOfBounds { to: 5, .. });
    assert_err!(m.reshape([5, 8]), Error::ShapeMismatch { elements: 32, .. });
    assert_err!(stream.zeros::<u64>([usize::MAX / 4]), Error::ShapeTooLarge { .. });
}

#[test]
fn an_argument_that_overlaps_a_written_one_however_familiar_both_are() {
    let (_runtime, mut stream) = start(workers(2));
    let m = stream.zeros::<u8>([32, 8]).unwrap();
    for _ in 0..3 {
        touch(&mut stream, m.row(0).write()).unwrap();
        touch(&mut stream, (m.row(0).read(), m.row(0).read())).unwrap();
        assert_err!(
            touch(&mut stream, (m.row(0).read(), m.row(0).write())),
            Error::Aliased { written: 1, other: 0 }
        );
        assert_err!(
            touch(&mut stream, (m.row(0).write(), m.row(0).read())),
            Error::Aliased { written: 0, other: 1 }
        );
        assert_err!(touch(&mut stream, [m.row(0).write(); 2]), Error::Aliased { .. });
    }
    assert_err!(
        touch(&mut stream, (m.row(1).write(), m.columns(..1).read())),
        Error::Aliased { .. }
    );
    touch(&mut stream, (m.columns(..4).write(), m.columns(4..).read())).unwrap();
    let rows = |last| (0..31).chain([last]).map(|row| m.row(row).write()).collect::<Vec<_>>();
    assert_err!(touch(&mut stream, rows(17)), Error::Aliased { written: 17, other: 31 });
    touch(&mut stream, rows(31)).unwrap();
    let group = stream.run(|run| {
        run.group().member(0, m.shared(), |_, _| {}).member(1, m.row(3).read(), |_, _| {}).spawn()
    });
    assert_err!(group, Error::Aliased { written: 0, other: 1 });
}

#[test]
fn a_malformed_group_or_an_unknown_worker() {
    let (_runtime, mut stream) = start(workers(2));
    let x = stream.zeros::<u8>([1]).unwrap();
    let mut group_on = |workers: &[usize]| {
        stream.run(|run| {
            let mut group = run.group();
            workers.iter().for_each(|&worker| _ = group.member(worker, (), |(), _| {}));
            group.spawn()
        })
    };
    assert_err!(group_on(&[]), Error::EmptyGroup);
    assert_err!(group_on(&[0, 1, 0]), Error::RepeatedWorker { worker: 0 });
    assert_err!(group_on(&[0, 256]), Error::UnknownWorker { worker: 256, workers: 2 });
    assert_err!(stream.run(|run| run.task(()).on(2).spawn(|()| {})), Error::UnknownWorker { .. });
    assert_err!(touch(&mut stream, x.shared().erase()), Error::SharedOutsideGroup { arg: 0 });
}

#[test]
fn a_tensor_of_another_stream_or_runtime() {
    let (runtime, mut first) = start(workers(1));
    let x = first.zeros::<u8>([1]).unwrap();
    wait(&touch(&mut first, x.write()).unwrap()).unwrap();
    let mut second = runtime.stream().unwrap();
    assert_err!(touch(&mut second, x.read()), Error::ForeignTensor { arg: 0 });
    drop(first);
    let mut heir = runtime.stream().unwrap();
    assert_err!(touch(&mut heir, x.write()), Error::ForeignTensor { .. });
    assert_err!(heir.read(&x), Error::ForeignTensor { .. });
    let frozen = workers(1).build().unwrap().frozen([1], vec![0u8]).unwrap();
    assert_err!(touch(&mut heir, frozen.read()), Error::ForeignTensor { .. });
}

#[test]
fn a_refusal_is_immediate_on_a_full_window_and_leaves_no_edge() {
    let (runtime, mut stream) = start(workers(1).window(1));
    let x = stream.zeros::<u8>([1]).unwrap();
    let busy = Held::single(&mut stream, "busy", 0, ()).started();
    let run = stream.run(|run| {
        assert_err!(run.task((x.write(), x.row(1).read())).join(), Error::OutOfBounds { .. });
        run.set_nonblocking(true);
        assert_err!(run.task(x.write()).join(), Error::WouldBlock);
        Ok(())
    });
    assert!(run.unwrap().try_wait().unwrap().is_ok());
    assert_eq!(stream.read(&x).unwrap(), [0]);
    assert_eq!(runtime.snapshot().tasks.len(), 1);
    busy.finish();
}

#[test]
fn a_call_that_can_block_from_inside_a_kernel() {
    let (runtime, mut stream) = start(workers(1));
    let mut inner = runtime.stream().unwrap();
    let (x, ended) = (inner.zeros::<u8>([1]).unwrap(), inner.run(|_| Ok(())).unwrap());
    let kernel = move |()| {
        assert_err!(ended.wait(), Error::BlockingInKernel);
        assert_err!(inner.read(&x), Error::BlockingInKernel);
        assert_err!(inner.zeros::<u8>([1]), Error::BlockingInKernel);
        assert_err!(touch(&mut inner, ()), Error::BlockingInKernel);
        inner.set_nonblocking(true);
        touch(&mut inner, x.write()).unwrap();
    };
    wait(&stream.run(|run| run.task(()).spawn(kernel)).unwrap()).unwrap();
}

#[test]
fn a_setting_out_of_range() {
    assert_err!(workers(0).build(), Error::Setting { name: "cpu_workers", .. });
    assert_err!(workers(usize::MAX).build(), Error::Setting { name: "cpu_workers", .. });
    assert_err!(Runtime::builder().window(0).build(), Error::Setting { name: "window", .. });
    assert_err!(Runtime::builder().cores([]).build(), Error::Setting { name: "cores", .. });
    assert_err!(Runtime::builder().cores([1 << 20]).build(), Error::Setting { name: "cores", .. });
    assert_err!(Runtime::builder().heap_bytes(usize::MAX).build(), Error::System { .. });
}
