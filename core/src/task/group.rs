//! What a group has beyond an ordinary record.
//!
//! Until launch a group has one holder, like any task. At launch each member's worker gets a share
//! of it, and the member that ends last becomes the holder again.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use doorbell_hal::sync::Member;
use doorbell_hal::user_code;

use super::kernel::{MemberClosure, RecordedMember};
use super::{DeviceCall, Outcome, WorkerSet};
use crate::Cause;
use crate::sync::lock;
use crate::sync::shim::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use crate::tensor::Arguments;

/// How far the scheduler has brought a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unseen,
    /// Behind an earlier group that shares a worker with it, or cancelled.
    Queued,
    /// At the head, with its targets reserved.
    Reserving,
    Launched,
}

#[derive(Default)]
pub struct Group {
    pub members: Vec<GroupMember>,
    pub targets: WorkerSet,
    stage: AtomicU8,
    barrier: AtomicU8,
    ended: AtomicU32,
    first_failure: OnceLock<Cause>,
}

pub struct GroupMember {
    pub worker: usize,
    pub name: &'static str,
    /// Its part of the record's arguments.
    pub args: Range<usize>,
    pub kernel: MemberKernel,
    pub has_ended: AtomicBool,
}

pub enum MemberKernel {
    /// Only this member's worker, or whoever skips the group, takes the lock.
    Closure(Mutex<Option<MemberClosure>>),
    Recorded(Arc<RecordedMember>),
    /// With its scalars. The run owns the closure, so reusing a group never runs a user's destructor.
    Launched(Weak<RecordedMember>, Arc<[u64]>),
    DeviceCall(DeviceCall),
}

impl MemberKernel {
    pub fn device_call(&self) -> Option<&DeviceCall> {
        if let Self::DeviceCall(call) = self { Some(call) } else { None }
    }

    fn take_closure(&self) -> Option<MemberClosure> {
        match self {
            Self::Closure(closure) => lock(closure).take(),
            _ => None,
        }
    }

    /// Runs the closure on `args`, which must be this member's.
    pub(super) fn run(&self, args: Arguments<'_>, member: &mut Member<'_>) -> Outcome {
        match self {
            Self::Launched(closure, scalars) => {
                closure.upgrade().map_or(Ok(()), |closure| closure(args, scalars, member))
            }
            _ => self.take_closure().map_or(Ok(()), |closure| closure(args, member)),
        }
    }
}

impl Group {
    /// Empties the group for reuse, keeping its capacity.
    pub fn clear(&mut self) {
        self.members.clear();
        *self = Self { members: std::mem::take(&mut self.members), ..Self::default() };
    }

    /// Becomes a copy of the `recorded` group, for a launch with these scalars.
    pub fn copy_from(&mut self, recorded: &Self, scalars: &Arc<[u64]>) {
        self.clear();
        self.targets = recorded.targets;
        self.members.extend(recorded.members.iter().map(|member| {
            let kernel = match &member.kernel {
                MemberKernel::Recorded(closure) => {
                    MemberKernel::Launched(Arc::downgrade(closure), Arc::clone(scalars))
                }
                MemberKernel::DeviceCall(call) => MemberKernel::DeviceCall(call.bind(scalars)),
                MemberKernel::Closure(_) | MemberKernel::Launched(..) => {
                    unreachable!("a recorder makes neither")
                }
            };
            GroupMember {
                args: member.args.clone(),
                kernel,
                has_ended: AtomicBool::new(false),
                ..*member
            }
        }));
    }

    pub fn stage(&self) -> Stage {
        use Stage::*;
        // Pairs with the store in `set_stage`: the reservations come first.
        [Unseen, Queued, Reserving, Launched][usize::from(self.stage.load(Ordering::Acquire))]
    }

    pub fn set_stage(&self, stage: Stage) {
        self.stage.store(stage as u8, Ordering::Release);
    }

    /// The number of its barrier. The launch publishes it.
    pub fn barrier(&self) -> u8 {
        self.barrier.load(Ordering::Relaxed)
    }

    pub fn set_barrier(&self, barrier: u8) {
        self.barrier.store(barrier, Ordering::Relaxed);
    }

    /// Keeps `cause` if it is the first.
    pub fn fail(&self, cause: Cause) {
        let _ = self.first_failure.set(cause);
    }

    pub fn first_failure(&self) -> Option<&Cause> {
        self.first_failure.get()
    }

    /// Returns whether member `rank` is the last to end. If it is not, the group may be gone.
    pub(super) fn end_member(&self, rank: usize) -> bool {
        let size = self.members.len() as u32;
        self.members[rank].has_ended.store(true, Ordering::Relaxed);
        // Each member releases its writes to the last one.
        self.ended.fetch_add(1, Ordering::AcqRel) + 1 == size
    }

    /// Drops the closures of a group that will not run.
    pub(super) fn discard_closures(&self) {
        for member in &self.members {
            let _ = user_code::catch(|| drop(member.kernel.take_closure()));
        }
    }
}
