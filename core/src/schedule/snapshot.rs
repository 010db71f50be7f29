//! Who waits for what.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering;

use crate::TaskName;
use crate::ready::Board;
use crate::task::{Inspected, Kind, Lane, Lanes, Progress, Stage, Wait};
use crate::tensor::RawArg;

/// Listing them all would be quadratic in the window, for a buffer that is reused over and over.
const LISTED_READERS: usize = 64;

/// Every unfinished task and what holds it up.
///
/// It is taken without stopping the workers, so it is exact only for what is standing still.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The workers, by number.
    pub workers: Vec<WorkerSnapshot>,
    /// The unfinished tasks and groups, each stream's in submit order.
    pub tasks: Vec<TaskSnapshot>,
}

/// One worker in a [`Snapshot`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkerSnapshot {
    /// What it runs. A member has its own name and its group's number.
    pub running: Option<TaskName>,
    /// The group that has reserved it.
    pub reserved_by: Option<TaskName>,
}

/// One task or group in a [`Snapshot`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskSnapshot {
    /// Which one it is.
    pub name: TaskName,
    /// Where it runs.
    pub targets: Targets,
    /// How far it has got.
    pub status: Status,
    pub(super) key: (usize, Wait),
}

/// Where a task runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Targets {
    /// A single runs on one of these workers. A join needs none.
    OneOf(Range<usize>),
    /// A group runs on all of these.
    AllOf(Vec<usize>),
}

/// How far a task has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It needs these tasks to end. Of the readers of any one view, the latest 64 are listed.
    Waiting(Vec<TaskName>),
    /// It needs only a worker, or, if it is a group, its turn.
    Ready,
    /// It is a group at the head, and needs its targets to be idle.
    Reserving,
    /// It is running, or in a device's queue.
    Started,
}

impl Snapshot {
    pub(crate) fn take(board: &Board, lanes: &Lanes) -> Self {
        let workers = vec![WorkerSnapshot::default(); board.posts.len()];
        let mut snapshot = Self { workers, tasks: Vec::new() };
        lanes.iter().for_each(|lane| snapshot.add_lane(lane, board));
        snapshot
    }

    fn add_lane(&mut self, lane: &Lane, board: &Board) {
        let mut tasks = Vec::new();
        let mut bumpers: HashMap<u32, Vec<TaskName>> = HashMap::new();
        lane.inspect(|seen| {
            let task = self.describe(&seen, lane, board);
            let words = seen.record.args().iter().map(|arg| arg.word).chain([seen.end.word()]);
            for word in words.filter(|&word| word != RawArg::NO_WORD) {
                bumpers.entry(word).or_default().push(task.name);
            }
            tasks
                .push((task, seen.waits().filter(|&wait| !lane.is_over(wait)).collect::<Vec<_>>()));
        });
        tasks.sort_unstable_by_key(|(task, _)| task.name.number);
        bumpers.values_mut().for_each(|names| names.sort_unstable_by_key(|name| name.number));
        for (mut task, waits) in tasks {
            if task.status == Status::Ready && !waits.is_empty() {
                let latest = |names: &Vec<TaskName>| {
                    let earlier = names.partition_point(|other| other.number < task.name.number);
                    names[earlier.saturating_sub(LISTED_READERS)..earlier].to_vec()
                };
                let mut awaited: Vec<_> = waits
                    .iter()
                    .filter_map(|wait| bumpers.get(&wait.word()))
                    .flat_map(latest)
                    .collect();
                awaited.sort_unstable_by_key(|other| other.number);
                awaited.dedup();
                task.status = Status::Waiting(awaited);
            }
            self.tasks.push(task);
        }
    }

    /// Describes a task as if its waits were over, and notes what it does to the workers.
    fn describe(&mut self, seen: &Inspected<'_>, lane: &Lane, board: &Board) -> TaskSnapshot {
        let (name, key) = (lane.name_of(seen.record), (lane.id, seen.end));
        let has_started = !matches!(seen.progress, Progress::Resolving(_));
        let mut status = if has_started { Status::Started } else { Status::Ready };
        let Some(group) = seen.record.group() else {
            if let Progress::Running(Some(worker)) = seen.progress {
                self.workers[usize::from(worker)].running = Some(name);
            }
            let crossing = seen
                .record
                .crossing()
                .filter(|it| seen.record.kind() == Kind::Follow && !it.is_reached());
            let status = crossing.map_or(status, |crossing| Status::Waiting(vec![crossing.name]));
            let is_join = seen.record.kind().is_instant();
            let workers = if is_join { 0..0 } else { board.workers(seen.record.route()) };
            return TaskSnapshot { name, targets: Targets::OneOf(workers), status, key };
        };
        let stage = group.stage();
        if stage == Stage::Launched {
            status = Status::Started;
        }
        for member in &group.members {
            let worker = &mut self.workers[member.worker];
            if stage == Stage::Reserving {
                (worker.reserved_by, status) = (Some(name), Status::Reserving);
            } else if stage == Stage::Launched && !member.has_ended.load(Ordering::Relaxed) {
                worker.running = Some(TaskName { name: member.name, ..name });
            }
        }
        let targets = Targets::AllOf(group.members.iter().map(|member| member.worker).collect());
        TaskSnapshot { name, targets, status, key }
    }
}

/// A list for a message, cut short after a few items.
pub(super) struct Listed<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Listed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for (index, item) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { ", " })?;
        }
        match self.0.len() {
            0 => f.write_str("nothing"),
            1..=SHOWN => Ok(()),
            len => write!(f, " and {} more", len - SHOWN),
        }
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        for (number, WorkerSnapshot { running, reserved_by }) in self.workers.iter().enumerate() {
            write!(f, "worker {number} runs {}", Listed(running.as_slice()))?;
            if let Some(group) = reserved_by {
                write!(f, " and is reserved by {group}")?;
            }
            writeln!(f)?;
        }
        for TaskSnapshot { name, targets, status, .. } in self.tasks.iter().take(SHOWN) {
            match (status, targets) {
                (Status::Started, _) => writeln!(f, "{name} has started"),
                (Status::Waiting(awaited), _) => {
                    writeln!(f, "{name} waits for {}", Listed(awaited))
                }
                (_, Targets::OneOf(workers)) => {
                    writeln!(f, "{name} is ready for a worker in {workers:?}")
                }
                (Status::Ready, Targets::AllOf(workers)) => {
                    writeln!(f, "{name} queues for workers {workers:?}")
                }
                (_, Targets::AllOf(workers)) => {
                    writeln!(f, "{name} has reserved workers {workers:?}")
                }
            }?;
        }
        match self.tasks.len() {
            ..=SHOWN => Ok(()),
            len => writeln!(f, "and {} more tasks", len - SHOWN),
        }
    }
}
