//! Cases in the manner of a server, whose outcome depends on timing and so has no oracle.
//!
//! Clients cancel, set deadlines, and drop futures and tokens at random moments. What must hold
//! regardless: a request that was left alone is right, the prefix that all of them share stays
//! sound, and in the end no slot and no byte of the heap is missing.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use doorbell::{Error, Priority, Room, Run, RunBuilder, Runtime, Stream, Tensor, Token};
use fastrand::Rng;

const HEAP: usize = 1 << 14;
const ROUNDS: usize = 150;
const BATCH: usize = 4;
const PREFIX: [u32; 3] = [5, 0, 3];
/// Each request has five tasks and a temporary.
const REQUEST: Room = Room { slots: 5, bytes: 2048 };

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Runs one case, and returns how many tasks it submitted or what went wrong.
pub fn case(seed: u64, patience: Duration) -> Result<u64, String> {
    let random = &mut Rng::with_seed(seed);
    let window = random.usize(REQUEST.slots..40);
    let builder =
        Runtime::builder().cpu_workers(random.usize(2..5)).window(window).heap_bytes(HEAP);
    let runtime = Arc::new(builder.build().map_err(|error| error.to_string())?);
    let (finished, results) = mpsc::channel();
    let clients = random.usize(1..4);
    for _ in 0..clients {
        let (runtime, random, finished) = (Arc::clone(&runtime), random.fork(), finished.clone());
        thread::spawn(move || drop(finished.send(Client::serve(&runtime, random))));
    }
    let mut outcomes = Vec::new();
    for _ in 0..clients {
        let hang = |_| format!("a client hangs. The runtime's account:\n{}", runtime.snapshot());
        outcomes.push(
            results.recv_timeout(patience).map_err(hang)?.map_err(|error| error.to_string())?,
        );
    }
    outcomes.iter_mut().try_fold(0, |sum, (stream, tasks)| {
        stream.set_nonblocking(true);
        // A sweep or the watchdog may be looking at one of the slots.
        let deadline = Instant::now() + patience;
        let mut reserve = || stream.reserve(Room { slots: window, bytes: HEAP }).map(drop);
        let reserved = std::iter::repeat_with(&mut reserve)
            .find(|it| !matches!(it, Err(Error::WouldBlock)) || Instant::now() > deadline);
        reserved
            .transpose()
            .map(|_| sum + *tasks)
            .map_err(|error| format!("slots or bytes were lost: {error}"))
    })
}

struct Client {
    random: Rng,
    stream: Stream,
    /// Ends the deferred tasks, each with whether to complete it.
    tokens: mpsc::Sender<(Token, bool)>,
    cache: Tensor<u64>,
    inputs: Tensor<u64>,
    outputs: Tensor<u64>,
    tasks: u64,
}

impl Client {
    fn serve(runtime: &Runtime, random: Rng) -> Result<(Stream, u64), Failure> {
        let (stream, (tokens, deferred)) = (runtime.stream()?, mpsc::channel::<(Token, bool)>());
        thread::spawn(move || {
            deferred.into_iter().filter(|it| it.1).for_each(|(token, _)| token.complete())
        });
        let cache = stream.tensor([8, 1], (0..8).collect())?;
        let (inputs, outputs) =
            (stream.tensor([BATCH], vec![0; BATCH])?, stream.tensor([BATCH], vec![0; BATCH])?);
        let mut client = Self { random, stream, tokens, cache, inputs, outputs, tasks: 0 };
        (0..ROUNDS).try_for_each(|_| client.round(runtime))?;
        Ok((client.stream, client.tasks))
    }

