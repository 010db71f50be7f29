//! Checking that a kernel can run where it is sent, with what it is given.

use doorbell_hal::{DeviceId, Kernel, MAX_ARGS};

use crate::ready::Board;
use crate::task::{DeviceCall, Route};
use crate::tensor::RawArg;
use crate::{Error, Result};

/// The route to `worker`, or to any worker, for a kernel of `device` or else a closure.
#[inline]
pub fn route(
    board: &Board,
    worker: Option<usize>,
    device: Option<&DeviceId>,
    kernel: &'static str,
) -> Result<Route> {
    match (worker, board.pool_of(device)) {
        (None, Some(pool)) => Ok(Route::Pool(pool)),
        (None, None) => Err(Error::NoWorker { kernel }),
        (Some(worker), pool) => match board.posts.get(worker) {
            Some(post) if Some(post.pool) == pool => Ok(Route::Worker(worker as u8)),
            Some(_) => Err(Error::WrongWorker { worker, kernel }),
            None => Err(Error::UnknownWorker { worker, workers: board.posts.len() }),
        },
    }
}

#[inline]
pub fn check_arg_count(given: usize) -> Result<()> {
    if given > MAX_ARGS { Err(Error::TooManyArguments { given }) } else { Ok(()) }
}

/// The call of `kernel` on `args`, the first of which is argument number `first`.
pub fn device_call(
    kernel: &Kernel,
    args: &[RawArg],
    first: usize,
    scalars: &[u64],
) -> Result<DeviceCall> {
    check_arg_count(args.len())?;
    let given = scalars.len();
    let scalars = scalars.try_into().map_err(|_| Error::TooManyScalars { given })?;
    let params = args.iter().map(|arg| (arg.region.storage().element, arg.access.mode()));
    kernel
        .signature
        .check(params, given)
        .map_err(|mismatch| Error::Signature { kernel: kernel.name, mismatch })?;
    if let Some(index) = args.iter().position(|arg| arg.region.storage().heap_offset.is_none()) {
        return Err(Error::Unreachable { arg: first + index });
    }
    Ok(DeviceCall { kernel: kernel.number, args: args.len() as u8, scalars })
}
