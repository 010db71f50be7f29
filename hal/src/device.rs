use std::io;
use std::sync::Arc;

use crate::Seat;
use crate::queue::DeviceQueue;

/// Something that serves queues.
///
/// # Safety
///
/// A device can write beneath any slice of the heap, so the host must trust it. It touches only the
/// boxes that a descriptor names, only as their modes allow, and only until it reports that
/// descriptor complete or its [`Service`] has been dropped.
pub unsafe trait Device: Send + 'static {
    /// What this device's [`Kernel`](crate::Kernel) handles carry.
    fn id(&self) -> DeviceId;

    /// How many queues it serves. Each becomes a worker.
    fn queues(&self) -> usize;

    /// Starts serving queue number `index`. A thread that it needs for that should take `seat`.
    ///
    /// # Errors
    ///
    /// If the device cannot start.
    fn start(
        &mut self,
        index: usize,
        queue: DeviceQueue,
        seat: Seat,
    ) -> io::Result<Box<dyn Service>>;
}

/// A queue being served.
///
/// The host sets the queue's shutdown word and then drops this. The drop returns once the device
/// has let go of the queue and the heap.
pub trait Service: Send {}

/// Tells one device from another.
#[derive(Clone, Debug, Default)]
pub struct DeviceId(Arc<()>);

impl DeviceId {
    /// An identity that equals only its own clones.
    pub fn new() -> Self {
        Self::default()
    }
}

impl PartialEq for DeviceId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for DeviceId {}
