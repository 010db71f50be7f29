//! The scheduler's thread: it takes the steps that nobody else will, and keeps the clocks.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use super::{Engine, Finisher};
use crate::schedule::Watchdog;

#[derive(Default)]
pub struct Keeper {
    is_dismissed: AtomicBool,
    parks: AtomicU64,
}

impl Keeper {
    /// Runs until dismissed, parked on a futex but for a look at each tick.
    pub fn run(&self, engine: &Engine, mut watchdog: Watchdog) {
        let Engine { board, lanes, store, .. } = engine;
        let tick = watchdog.tick();
        let mut last_look = Instant::now();
        while !self.is_dismissed.load(Ordering::Relaxed) {
            if store.alarm.sleep(tick, || lanes.has_unfinished() || store.has_unreleased()) {
                self.parks.fetch_add(1, Ordering::Relaxed);
            }
            Finisher::new(engine).want_step();
            if last_look.elapsed() >= tick {
                last_look = Instant::now();
                board.relieve_searchers();
                engine.sweep();
                watchdog.look(board, lanes);
            }
        }
    }

    pub fn dismiss(&self, engine: &Engine) {
        self.is_dismissed.store(true, Ordering::Relaxed);
        engine.store.alarm.ring();
    }

    pub fn parks(&self) -> u64 {
        self.parks.load(Ordering::Relaxed)
    }
}
