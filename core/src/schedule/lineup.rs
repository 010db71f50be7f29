//! The scheduling step, as a state machine with no threads in it.
//!
//! Each worker has a line of the ready groups that need it, first in, first out. A group that is at
//! the front of all its lines is *at the head*: it reserves its targets, and launches once they are
//! all idle. The lines agree on the order of any two groups, so some group is always at the head.

use std::collections::{BTreeSet, VecDeque};

use crate::task::WorkerSet;

/// What the step needs of the workers.
pub trait Gates {
    fn reserve(&self, worker: usize);
    fn lift(&self, worker: usize);
    /// Asked only of a reserved worker, for which a `true` stays true.
    fn is_idle(&self, worker: usize) -> bool;
}

pub struct Lineup<G> {
    lines: Vec<VecDeque<(G, WorkerSet)>>,
    /// The workers whose lines are not empty.
    wanted: WorkerSet,
    reserved: WorkerSet,
    /// The groups that the last step left at the head.
    pub heads: Vec<G>,
    /// The groups that the last step took out. The caller must launch them.
    pub launches: Vec<G>,
}

impl<G: Copy + Ord> Lineup<G> {
    pub fn new(workers: usize) -> Self {
        let (wanted, reserved, heads, launches) = Default::default();
        Self { lines: vec![VecDeque::new(); workers], wanted, reserved, heads, launches }
    }

    pub fn push(&mut self, group: G, targets: WorkerSet) {
        for worker in targets.iter() {
            self.lines[worker].push_back((group, targets));
            self.wanted.insert(worker);
        }
    }

    /// Takes out and returns the groups that are `unwanted`. The next step lifts their reservations.
    pub fn withdraw(&mut self, unwanted: impl Fn(G) -> bool) -> BTreeSet<G> {
        let mut withdrawn = BTreeSet::new();
        for worker in self.wanted.iter() {
            // A group is judged once, in its first line, so that its lines cannot disagree.
            self.lines[worker].retain(|&(group, targets)| {
                if targets.iter().next() != Some(worker) {
                    return !withdrawn.contains(&group);
                }
                let stays = !unwanted(group);
                withdrawn.extend((!stays).then_some(group));
                stays
            });
        }
        withdrawn
    }

    /// Whether `worker` is reserved for a group at the head, also if it is about to be launched on.
    pub fn is_reserved(&self, worker: usize) -> bool {
        self.reserved.contains(worker)
    }

    /// Reserves for every group at the head, and takes out those that can launch.
    ///
    /// The groups that this brings to the head reserve too, so by the time that a member can be seen
    /// to run, the group behind it holds its targets.
    pub fn step(&mut self, gates: &impl Gates) {
        let mut closed = std::mem::take(&mut self.reserved);
        let mut launching = WorkerSet::default();
        self.heads.clear();
        self.launches.clear();
        loop {
            let launches = self.launches.len();
            for worker in self.wanted.iter() {
                let Some((group, targets)) = self.new_head(worker) else { continue };
                targets.iter().filter(|&it| closed.insert(it)).for_each(|it| gates.reserve(it));
                if targets.iter().all(|it| !launching.contains(it) && gates.is_idle(it)) {
                    for target in targets.iter() {
                        self.lines[target].pop_front();
                    }
                    launching.extend(targets.iter());
                    self.launches.push(group);
                } else {
                    self.reserved.extend(targets.iter());
                    self.heads.push(group);
                }
            }
            if self.launches.len() == launches {
                break;
            }
        }
        let is_spare = |&it: &usize| !self.reserved.contains(it) && !launching.contains(it);
        closed.iter().filter(is_spare).for_each(|worker| gates.lift(worker));
    }

    /// The group at the head whose first target is `worker`, unless this step has dealt with it.
    fn new_head(&mut self, worker: usize) -> Option<(G, WorkerSet)> {
        let Some(&(group, targets)) = self.lines[worker].front() else {
            self.wanted.remove(worker);
            return None;
        };
        let leads =
            |target: usize| self.lines[target].front().is_some_and(|front| front.0 == group);
        let is_new = !self.reserved.contains(worker) && targets.iter().next() == Some(worker);
        (is_new && targets.iter().all(leads)).then_some((group, targets))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const WORKERS: usize = 5;

    #[derive(Default)]
    struct Model {
        busy: WorkerSet,
        reserved: RefCell<WorkerSet>,
    }

    impl Gates for Model {
        fn reserve(&self, worker: usize) {
            assert!(self.reserved.borrow_mut().insert(worker));
        }

        fn lift(&self, worker: usize) {
            self.reserved.borrow_mut().remove(worker);
        }

        fn is_idle(&self, worker: usize) -> bool {
            assert!(self.reserved.borrow().contains(worker));
            !self.busy.contains(worker)
        }
    }

    /// The groups that share no worker with an earlier one: the rule, stated without lines.
    fn heads(queue: &[(u32, WorkerSet)]) -> Vec<(u32, WorkerSet)> {
        let mut earlier = WorkerSet::default();
        let mut heads = queue.to_vec();
        heads.retain(|(_, targets)| targets.iter().filter(|&it| !earlier.insert(it)).count() == 0);
        heads
    }

    #[test]
    fn exactly_the_heads_reserve_and_exactly_the_idle_heads_launch() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut lineup, mut model, mut queue) =
            (Lineup::new(WORKERS), Model::default(), Vec::new());
        for group in 0..20_000 {
            match random.u8(..8) {
                0 | 1 => {
                    let targets =
                        (0..random.usize(1..4)).map(|_| random.usize(..WORKERS)).collect();
                    lineup.push(group, targets);
                    queue.push((group, targets));
                }
                2 => {
                    let withdrawn = lineup.withdraw(|it| it % 7 == group % 7);
                    assert_eq!(
                        withdrawn.len(),
                        queue.extract_if(.., |it| it.0 % 7 == group % 7).count()
                    );
                }
                _ => model.busy.remove(random.usize(..WORKERS)),
            }
            lineup.step(&model);
            for launched in &lineup.launches {
                let (_, targets) = heads(&queue).into_iter().find(|it| it.0 == *launched).unwrap();
                queue.retain(|it| it.0 != *launched);
                for target in targets.iter() {
                    assert!(model.busy.insert(target));
                    if !lineup.is_reserved(target) {
                        model.lift(target);
                    }
                }
            }
            let heads = heads(&queue);
            assert!(heads.iter().all(|head| head.1.iter().any(|it| model.busy.contains(it))));
            assert_eq!(*model.reserved.borrow(), heads.iter().flat_map(|it| it.1.iter()).collect());
        }
    }
}
