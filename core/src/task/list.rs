use std::sync::atomic::Ordering;

use super::{Lanes, Task, TaskId};
use crate::sync::{Links, NO_LINK};

/// One thread's list of tasks, threaded through their links so that it never allocates.
pub struct TaskList<'l> {
    lanes: &'l Lanes,
    front: u32,
    back: u32,
    len: usize,
}

impl<'l> TaskList<'l> {
    pub fn new(lanes: &'l Lanes) -> Self {
        Self { lanes, front: NO_LINK, back: NO_LINK, len: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn push_front(&mut self, task: Task<'l>) {
        task.link().store(self.front, Ordering::Relaxed);
        self.front = task.into_id().to_bits();
        if self.is_empty() {
            self.back = self.front;
        }
        self.len += 1;
    }

    pub fn push_back(&mut self, task: Task<'l>) {
        if self.is_empty() {
            return self.push_front(task);
        }
        let id = task.into_id().to_bits();
        self.lanes.link(self.back).store(id, Ordering::Relaxed);
        self.back = id;
        self.len += 1;
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<Task<'l>> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the list held this claim, and lets go of it here.
        let task = unsafe { Task::claim(self.lanes, TaskId::from_bits(self.front)) };
        self.front = task.link().load(Ordering::Relaxed);
        Some(task)
    }
}
