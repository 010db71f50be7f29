use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::layout::{Descriptor, FIRST_COUNT, MESSAGE_BYTES, Region, SUCCEEDED, index_of};
use crate::Memory;
use crate::sync::Spin;

/// The device's end of a queue: the two mappings and its place in them.
#[derive(Debug)]
pub struct DeviceQueue {
    region: Arc<Region>,
    memory: Arc<Memory>,
    taken: u32,
    completed: u32,
}

impl DeviceQueue {
    pub(super) fn new(region: Arc<Region>, memory: Arc<Memory>) -> Self {
        Self { region, memory, taken: FIRST_COUNT, completed: FIRST_COUNT }
    }

    /// Waits for the next call, or returns `None` once the host has asked for shutdown.
    pub fn next(&mut self, spin: Spin) -> Option<Request<'_>> {
        let region = &**self.region;
        let shut_down = || region.header.0.shutdown.load(Ordering::Relaxed) != 0;
        // Pairs with the store in `HostQueue::ring`.
        let rung = || region.submitted.0.load(Ordering::Acquire) != self.taken;
        region.device_bell.0.wait(spin, || rung() || shut_down());
        if shut_down() {
            return None;
        }
        let tag = region.submissions[index_of(self.taken)].load(Ordering::Relaxed);
        self.taken = self.taken.wrapping_add(1);
        Some(Request { queue: self, tag })
    }
}

/// A call that the device holds.
#[derive(Debug)]
#[must_use = "the host waits for this call to be completed"]
pub struct Request<'q> {
    queue: &'q mut DeviceQueue,
    tag: u32,
}

impl Request<'_> {
    /// What to run.
    pub fn descriptor(&self) -> &Descriptor {
        // SAFETY: the host leaves the descriptor alone until `complete` has consumed the request.
        unsafe { &*self.queue.region.descriptors[index_of(self.tag)].get() }
    }

    /// The memory that the descriptor's offsets and barrier number refer to.
    pub fn memory(&self) -> &Memory {
        &self.queue.memory
    }

    /// Reports the outcome and rings the host. A message is cut to 256 bytes.
    pub fn complete(self, result: Result<(), String>) {
        let DeviceQueue { region, memory, completed, .. } = self.queue;
        let status = result.err().map_or(SUCCEEDED, |message| {
            let message = &message[..message.floor_char_boundary(MESSAGE_BYTES)];
            for (cell, byte) in region.messages[index_of(self.tag)].iter().zip(message.bytes()) {
                cell.store(byte, Ordering::Relaxed);
            }
            message.len() as u32 + 1
        });
        let entry = &region.completions[index_of(*completed)];
        entry.tag.store(self.tag, Ordering::Relaxed);
        entry.status.store(status, Ordering::Relaxed);
        *completed = completed.wrapping_add(1);
        // Pairs with the load in `HostQueue::reap`.
        region.completed.0.store(*completed, Ordering::Release);
        memory.bell(region.header.0.host_bell).notify();
    }
}
