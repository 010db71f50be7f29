//! An axum service on loopback that uses Doorbell as a serving stack would.
//!
//!     cargo run --release --example server -- 3000
//!     curl -d 'some prompt' localhost:3000/generate
//!
//! Each request is prefilled in bulk on a stream of its own, then handed to one decoding stream,
//! where every step is a launch of one graph. The model is a toy that adds bytes up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use doorbell::{
    Error, Graph, ListParameter, Milestone, Parcel, Priority, Room, Run, Runtime, Stream, Tensor,
};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

const PAGE: usize = 16;
const MAX_PROMPT: usize = 64 * PAGE;
const STEPS: usize = 8;
const END: u32 = 0;
const TIME_LIMIT: Duration = Duration::from_secs(2);

struct Server {
    runtime: Runtime,
    decoder: Mutex<Decoder>,
}

struct Decoder {
    stream: Stream,
    step: Graph,
    cache: Tensor<u32>,
    tokens: Tensor<u32>,
    table: ListParameter,
}

/// A request between the two streams.
struct Prefilled {
    cache: Parcel<u32>,
    is_logged: Milestone,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port: u16 = std::env::args().nth(1).as_deref().unwrap_or("3000").parse()?;
    let runtime = Runtime::new()?;
    let decoder = Mutex::new(Decoder::new(runtime.stream()?)?);
    let app =
        Router::new().route("/generate", post(generate)).layer(DefaultBodyLimit::max(MAX_PROMPT));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app.with_state(Arc::new(Server { runtime, decoder }))).await?)
}

/// If the client goes, axum drops this future, and that cancels whichever run it is waiting for.
async fn generate(
    State(server): State<Arc<Server>>,
    prompt: Bytes,
) -> Result<Json<Vec<u32>>, (StatusCode, String)> {
    let answer = async {
        let (deadline, pages) = (Instant::now() + TIME_LIMIT, prompt.len().div_ceil(PAGE).max(1));
        let (prefill, prefilled) =
            prefill(server.runtime.stream()?, prompt, pages, deadline).await?;
        let _prefill = prefill.cancel_on_drop();
        let (decode, tokens) =
            server.decoder.lock().await.decode(prefilled, pages, deadline).await?;
        decode.cancel_on_drop().await?;
        let stream = &mut server.decoder.lock().await.stream;
        Ok(stream.read_async(&tokens).await?[1..]
            .iter()
            .copied()
            .take_while(|&it| it != END)
            .collect())
    };
    answer.await.map(Json).map_err(|error: Error| match error {
        Error::Failed(_) => (StatusCode::GATEWAY_TIMEOUT, error.to_string()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    })
}

async fn prefill(
    mut stream: Stream,
    prompt: Bytes,
    pages: usize,
    deadline: Instant,
) -> doorbell::Result<(Run, Prefilled)> {
    // Admission: the request waits here, holding no thread, until all of it fits.
    let room =
        stream.reserve_async(Room { slots: 4, bytes: MAX_PROMPT * size_of::<u32>() }).await?;
    let (tokio, bytes, mut prefilled) = (Handle::current(), prompt.len(), None);
    let run = room.run_as(Priority::Bulk, |run| {
        run.set_deadline(deadline);
        let (cache, is_logged) = (run.zeros::<u32>([MAX_PROMPT / PAGE, PAGE])?, run.event()?);
        // One node, whose pages the workers share out.
        run.task(cache.rows(..pages).read_write()).spawn_blocks(pages, move |page, number| {
            page.iter_mut()
                .zip(prompt.iter().skip(number * PAGE))
                .for_each(|(it, &byte)| *it = byte.into());
        })?;
        // Work that ends elsewhere, and holds no worker meanwhile.
        run.task(()).signal(&is_logged).defer(move |token| {
            tokio.spawn(async move {
                eprintln!("admitted {bytes} bytes");
                token.complete();
            });
        })?;
        prefilled = Some(Prefilled { cache: run.give(cache)?, is_logged: run.export(&is_logged)? });
        Ok(())
    })?;
    Ok((run, prefilled.expect("the run has been built")))
}

impl Decoder {
    fn new(stream: Stream) -> doorbell::Result<Self> {
        let steps = stream.zeros::<u64>([1])?;
        let (step, (cache, tokens, table)) = stream.record(|graph| {
            let (cache, table) = (graph.parameter::<u32>([MAX_PROMPT / PAGE, PAGE])?, graph.list());
            let (tokens, sum) =
                (graph.parameter::<u32>([1 + STEPS])?, graph.temporary::<u32>([1])?);
            graph.scalars(1);
            // Token 0 is the latest. Once that is `END`, the remaining steps are passed over.
            graph.task((cache.pages(table).read(), sum.write())).only_if(tokens.row(0)).spawn(
                |(pages, sum), _| {
                    sum[0] = pages.iter().flatten().sum();
                },
            )?;
            graph.task((sum.read(), tokens.read_write())).spawn(|(sum, tokens), position| {
                tokens[0] = (sum[0] + tokens[0]) % 16;
                tokens[position[0] as usize] = tokens[0];
            })?;
            // A count that all requests share, so a cancelled one must not spoil it.
            graph.task(steps.read_write()).always().spawn(|steps, _| steps[0] += 1)?;
            Ok((cache, tokens, table))
        })?;
        Ok(Self { stream, step, cache, tokens, table })
    }

    async fn decode(
        &mut self,
        prefilled: Prefilled,
        pages: usize,
        deadline: Instant,
    ) -> doorbell::Result<(Run, Tensor<u32>)> {
        let tokens = self.stream.tensor([1 + STEPS], vec![1; 1 + STEPS])?;
        let table: Vec<_> = (0..pages as u32).collect();
        let room = Room { slots: 3 + STEPS * self.step.len(), bytes: STEPS * 64 };
        let run = self.stream.reserve_async(room).await?.run(|run| {
            run.set_deadline(deadline);
            let (cache, is_logged) =
                (run.take(prefilled.cache)?, run.import(&prefilled.is_logged)?);
            run.task(tokens.read_write()).after(&is_logged).join()?;
            (1..=STEPS as u64).try_for_each(|position| {
                let launch =
                    run.launch(&self.step).bind(&self.cache, &cache).bind(&self.tokens, &tokens);
                launch.list(self.table, &table).scalars(&[position]).spawn()
            })
        })?;
        Ok((run, tokens))
    }
}
