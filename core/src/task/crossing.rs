//! An edge between two streams.
//!
//! Words belong to one lane, so a task cannot wait on another stream's. Instead that stream has a
//! task that *reaches* a crossing, and this one has a task that *follows* it. The crossing holds
//! the claim on each follower until it is reached. Neither task is ever skipped, so the order that
//! they stand for holds whatever is cancelled.

use std::sync::{Mutex, OnceLock};

use super::{Task, TaskId};
use crate::sync::lock;
use crate::tensor::Handle;
use crate::{Cause, TaskName};

pub struct Crossing {
    /// The task that reaches it.
    pub name: TaskName,
    /// What had spoiled that task's input. Set, under the lock, when it is reached.
    reached: OnceLock<Option<Cause>>,
    followers: Mutex<Vec<TaskId>>,
    /// The tensor whose elements the follower takes over, until it does.
    pub(crate) cargo: Mutex<Option<Handle>>,
}

impl Crossing {
    pub fn new(name: TaskName) -> Self {
        Self {
            name,
            reached: OnceLock::new(),
            followers: Mutex::default(),
            cargo: Mutex::default(),
        }
    }

    /// Returns the claims on the followers, which are now ready.
    pub fn reach(&self, cause: Option<Cause>) -> Vec<TaskId> {
        let mut followers = lock(&self.followers);
        let _ = self.reached.set(cause);
        std::mem::take(&mut followers)
    }

    /// Keeps `task` until it is reached, or returns it if it has been.
    pub fn follow<'l>(&self, task: Task<'l>) -> Option<Task<'l>> {
        let mut followers = lock(&self.followers);
        if self.is_reached() {
            return Some(task);
        }
        followers.push(task.into_id());
        None
    }

    pub fn is_reached(&self) -> bool {
        self.reached.get().is_some()
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.reached.get()?.as_ref()
    }
}
