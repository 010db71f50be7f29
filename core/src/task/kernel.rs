//! The payloads that a record can carry.

use std::ptr::NonNull;

use arrayvec::ArrayVec;
use doorbell_hal::MAX_SCALARS;
use doorbell_hal::sync::Member;
use doorbell_hal::user_code::{self, KernelResult};

use super::{Group, Kind};
use crate::Reason;
use crate::tensor::{Bind, RawArg};

/// How a kernel ended. The box keeps success in a register.
pub type Outcome = Result<(), Box<Reason>>;

/// What follows a record's waits.
///
/// # Safety
///
/// `KIND` is the kind under which [`Record`](super::Record) reads this very type back.
pub unsafe trait Payload: Send {
    const KIND: Kind;
}

// SAFETY: nothing is read back for a join.
unsafe impl Payload for () {
    const KIND: Kind = Kind::Join;
}

// SAFETY: see `Record::group`.
unsafe impl Payload for &Group {
    const KIND: Kind = Kind::Group;
}

/// A call of a registered kernel.
#[derive(Clone)]
pub struct DeviceCall {
    pub kernel: u32,
    /// How many of the task's arguments are the kernel's. The rest are events.
    pub args: u8,
    pub scalars: ArrayVec<u64, MAX_SCALARS>,
}

// SAFETY: see `Record::device_call`.
unsafe impl Payload for DeviceCall {
    const KIND: Kind = Kind::DeviceCall;
}

/// Moves a [`Closure`] out of its record, then calls it with the arguments or, given none, drops it.
pub(super) type Consume = unsafe fn(NonNull<u8>, Option<&[RawArg]>) -> Outcome;

/// A closure behind the function that knows its type. Packed, so that the function comes first and
/// the closure's alignment does not matter.
#[repr(C, packed)]
pub struct Closure<B, F> {
    consume: Consume,
    binder: B,
    kernel: F,
}

// SAFETY: see `Task::consume_closure`.
unsafe impl<B: Send, F: Send> Payload for Closure<B, F> {
    const KIND: Kind = Kind::Closure;
}

impl<B: Bind, F: Send + 'static> Closure<B, F> {
    #[inline]
    pub fn new<R: KernelResult>(binder: B, kernel: F) -> Self
    where
        F: for<'k> FnOnce(B::Data<'k>) -> R,
    {
        let consume: Consume = |payload, args| {
            // SAFETY: the caller passes this payload, once.
            let Self { binder, kernel, .. } = unsafe { payload.cast::<Self>().read() };
            outcome(move || match args {
                // SAFETY: the caller passes the task's arguments, whose waits are over.
                Some(mut args) => kernel(unsafe { binder.bind(&mut args) }).into_result(),
                None => Ok(()),
            })
        };
        Self { consume, binder, kernel }
    }
}

/// A group member's closure. It must be given that member's arguments, once their waits are over.
pub(super) type MemberClosure = Box<dyn FnOnce(&[RawArg], &mut Member<'_>) -> Outcome + Send>;

pub fn member_closure<B: Bind, R: KernelResult>(
    binder: B,
    kernel: impl for<'k> FnOnce(B::Data<'k>, &mut Member<'_>) -> R + Send + 'static,
) -> MemberClosure {
    Box::new(move |mut args, member| {
        // SAFETY: the only caller is `Task::run_member`, which keeps the type's contract.
        outcome(|| kernel(unsafe { binder.bind(&mut args) }, member).into_result())
    })
}

#[inline]
fn outcome(kernel: impl FnOnce() -> Result<(), user_code::KernelError>) -> Outcome {
    match user_code::catch(kernel) {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => Err(Reason::Error(error).into()),
        Err(message) => Err(Reason::Panic(message).into()),
    }
}
