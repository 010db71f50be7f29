//! A lock-free stack threaded through links that the values' owners provide, so it never allocates.
//!
//! The word holds the top value under a count of changes. A popper reads the top's link and then
//! exchanges the word; the count makes that fail if the value has been away and back meanwhile.

use super::shim::{AtomicU32, AtomicU64, Ordering};

/// The end of a linked list.
pub const NO_LINK: u32 = u32::MAX;

/// Gives each value a link, which is the stack's while the value is in it and readable for ever.
pub trait Links {
    fn link(&self, value: u32) -> &AtomicU32;
}

pub struct Stack(AtomicU64);

impl Default for Stack {
    fn default() -> Self {
        Self(AtomicU64::new(NO_LINK.into()))
    }
}

impl Stack {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.load(Ordering::Relaxed) as u32 == NO_LINK
    }

    pub fn push(&self, value: u32, links: &impl Links) {
        // Pairs with the update in `remove`.
        let _ = self.0.fetch_update(Ordering::Release, Ordering::Relaxed, |word| {
            links.link(value).store(word as u32, Ordering::Relaxed);
            Some(with_top(word, value))
        });
    }

    pub fn pop(&self, links: &impl Links) -> Option<u32> {
        self.remove(|top| links.link(top).load(Ordering::Relaxed))
    }

    /// Takes every value, newest first. Each link is read before its value is yielded.
    pub fn take_all(&self, links: &impl Links) -> impl Iterator<Item = u32> {
        let below = |&value: &u32| {
            Some(links.link(value).load(Ordering::Relaxed)).filter(|&it| it != NO_LINK)
        };
        std::iter::successors(self.remove(|_| NO_LINK), below)
    }

    /// Returns the top, if any, and puts `next(top)` in its place.
    fn remove(&self, next: impl Fn(u32) -> u32) -> Option<u32> {
        let remove = |word| (word as u32 != NO_LINK).then(|| with_top(word, next(word as u32)));
        // Pairs with the update in `push`.
        self.0
            .fetch_update(Ordering::Acquire, Ordering::Acquire, remove)
            .ok()
            .map(|word| word as u32)
    }
}

fn with_top(word: u64, top: u32) -> u64 {
    (word >> 32).wrapping_add(1) << 32 | u64::from(top)
}
