//! A lost wake-up shows as a deadlock, which loom reports.

use std::rc::Rc;
use std::time::Duration;

use crate::sleepers::{Bells, Sleepers};
use crate::sync::alarm::Alarm;
use crate::sync::notifier::Notifier;
use crate::sync::shim::{AtomicBool, AtomicU32, Ordering, fence_after_rmw};
use crate::sync::{Signal, Spin};
use crate::{model, spawn};

fn wakes_two_sleepers(announce: fn(&Signal, &AtomicBool)) {
    model(move || {
        let shared = Rc::new((Signal::default(), AtomicBool::new(false)));
        let sleep = |(signal, flag): &(Signal, AtomicBool)| {
            signal.wait(Spin::NEVER, || flag.load(Ordering::Relaxed))
        };
        let sleepers = [(); 2].map(|()| spawn(&shared, sleep));
        announce(&shared.0, &shared.1);
        sleepers.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn a_signal_wakes_its_sleepers_after_a_store() {
    wakes_two_sleepers(|signal, flag| {
        flag.store(true, Ordering::Relaxed);
        signal.notify();
    });
}

#[test]
fn a_signal_wakes_its_sleepers_after_a_read_modify_write() {
    wakes_two_sleepers(|signal, flag| {
        flag.swap(true, Ordering::Relaxed);
        signal.notify_after_rmw();
    });
}

#[test]
fn a_sleeper_that_comes_back_during_a_wake_is_woken_again() {
    model(|| {
        let shared = Rc::new((Signal::default(), AtomicU32::new(0)));
        let wakers = [(); 2].map(|()| {
            spawn(&shared, |(signal, count)| {
                count.fetch_add(1, Ordering::Relaxed);
                signal.notify_after_rmw();
            })
        });
        shared.0.wait(Spin::NEVER, || shared.1.load(Ordering::Relaxed) == 2);
        wakers.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn a_future_either_sees_the_news_or_is_woken() {
    #[derive(Default)]
    struct Flag(std::sync::atomic::AtomicBool);
    impl std::task::Wake for Flag {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    model(|| {
        let (shared, woken) = (
            Rc::new((Notifier::default(), AtomicBool::new(false))),
            std::sync::Arc::<Flag>::default(),
        );
        let waker = spawn(&shared, |(notifier, news)| {
            news.store(true, Ordering::Relaxed);
            notifier.notify();
        });
        shared.0.register(&std::sync::Arc::clone(&woken).into());
        let has_seen = shared.1.load(Ordering::Relaxed);
        waker.join().unwrap();
        assert!(has_seen || woken.0.load(Ordering::Relaxed));
    });
}

struct Pool {
    sleepers: Sleepers,
    bells: [Signal; 2],
    tasks: AtomicU32,
}

impl Bells for Pool {
    fn bell(&self, worker: usize) -> &Signal {
        &self.bells[worker]
    }
}

impl Pool {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            sleepers: Sleepers::new(2),
            bells: Default::default(),
            tasks: AtomicU32::new(0),
        })
    }

    fn has_tasks(&self) -> bool {
        self.tasks.load(Ordering::Relaxed) > 0
    }

    fn add_task(&self) {
        self.tasks.fetch_add(1, Ordering::Relaxed);
        fence_after_rmw();
        self.sleepers.wake_one(self);
    }

    fn wait_for_task(&self, worker: usize) {
        self.sleepers.start_searching(worker);
        while !self.has_tasks() {
            self.sleepers.sleep(worker, self, || self.has_tasks());
        }
    }
}

#[test]
fn a_task_that_arrives_as_the_last_worker_parks_is_found() {
    model(|| {
        let pool = Pool::new();
        let worker = spawn(&pool, |pool| pool.wait_for_task(0));
        pool.add_task();
        worker.join().unwrap();
    });
}

#[test]
fn a_searcher_that_turns_to_other_work_wakes_a_sleeper_in_its_place() {
    model(|| {
        let pool = Pool::new();
        pool.sleepers.start_searching(1);
        let sleeper = spawn(&pool, |pool| pool.wait_for_task(0));
        let searcher =
            spawn(&pool, |pool| pool.sleepers.stop_searching(1, pool, || pool.has_tasks()));
        pool.add_task();
        sleeper.join().unwrap();
        searcher.join().unwrap();
    });
}

#[test]
fn a_sleeper_takes_over_from_a_searcher_that_has_stalled() {
    model(|| {
        let pool = Pool::new();
        pool.sleepers.start_searching(1);
        let sleeper = spawn(&pool, |pool| pool.wait_for_task(0));
        let clock = spawn(&pool, |pool| pool.sleepers.relieve_searchers(pool, || pool.has_tasks()));
        pool.add_task();
        sleeper.join().unwrap();
        clock.join().unwrap();
    });
}

#[test]
fn the_alarm_does_not_go_dormant_on_new_work() {
    model(|| {
        let shared = Rc::new((Alarm::default(), AtomicBool::new(false)));
        shared.0.note_activity();
        let keeper = spawn(&shared, |(alarm, work)| {
            let mut is_busy = false;
            while !is_busy {
                alarm.sleep(Duration::MAX, || {
                    is_busy = work.load(Ordering::Relaxed);
                    is_busy
                });
            }
        });
        shared.1.swap(true, Ordering::Relaxed);
        shared.0.note_activity();
        keeper.join().unwrap();
    });
}
