use std::io;
use std::thread::{self, JoinHandle};

use core_affinity::CoreId;

use crate::sync::Spin;
use crate::user_code;

/// Where a runtime thread runs and how it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// The core that it is pinned to, if any.
    pub core: Option<usize>,
    /// How long it polls before it parks.
    pub spin: Spin,
}

impl Seat {
    /// Starts a thread in this seat. Blocking calls into the runtime are refused on it.
    ///
    /// # Errors
    ///
    /// If the system cannot start a thread.
    pub fn spawn(
        self,
        name: String,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        thread::Builder::new().name(name).spawn(move || {
            if let Some(id) = self.core {
                // The cpuset may have shrunk since it was read; running unpinned is still correct.
                core_affinity::set_for_current(CoreId { id });
            }
            user_code::without_blocking(body);
        })
    }
}
