//! From the arguments that a task declares to the references that its kernel gets.

use std::marker::PhantomData;

use doorbell_hal::{Element, Operand, Shared};

use super::{Arg, Form, RawArg, lends};

/// The arguments of a task: one [`Arg`], a tuple of `Args`, or an array, slice or vector of `Arg`s.
///
/// The kernel gets the same structure with a reference in place of each `Arg`, except that a slice
/// or vector becomes a [`List`].
pub trait Args: sealed::Sealed {
    #[doc(hidden)]
    type Binder: Bind;

    /// Appends the arguments to `raw` and returns what can turn them back into references.
    #[doc(hidden)]
    fn declare(self, raw: &mut Vec<RawArg>) -> Self::Binder;
}

/// What a kernel gets for the arguments `A`.
pub type Data<'k, A> = <<A as Args>::Binder as Bind>::Data<'k>;

mod sealed {
    pub trait Sealed {}
}

/// What is left of [`Args`] once the borrows of the handles have ended.
pub trait Bind: Copy + Send + 'static {
    /// Whether any of the arguments can be a `shared` access.
    const MAY_SHARE: bool;

    type Data<'k>;

    /// Takes this binder's arguments off the front of `raw`.
    ///
    /// # Safety
    ///
    /// They are the ones that `declare` appended, and their accesses are granted for `'k`.
    unsafe fn bind<'k>(self, raw: &mut &'k [RawArg]) -> Self::Data<'k>;
}

/// Turns one argument into a reference.
pub trait Lend: 'static {
    const MAY_SHARE: bool = false;

    type Data<'k>;

    /// # Safety
    ///
    /// `arg` came from an [`Arg`] with these markers, and its access is granted for `'k`.
    unsafe fn lend<'k>(arg: &RawArg) -> Self::Data<'k>;
}

impl<T: Element, F: Form> Lend for (T, F, lends::Ref) {
    type Data<'k> = F::Ref<'k, T>;

    #[inline]
    unsafe fn lend<'k>(arg: &RawArg) -> Self::Data<'k> {
        // SAFETY: the caller's promise.
        unsafe { F::lend(arg.region.first_element::<T>(), arg.region) }
    }
}

impl<T: Element, F: Form> Lend for (T, F, lends::Mut) {
    type Data<'k> = F::Mut<'k, T>;

    #[inline]
    unsafe fn lend<'k>(arg: &RawArg) -> Self::Data<'k> {
        // SAFETY: the caller's promise.
        unsafe { F::lend_mut(arg.region.first_element::<T>(), arg.region) }
    }
}

impl<T: Element, F: Form> Lend for (T, F, lends::Cells) {
    const MAY_SHARE: bool = true;
    type Data<'k> = F::Ref<'k, Shared<T>>;

    #[inline]
    unsafe fn lend<'k>(arg: &RawArg) -> Self::Data<'k> {
        // SAFETY: the caller's promise; `Shared<T>` has the layout of `T`.
        unsafe { F::lend(arg.region.first_element::<T>().cast(), arg.region) }
    }
}

impl<T: Element, F: Form> Lend for (T, F, lends::Operand) {
    const MAY_SHARE: bool = true;
    type Data<'k> = Operand<'k, T>;

    unsafe fn lend<'k>(RawArg { region, access, .. }: &RawArg) -> Self::Data<'k> {
        // SAFETY: the caller's promise.
        unsafe { Operand::new(access.mode(), region.first_element(), region.geometry()) }
    }
}

/// Binds one argument.
#[derive(Debug)]
pub struct One<K>(PhantomData<fn() -> K>);

impl<K> Clone for One<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for One<K> {}

impl<K: Lend> Bind for One<K> {
    const MAY_SHARE: bool = K::MAY_SHARE;
    type Data<'k> = K::Data<'k>;

    #[inline]
    unsafe fn bind<'k>(self, raw: &mut &'k [RawArg]) -> Self::Data<'k> {
        // SAFETY: the caller's promise, by which there is an argument to take.
        unsafe { K::lend(raw.split_off_first().unwrap_unchecked()) }
    }
}