    fn round(&mut self, runtime: &Runtime) -> Result<(), Failure> {
        let requests = (0..BATCH).map(|row| self.request(row)).collect::<Result<Vec<_>, _>>()?;
        let rows: [_; BATCH] = std::array::from_fn(|row| self.inputs.row(row).read());
        let args = (rows, self.cache.pages(&PREFIX).read(), self.outputs.write());
        let batch = self.stream.run(|run| {
            run.task(args).always().spawn_with(|(rows, prefix, outputs), context| {
                let prefix: u64 = prefix.iter().map(|page| page[0]).sum();
                (0..BATCH).for_each(|row| {
                    outputs[row] = if context.is_spoiled(row) { 0 } else { rows[row][0] + prefix }
                });
            })
        })?;
        if self.random.bool() {
            batch.cancel();
        }
        if self.random.u8(..8) == 0 {
            self.pass_the_cache_round(runtime)?;
        }
        block_on(batch)?;
        let outputs = block_on(self.stream.read_async(&self.outputs))?;
        for (&output, (run, value, is_left_alone)) in outputs.iter().zip(requests) {
            let (result, right) = (block_on(run), value + u64::from(PREFIX.iter().sum::<u32>()));
            if (is_left_alone && result.is_err())
                || (output != right && (output != 0 || result.is_ok()))
            {
                return Err(format!(
                    "a request gave {output} and not {right}, and ended with {result:?}"
                )
                .into());
            }
        }
        Ok(self
            .stream
            .read(&self.cache)?
            .iter()
            .copied()
            .eq(0..8)
            .then_some(())
            .ok_or("the prefix has changed")?)
    }

    /// Submits the work that puts a value in one row of the inputs. Returns its run, the value, and
    /// whether nothing was done to stop it.
    fn request(&mut self, row: usize) -> Result<(Run, u64, bool), Failure> {
        let Self { random, stream, tokens, cache, inputs, .. } = self;
        let (value, fate, pause) =
            (random.u64(1..1 << 32), random.u8(..10), Duration::from_micros(random.u64(..60)));
        if random.bool() {
            // Dropped, whether it has got its room or not.
            drop(pin!(stream.reserve_async(REQUEST)).poll(&mut Context::from_waker(Waker::noop())));
        }
        let build = |run: &mut RunBuilder<'_>| {
            if fate == 0 {
                run.set_deadline(Instant::now() + pause);
            }
            let (temporary, tokens) = (run.zeros::<u64>([REQUEST.bytes / 8])?, tokens.clone());
            run.task((temporary.write(), cache.pages(&PREFIX).read()))
                .spawn_blocks(4, move |(it, _), _| it.fill(value))?;
            run.task(temporary.read_write())
                .defer(move |token| drop(tokens.send((token.without_data(), fate != 1))))?;
            let mut group = run.group();
            (0..2).for_each(|worker| {
                _ = group.member(worker, temporary.read(), |_, member| Ok(member.barrier()?))
            });
            group.spawn()?;
            run.task(temporary.read()).spawn_with(|_, context| _ = context.should_stop())?;
            run.task((temporary.read(), inputs.row(row).write()))
                .spawn(|(it, input)| input[0] = it[it.len() - 1])
        };
        let priority = if random.bool() { Priority::Urgent } else { Priority::Bulk };
        // Other clients' live temporaries and reservations can fill the heap for a moment.
        let run = loop {
            match block_on(stream.reserve_async(REQUEST)) {
                Err(Error::OutOfMemory { .. }) => thread::yield_now(),
                reservation => break reservation?.run_as(priority, build)?,
            }
        };
        if fate == 2 || fate == 3 {
            let mut future = Box::pin(run.clone().cancel_on_drop());
            let start = Instant::now();
            while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
                && start.elapsed() < pause
            {}
        }
        self.tasks += REQUEST.slots as u64;
        Ok((run, value, fate > 3))
    }

    /// Hands the cache, with its pending readers, to a stream that adds to it and hands it back.
    fn pass_the_cache_round(&mut self, runtime: &Runtime) -> Result<(), Failure> {
        let cache = std::mem::replace(&mut self.cache, self.stream.tensor([0], Vec::new())?);
        let there = submit(&mut self.stream, |run| Ok(run.give(cache)?))?;
        let back = submit(&mut runtime.stream()?, |run| {
            let cache = run.take(there)?;
            for change in [1, u64::MAX] {
                run.task(cache.read_write())
                    .spawn(move |it| it.iter_mut().for_each(|it| *it = it.wrapping_add(change)))?;
            }
            Ok(run.give(cache)?)
        })?;
        self.cache = submit(&mut self.stream, |run| Ok(run.take(back)?))?;
        Ok(())
    }
}

/// Submits a run for the sake of what `build` returns.
fn submit<T>(
    stream: &mut Stream,
    build: impl FnOnce(&mut RunBuilder<'_>) -> doorbell::Result<T>,
) -> Result<T, Failure> {
    let mut built = None;
    stream.run(|run| build(run).map(|value| built = Some(value)))?;
    Ok(built.ok_or("the run was not built")?)
}

/// Polls only when woken, so that a lost wake-up shows as a hang.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
