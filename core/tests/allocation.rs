//! After warm-up, a single allocates nothing on any thread. This has a process to itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use doorbell::{Kernel, Result, RunBuilder, Runtime, Signature, Tensor, ThreadDevice};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static IS_HELD: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_SCHEDULER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(!IS_SCHEDULER.get()), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Fresh views, fan-in and fan-out, records that outgrow a slot, pinned tasks and device calls.
fn submit(run: &mut RunBuilder<'_>, m: &Tensor<u64>, kernel: &Kernel, n: usize) -> Result<()> {
    let row = |offset: usize| m.row((n + offset) % 64);
    run.task((row(1).read(), row(2).read(), row(0).write()))
        .spawn(move |(a, b, out)| out[0] = a[0] ^ b[0] ^ n as u64)?;
    run.task(std::array::from_fn::<_, 32, _>(|it| row(it).read())).on(n % 2).spawn(|_| {})?;
    run.task(m.columns(n % 4..n % 4 + 1).read()).join()?;
    run.task(row(5).read_write()).call(kernel, &[])
}

#[test]
fn no_allocation_per_task_after_warm_up() -> Result<()> {
    let device = ThreadDevice::new(1);
    let kernel =
        device.registry().register("nothing", Signature::new().read_write::<u64>(), |_| Ok(()));
    // The watchdog allocates by the clock, not by the task. Its first report marks its thread.
    let (sender, reported) = std::sync::mpsc::sync_channel(1);
    let builder = Runtime::builder().cpu_workers(2).device(device).window(512);
    let builder = builder.long_task_after(Duration::from_millis(100)).on_report(move |_| {
        IS_SCHEDULER.set(true);
        let _ = sender.try_send(());
    });
    let runtime = builder.build()?;
    let mut stream = runtime.stream()?;
    let m = stream.zeros([64, 4])?;

    // Warm-up is the worst case: a full window of runs behind a task that does not end.
    IS_HELD.store(true, Ordering::Relaxed);
    let hold = |_: &mut [u64]| {
        while IS_HELD.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
    };
    stream.run(|run| run.task(m.write()).spawn(hold))?;
    (0..127).try_for_each(|n| stream.run(|run| submit(run, &m, &kernel, n)).map(drop))?;
    reported.recv().unwrap();
    IS_HELD.store(false, Ordering::Relaxed);

    let mut round = || {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        (0..25_000).try_for_each(|n| stream.run(|run| submit(run, &m, &kernel, n)).map(drop))?;
        stream.write(&m)?;
        Ok(ALLOCATIONS.load(Ordering::Relaxed) - before)
    };
    // Pools grow to their high-water marks, which timing decides; after that they must stop.
    let counts = std::iter::repeat_with(&mut round).take(6).collect::<Result<Vec<_>>>()?;
    assert!(
        counts[0] < 1000 && counts[1..].contains(&0),
        "allocations per 100,000 tasks: {counts:?}"
    );
    Ok(())
}
