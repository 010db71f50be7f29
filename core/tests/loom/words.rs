use std::rc::Rc;

use crate::sync::NO_LINK;
use crate::sync::hazard::Hazard;
use crate::sync::shim::{AtomicU32, Ordering};
use crate::word::{Count, Word};
use crate::{Plain, model, spawn};

#[derive(Default)]
struct Version {
    word: Word,
    links: [AtomicU32; 2],
    /// What each finisher wrote before it bumped the word.
    outputs: [Plain; 2],
    /// What each waiter's holder wrote before it gave the waiter up.
    records: [Plain; 2],
}

impl Version {
    /// Looks at the task in `slot`, which wants `slot + 1` accesses finished. Returns the slot if
    /// it ran.
    fn resolve(&self, slot: u32) -> Option<u32> {
        let target = (0..=slot).fold(Count::default(), |count, _| count.next());
        self.records[slot as usize].0.set(1);
        if self.word.enlist(target, (slot as u16, &self.links[slot as usize]), || false) {
            return None;
        }
        if slot == 1 {
            assert_eq!(self.outputs.each_ref().map(|it| it.0.get()), [1, 1]);
        }
        Some(slot)
    }

    fn finish(&self, access: usize) -> Vec<u32> {
        self.outputs[access].0.set(1);
        let (mut next, mut ran) = (self.word.bump(), Vec::new());
        while next != NO_LINK {
            let slot = next;
            next = self.links[slot as usize].load(Ordering::Relaxed);
            ran.extend(self.resolve(slot));
        }
        ran
    }
}

#[test]
fn a_writer_runs_once_and_after_both_readers() {
    model(|| {
        let version = Rc::new(Version::default());
        let readers = [0, 1].map(|access| spawn(&version, move |it| it.finish(access)));
        let mut ran = Vec::from_iter(version.resolve(1));
        ran.extend(readers.into_iter().flat_map(|it| it.join().unwrap()));
        assert_eq!(ran, [1]);
    });
}

#[test]
fn a_waiter_for_a_nearer_count_is_not_held_up_by_one_for_a_farther() {
    model(|| {
        let version = Rc::new(Version::default());
        let waiters = [0, 1].map(|slot| spawn(&version, move |it| it.resolve(slot)));
        let mut ran = version.finish(0);
        ran.extend(waiters.into_iter().filter_map(|it| it.join().unwrap()));
        assert_eq!(ran, [0]);
        assert_eq!(version.finish(1), [1]);
    });
}

#[test]
fn a_record_is_not_overwritten_under_an_inspector() {
    model(|| {
        let lane = Rc::new((Word::default(), Hazard::default(), Plain::default()));
        let has_ended = |word: &Word| word.count() != Count::default();
        let worker = spawn(&lane, |(word, ..)| word.bump());
        let inspector = spawn(&lane, move |(word, hazard, record)| {
            hazard.protect(0, || assert!(has_ended(word) || record.0.get() == 0));
        });
        let (word, hazard, record) = &*lane;
        if has_ended(word) && hazard.slot_to_spare().is_none() {
            record.0.set(1);
        }
        worker.join().unwrap();
        inspector.join().unwrap();
    });
}
