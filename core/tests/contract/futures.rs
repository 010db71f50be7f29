//! Every wait has a form that is a future, which is woken and can be dropped.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use doorbell::{Error, Room};

use crate::support::*;

struct Bell(Gate);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.pass();
    }
}

/// Checks that `future` is pending until `unblock`, and then polls it only when it has been woken.
fn resolves_after<F: Future + Send>(future: F, unblock: impl FnOnce()) -> F::Output {
    let (mut future, wakes) = (pin!(future), Gate::opened());
    let waker = Waker::from(Arc::new(Bell(wakes.clone())));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    unblock();
    for count in 1.. {
        wakes.expect(count);
        if let Poll::Ready(output) = poll() {
            return output;
        }
    }
    unreachable!()
}

#[test]
fn a_run_is_a_future_that_can_outlive_its_stream() {
    let (_runtime, mut stream) = start(workers(1));
    let held = Held::single(&mut stream, "held", 0, ());
    drop(stream);
    let future: Box<dyn Future<Output = _> + Send + Unpin + 'static> =
        Box::new(held.run.clone().cancel_on_drop());
    resolves_after(future, || held.gate.open()).unwrap();
}

#[test]
fn host_access_waits_without_a_thread() {
    let (_runtime, mut stream) = start(workers(1));
    let x = stream.zeros::<u8>([2]).unwrap();
    let reader = Held::single(&mut stream, "reader", 0, x.read());
    resolves_after(stream.write_async(&x), || reader.gate.open()).unwrap().fill(3);
    let writer = Held::single(&mut stream, "writer", 0, x.read_write());
    assert_eq!(resolves_after(stream.read_async(&x), || writer.gate.open()).unwrap(), [3, 3]);
    let reader = Held::single(&mut stream, "reader", 0, x.read());
    resolves_after(stream.idle_async(&x), || reader.gate.open()).unwrap();
    stream.set_nonblocking(true);
    stream.freeze(x).unwrap();
}

#[test]
fn a_reservation_waits_for_all_its_slots_and_bytes_and_then_nothing_does() {
    let (runtime, mut stream) = start(workers(2).window(4).heap_bytes(1024));
    let (big, other) = (stream.zeros::<u8>([1024]).unwrap(), runtime.stream().unwrap());
    let held = [(0, big.row(0)), (1, big.row(1))]
        .map(|(on, it)| Held::single(&mut stream, "held", on, it.write()).started());
    drop(big);
    let room = Room { slots: 4, bytes: 512 };
    let reservation =
        resolves_after(stream.reserve_async(room), || held.iter().for_each(Held::finish));
    let run = reservation.unwrap().run(|run| {
        assert_err!(other.zeros::<u8>([513]), Error::OutOfMemory { .. });
        let _rest = other.zeros::<u8>([512])?;
        (0..4).try_for_each(|_| {
            run.zeros::<u8>([100])
                .and_then(|it| run.task(it.read()).spawn(|it| assert_eq!(it, [0; 100])))
        })
    });
    wait(&run.unwrap()).unwrap();
    other.zeros::<u8>([1024]).unwrap();
}

#[test]
fn a_reservation_that_is_refused_dropped_or_abandoned_takes_nothing() {
    let (_runtime, mut stream) = start(workers(1).window(2).heap_bytes(1024));
    assert_err!(
        stream.reserve(Room { slots: 3, bytes: 0 }),
        Error::TooManySlots { requested: 3, window: 2 }
    );
    assert_err!(stream.reserve(Room { slots: 1, bytes: 1025 }), Error::OutOfMemory { .. });
    let held = Held::single(&mut stream, "held", 0, ()).started();
    let all = Room { slots: 2, bytes: 1024 };
    assert!(
        pin!(stream.reserve_async(all)).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    );
    let overdrawn = stream
        .reserve(Room { slots: 1, bytes: 1024 })
        .unwrap()
        .run(|run| (0..2).try_for_each(|_| run.task(()).spawn(|()| {})));
    assert_err!(overdrawn, Error::WouldBlock);
    held.finish();
    drop(stream.reserve(all).unwrap());
    stream.zeros::<u8>([1024]).unwrap();
}

#[test]
fn an_allocation_waits_for_another_streams_task_without_a_thread_and_shutdown_ends_a_wait() {
    let (runtime, mut stream) = start(workers(1).heap_bytes(1024).window(1));
    let mut other = runtime.stream().unwrap();
    let big = other.zeros::<u8>([1024]).unwrap();
    let user = Held::single(&mut other, "user", 0, big.read());
    drop(big);
    resolves_after(stream.zeros_async::<u8>([1024]), || user.gate.open()).unwrap();

    let _held = Held::single(&mut stream, "held", 0, ()).started();
    let shut_down = || drop(runtime.shutdown(std::time::Instant::now()));
    assert_err!(
        resolves_after(stream.reserve_async(Room { slots: 1, bytes: 0 }), shut_down),
        Error::ShutDown
    );
}
