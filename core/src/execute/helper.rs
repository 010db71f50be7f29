use std::sync::Arc;

use doorbell_hal::user_code;

use super::{Engine, Finisher};
use crate::ready::Pool;
use crate::sync::Spin;
use crate::task::RunState;

/// Runs closures that any CPU worker may run, on this thread, until `run` has ended.
pub fn help(engine: &Engine, cpus: &Pool, run: &Arc<RunState>, spin: Spin) {
    let Engine { board, lanes, .. } = engine;
    let has_news = || run.has_ended() || board.has_any(cpus);
    user_code::without_blocking(|| {
        let (mut finisher, [mut urgent, mut bulk]) = (Finisher::new(engine), cpus.feeds(lanes));
        while !run.has_ended() {
            if let Some(task) = urgent
                .take()
                .or_else(|| board.steal(cpus, cpus.workers.start, lanes))
                .or_else(|| bulk.take())
            {
                if let Some(task) = finisher.vet(task) {
                    // SAFETY: only closures are routed to CPU workers.
                    unsafe { finisher.run(task, None) };
                }
                finisher.settle();
                continue;
            }
            finisher.tally.flush();
            if !spin.until(has_news) {
                run.ask_for_wake();
                board.helpers.wait(Spin::NEVER, has_news);
            }
        }
    });
}
