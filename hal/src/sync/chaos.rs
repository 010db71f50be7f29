//! Atomics that stumble: before each step a thread may spin, yield or sleep.
//!
//! With the `chaos` feature these take the place of the standard ones in every lock-free protocol.

use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::{self, Ordering};
use std::time::Duration;

/// The place in the source of one atomic step.
pub type Point = &'static Location<'static>;

type Hook = Box<dyn FnMut(Point)>;

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

/// Has this thread call `hook` before each of its steps, instead of stumbling at random.
pub fn set_hook(hook: impl FnMut(Point) + 'static) {
    HOOK.set(Some(Box::new(hook)));
}

#[track_caller]
fn step() {
    if let Ok(Some(mut hook)) = HOOK.try_with(Cell::take) {
        hook(Location::caller());
        return HOOK.set(Some(hook));
    }
    match fastrand::u16(..) {
        0..8 => std::thread::sleep(Duration::from_micros(100)),
        8..256 => std::thread::yield_now(),
        256..2048 => (0..fastrand::u8(..32)).for_each(|_| std::hint::spin_loop()),
        _ => {}
    }
}

/// The word itself, for a system call, which is a step too.
#[track_caller]
pub(super) fn futex_word(word: &AtomicU32) -> &atomic::AtomicU32 {
    step();
    &word.0
}

macro_rules! atomics {
    ($($name:ident: $value:ty { $($update:ident)* })*) => {$(
        #[doc(hidden)]
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub struct $name(atomic::$name);

        impl $name {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub fn get_mut(&mut self) -> &mut $value {
                self.0.get_mut()
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $value {
                step();
                self.0.load(order)
            }

            #[track_caller]
            pub fn store(&self, value: $value, order: Ordering) {
                step();
                self.0.store(value, order);
            }

            #[track_caller]
            pub fn compare_exchange(&self, old: $value, new: $value, success: Ordering, failure: Ordering) -> Result<$value, $value> {
                step();
                self.0.compare_exchange(old, new, success, failure)
            }

            #[track_caller]
            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                loop {
                    match self.compare_exchange(old, change(old).ok_or(old)?, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(current) => old = current,
                    }
                }
            }

            $(#[track_caller]
            pub fn $update(&self, value: $value, order: Ordering) -> $value {
                step();
                self.0.$update(value, order)
            })*
        }
    )*};
}

atomics! {
    AtomicBool: bool { swap }
    AtomicU8: u8 { swap fetch_max }
    AtomicU32: u32 { swap fetch_add fetch_sub fetch_or fetch_and }
    AtomicU64: u64 { swap fetch_add fetch_sub fetch_or fetch_and }
}
