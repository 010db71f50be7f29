//! A task of many blocks that workers share out.
//!
//! The claim on it is in a queue for as long as blocks remain. A worker that takes the claim takes
//! the next block, and puts the claim back before it runs that block. So priorities, reservations
//! and cancellation all apply between blocks. The worker that ends the last block ends the task.

use std::ops::Range;
use std::sync::{OnceLock, PoisonError, RwLock};

use arrayvec::ArrayVec;
use doorbell_hal::{MAX_ARGS, user_code};

use super::Outcome;
use crate::Cause;
use crate::sync::shim::{AtomicU64, Ordering};
use crate::tensor::{Arguments, Lists};

/// Runs one block. It must be given that block's arguments, once the task's waits are over.
pub type BlockClosure = Box<dyn Fn(Arguments<'_>, usize) -> Outcome + Send + Sync>;

pub struct Blocks {
    count: u64,
    /// How many of the task's arguments are the kernel's.
    args: usize,
    /// Only the holder of the claim changes this.
    taken: AtomicU64,
    ended: AtomicU64,
    pub first_failure: OnceLock<Cause>,
    /// Written only once no block is running.
    kernel: RwLock<Option<BlockClosure>>,
}

impl Blocks {
    pub fn new(count: usize, args: usize, kernel: BlockClosure) -> Self {
        let (taken, ended, first_failure) = Default::default();
        Self { count: count as u64, args, taken, ended, first_failure, kernel: Some(kernel).into() }
    }

    pub fn has_started(&self) -> bool {
        self.taken.load(Ordering::Relaxed) != 0
    }

    /// Takes the next block, or `all` that remain. Returns them, and whether any others remain.
    pub fn take(&self, all: bool) -> (Range<u64>, bool) {
        let first = self.taken.load(Ordering::Relaxed);
        let end = if all { self.count } else { first + 1 };
        self.taken.store(end, Ordering::Relaxed);
        (first..end, end < self.count)
    }

    /// Runs `block` on its part of each written argument and on all of the others.
    ///
    /// # Safety
    ///
    /// `arguments` are the task's, its waits are over, and the caller has taken this block.
    pub unsafe fn run(&self, block: u64, arguments: Arguments<'_>) -> Outcome {
        let cut =
            |at: u64, len: usize| (u128::from(at) * len as u128 / u128::from(self.count)) as usize;
        let mut lists = Lists::default();
        let args = arguments.args[..self.args].iter().map(|&(mut arg)| {
            let writes = arg.access.writes();
            let part = |len| if writes { cut(block, len)..cut(block + 1, len) } else { 0..len };
            if arg.list != 0 {
                arg.list = lists.push_part(&arg, arguments.lists, part);
            } else if writes {
                arg.region = arg.region.part(part);
            }
            arg
        });
        let args: ArrayVec<_, MAX_ARGS> = args.collect();
        let kernel = self.kernel.read().unwrap_or_else(PoisonError::into_inner);
        kernel.as_ref().map_or(Ok(()), |kernel| {
            kernel(Arguments { args: &args, lists: &lists }, block as usize)
        })
    }

    /// Returns whether `blocks` are the last to end. If they are not, the task may be gone.
    pub fn end(&self, blocks: Range<u64>) -> bool {
        let (count, ended) = (self.count, blocks.end - blocks.start);
        // Each block releases its writes to the last one.
        self.ended.fetch_add(ended, Ordering::AcqRel) + ended == count
    }

    pub fn discard_closure(&self) {
        let kernel = self.kernel.write().unwrap_or_else(PoisonError::into_inner).take();
        let _ = user_code::catch(|| drop(kernel));
    }
}
