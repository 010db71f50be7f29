//! Making tensors.

use doorbell_hal::Element;

use super::Stream;
use super::stream::State;
use crate::sync::Spin;
use crate::tensor::{Access, Buffer, Shape};
use crate::{Error, Event, Frozen, Result, Tensor};

/// A tensor that could not be frozen, and why.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct FreezeError<T: Element> {
    /// The tensor, as it was.
    pub tensor: Tensor<T>,
    /// Why.
    pub error: Error,
}

impl<T: Element> From<FreezeError<T>> for Error {
    fn from(failed: FreezeError<T>) -> Self {
        failed.error
    }
}

impl Stream {
    /// A tensor that takes over `values` without a copy. Devices cannot reach it.
    ///
    /// # Errors
    ///
    /// If `shape` does not hold that many elements.
    pub fn tensor<T: Element>(
        &self,
        shape: impl AsRef<[usize]>,
        values: Vec<T>,
    ) -> Result<Tensor<T>> {
        self.hub.engine.lifecycle.ensure_running()?;
        self.collect();
        Tensor::from_vec(&self.owner, shape.as_ref(), values)
    }

    /// A zeroed tensor on the runtime's heap.
    ///
    /// If the heap is full, this waits for as long as dropped tensors may still free enough.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] at once if they cannot.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.allocate(Shape::of::<T>(shape.as_ref())?, true)
    }

    /// As [`zeros`](Self::zeros), but the elements are whatever an earlier tensor of any stream left.
    pub fn scratch<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.allocate(Shape::of::<T>(shape.as_ref())?, false)
    }

    /// As [`zeros`](Self::zeros), but holding a copy of `values`.
    pub fn copy_of<T: Element>(
        &self,
        shape: impl AsRef<[usize]>,
        values: &[T],
    ) -> Result<Tensor<T>> {
        let tensor = self.allocate(Shape::holding::<T>(shape.as_ref(), values.len())?, false)?;
        let whole = tensor.read().raw.region;
        // SAFETY: the tensor is new, and holds as many elements as `values`.
        unsafe {
            whole
                .first_element::<T>()
                .as_ptr()
                .copy_from_nonoverlapping(values.as_ptr(), values.len());
        };
        Ok(tensor)
    }

    /// An event that no task has signalled yet.
    pub fn event(&self) -> Result<Event> {
        self.tensor([1], vec![0]).map(Event)
    }

    /// Waits for every task that uses `tensor`, then makes it read-only and open to all streams.
    ///
    /// # Errors
    ///
    /// If it has other handles, is spoiled, or is another stream's. The error gives it back.
    pub fn freeze<T: Element>(&mut self, tensor: Tensor<T>) -> Result<Frozen<T>, FreezeError<T>> {
        match self.let_go(&tensor) {
            // SAFETY: `let_go` has seen to all of it.
            Ok(()) => Ok(unsafe { tensor.into_frozen(&self.hub.frozen) }),
            Err(error) => Err(FreezeError { tensor, error }),
        }
    }

    /// Waits until `tensor` is the only thing that refers to its elements, and they are sound.
    fn let_go<T: Element>(&self, tensor: &Tensor<T>) -> Result<()> {
        if !tensor.is_only_handle() {
            return Err(Error::StillShared);
        }
        let region = self.acquire(tensor.view(), Access::Read)?;
        let State { map, holdings, .. } = &mut *self.state.borrow_mut();
        while let Err(wait) = map.forget(region.storage(), holdings.window.ledger(&self.lane)) {
            self.wait_for(wait, self.begin_call()?)?;
        }
        Ok(())
    }

    fn allocate<T: Element>(&self, shape: Shape, zeroed: bool) -> Result<Tensor<T>> {
        let may_wait = self.begin_call()?;
        self.collect();
        let engine = &self.hub.engine;
        let allocate = || Buffer::allocate::<T>(&engine.store.heap, shape.len(), zeroed);
        let after_sweeping = || {
            engine.lifecycle.ensure_running()?;
            let pending = engine.sweep();
            allocate().map_or_else(
                || {
                    engine
                        .store
                        .heap
                        .ensure_could_fit(shape.len() * size_of::<T>(), pending)
                        .and(Err(Error::WouldBlock))
                },
                Ok,
            )
        };
        let mut buffer = allocate().map_or_else(after_sweeping, Ok);
        let must_wait = |buffer: &Result<_>| may_wait && matches!(buffer, Err(Error::WouldBlock));
        if must_wait(&buffer) {
            engine.store.progress.wait(Spin::NEVER, || {
                buffer = after_sweeping();
                !must_wait(&buffer)
            });
        }
        // SAFETY: the buffer was made for this shape and type, from this stream's heap.
        Ok(unsafe { Tensor::new(&self.owner, shape, buffer?) })
    }
}
