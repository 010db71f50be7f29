use std::io;
use std::marker::PhantomData;
use std::ops::Deref;

use doorbell_hal::Mapping;

/// A fixed array that takes up memory only where it has been used. Its items are never dropped.
pub struct Arena<T> {
    mapping: Mapping,
    len: usize,
    items: PhantomData<T>,
}

impl<T> Arena<T> {
    /// # Safety
    ///
    /// All zeroes is a valid `T`.
    pub unsafe fn zeroed(len: usize) -> io::Result<Self> {
        Ok(Self {
            mapping: Mapping::new(len.saturating_mul(size_of::<T>()))?,
            len,
            items: PhantomData,
        })
    }
}

impl<T> Deref for Arena<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned and holds `len` items, valid since `zeroed`.
        unsafe { std::slice::from_raw_parts(self.mapping.base().cast().as_ptr(), self.len) }
    }
}
