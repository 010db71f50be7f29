//! Calling code that the user wrote, on a thread that must survive it.

use std::any::Any;
use std::cell::Cell;
use std::error::Error;
use std::panic::{self, AssertUnwindSafe};

/// What a kernel fails with.
pub type KernelError = Box<dyn Error + Send + Sync>;

/// What a kernel may return: `()` or `Result<(), KernelError>`.
pub trait KernelResult {
    /// Whether the kernel succeeded.
    ///
    /// # Errors
    ///
    /// The kernel's own.
    fn into_result(self) -> Result<(), KernelError>;
}

impl KernelResult for () {
    #[inline]
    fn into_result(self) -> Result<(), KernelError> {
        Ok(())
    }
}

impl KernelResult for Result<(), KernelError> {
    #[inline]
    fn into_result(self) -> Self {
        self
    }
}

/// Runs `body`.
///
/// # Errors
///
/// The message of its panic.
#[inline]
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(body)).map_err(panic_message)
}

#[cold]
fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    let message = text.unwrap_or("a value that is not text").to_owned();
    // The payload's destructor is user code too, and may panic in turn. Only an endless chain leaks.
    let discard = |payload, _| panic::catch_unwind(AssertUnwindSafe(|| drop(payload))).err();
    std::mem::forget((0..4).try_fold(payload, discard));
    message
}

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread may wait for tasks. One that runs them may not: it could wait for itself.
#[inline]
pub fn may_block() -> bool {
    MAY_BLOCK.get()
}

/// Runs `body` with [`may_block`] false.
pub fn without_blocking<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_BLOCK.set(self.0);
        }
    }
    let _restore = Restore(MAY_BLOCK.replace(false));
    body()
}
