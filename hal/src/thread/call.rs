use std::slice;

use crate::queue::{ArgDescriptor, Request};
use crate::user_code::KernelError;
use crate::{Element, Memory, Mode, Operand, Shared};

/// The arguments of one kernel call on a [`ThreadDevice`](crate::ThreadDevice).
///
/// Tensors are taken in order, each once. Every method that takes one fails if none is left, or if
/// the next has another element type, mode or form.
#[derive(Debug)]
pub struct Call<'k> {
    args: slice::Iter<'k, ArgDescriptor>,
    scalars: &'k [u64],
    spoiled: u32,
    memory: &'k Memory,
}

const SCATTERED: &str = "the argument is not contiguous: take it with `operand`";

impl<'k> Call<'k> {
    /// # Safety
    ///
    /// No other `Call` is made from `request`.
    pub(super) unsafe fn new(request: &'k Request<'_>) -> Self {
        let descriptor = request.descriptor();
        let args = descriptor.args.get(..descriptor.arg_count.into()).unwrap_or_default();
        let scalars = descriptor.scalars.get(..descriptor.scalar_count.into()).unwrap_or_default();
        Self { args: args.iter(), scalars, spoiled: descriptor.spoiled, memory: request.memory() }
    }

    /// The scalar arguments.
    pub fn scalars(&self) -> &'k [u64] {
        self.scalars
    }

    /// Whether tensor number `arg` is spoiled, in a call that runs regardless.
    pub fn is_spoiled(&self, arg: usize) -> bool {
        arg < crate::MAX_ARGS && self.spoiled >> arg & 1 != 0
    }

    /// How many tensors have not been taken yet.
    pub fn remaining(&self) -> usize {
        self.args.len()
    }

    /// Takes the next tensor, in whatever mode and form it has.
    pub fn operand<T: Element>(&mut self) -> Result<Operand<'k, T>, KernelError> {
        let arg = self.args.next().ok_or("the kernel took more tensors than it was given")?;
        if arg.element != T::TYPE as u8 {
            return Err(format!("the argument does not hold {}", T::TYPE).into());
        }
        let mode = Mode::from_code(arg.mode).ok_or("the argument has no valid mode")?;
        let geometry = arg.geometry().ok_or("the argument is no box")?;
        let offset = arg.offset as usize;
        let end = geometry.span().saturating_mul(size_of::<T>()).saturating_add(offset);
        if end > self.memory.heap_bytes() || !offset.is_multiple_of(size_of::<T>()) {
            return Err("the argument is misaligned or outside the heap".into());
        }
        // SAFETY: the box is aligned and in the heap; the caller of `HostQueue::push` lent it in
        // this mode until the request completes; the iterator yields it only once.
        Ok(unsafe { Operand::new(mode, self.memory.heap().add(offset).cast(), geometry) })
    }

    /// Takes the next tensor as a slice to read.
    pub fn read<T: Element>(&mut self) -> Result<&'k [T], KernelError> {
        let tile = match self.operand()? {
            Operand::Read(tile) => tile,
            Operand::ReadWrite(tile) => tile.into_tile(),
            _ => return Err("the argument was not given for reading".into()),
        };
        Ok(tile.as_slice().ok_or(SCATTERED)?)
    }

    /// Takes the next tensor, a `write` or a `read_write`, as a slice to change.
    pub fn write<T: Element>(&mut self) -> Result<&'k mut [T], KernelError> {
        let (Operand::Write(tile) | Operand::ReadWrite(tile)) = self.operand()? else {
            return Err("the argument was not given for writing".into());
        };
        Ok(tile.into_slice().ok_or(SCATTERED)?)
    }

    /// Takes the next tensor as a slice that peers use too.
    pub fn shared<T: Element>(&mut self) -> Result<&'k [Shared<T>], KernelError> {
        let Operand::Shared(tile) = self.operand()? else {
            return Err("the argument was not given as shared".into());
        };
        Ok(tile.as_slice().ok_or(SCATTERED)?)
    }
}