impl<T, F, L> sealed::Sealed for Arg<'_, T, F, L> {}

impl<T, F, L> Args for Arg<'_, T, F, L>
where
    (T, F, L): Lend,
{
    type Binder = One<(T, F, L)>;

    #[inline]
    fn declare(self, raw: &mut Vec<RawArg>) -> Self::Binder {
        raw.push(self.raw);
        One(PhantomData)
    }
}

impl<A: Args, const N: usize> sealed::Sealed for [A; N] {}

impl<A: Args, const N: usize> Args for [A; N] {
    type Binder = [A::Binder; N];

    #[inline]
    fn declare(self, raw: &mut Vec<RawArg>) -> Self::Binder {
        self.map(|args| args.declare(raw))
    }
}

impl<B: Bind, const N: usize> Bind for [B; N] {
    const MAY_SHARE: bool = B::MAY_SHARE;
    type Data<'k> = [B::Data<'k>; N];

    #[inline]
    unsafe fn bind<'k>(self, raw: &mut &'k [RawArg]) -> Self::Data<'k> {
        // SAFETY: the caller's promise, taken in the order of `declare`.
        self.map(|binder| unsafe { binder.bind(raw) })
    }
}

/// Binds a number of arguments that is known only at run time.
#[derive(Clone, Copy, Debug)]
pub struct Many<B>(B, usize);

/// The references for a slice or vector of arguments, in order.
#[derive(Debug)]
pub struct List<'k, B> {
    binder: B,
    raw: &'k [RawArg],
}

impl<'k, B: Bind> Iterator for List<'k, B> {
    type Item = B::Data<'k>;

    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: the promise made to `Many::bind` covers each argument, and each is taken once.
        (!self.raw.is_empty()).then(|| unsafe { self.binder.bind(&mut self.raw) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.raw.len(), Some(self.raw.len()))
    }
}

impl<B: Bind> ExactSizeIterator for List<'_, B> {}

impl<B: Bind> Bind for Many<B> {
    const MAY_SHARE: bool = B::MAY_SHARE;
    type Data<'k> = List<'k, B>;

    unsafe fn bind<'k>(self, raw: &mut &'k [RawArg]) -> Self::Data<'k> {
        List { binder: self.0, raw: raw.split_off(..self.1).unwrap_or_default() }
    }
}

macro_rules! lists {
    ($($list:ty),*) => {$(
        impl<T, F, L> sealed::Sealed for $list {}

        impl<T, F, L> Args for $list
        where
            (T, F, L): Lend,
        {
            type Binder = Many<One<(T, F, L)>>;

            fn declare(self, raw: &mut Vec<RawArg>) -> Self::Binder {
                raw.extend(self.iter().map(|arg| arg.raw));
                Many(One(PhantomData), self.len())
            }
        }
    )*};
}

lists!(&[Arg<'_, T, F, L>], Vec<Arg<'_, T, F, L>>);

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($part:ident)*) => {
        impl<$($part: Args),*> sealed::Sealed for ($($part,)*) {}

        #[allow(non_snake_case, unused_variables, clippy::unused_unit, reason = "one body for every length")]
        impl<$($part: Args),*> Args for ($($part,)*) {
            type Binder = ($($part::Binder,)*);

            #[inline]
            fn declare(self, raw: &mut Vec<RawArg>) -> Self::Binder {
                let ($($part,)*) = self;
                ($($part.declare(raw),)*)
            }
        }

        #[allow(non_snake_case, unused_variables, clippy::unused_unit, reason = "one body for every length")]
        impl<$($part: Bind),*> Bind for ($($part,)*) {
            const MAY_SHARE: bool = false $(|| $part::MAY_SHARE)*;
            type Data<'k> = ($($part::Data<'k>,)*);

            #[inline]
            unsafe fn bind<'k>(self, raw: &mut &'k [RawArg]) -> Self::Data<'k> {
                let ($($part,)*) = self;
                ($(
                    // SAFETY: the caller's promise, taken in the order of `declare`.
                    unsafe { $part.bind(raw) },
                )*)
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
