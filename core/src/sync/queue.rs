//! An unbounded lock-free queue that never allocates: a ring, and behind it a linked overflow.
//!
//! The overflow is two stacks threaded through links that the values' owners provide. Producers
//! push on `incoming`. Consumers pop from `outgoing`, and when that is empty one of them moves
//! `incoming` over, reversed. While anything is in the overflow, producers pass the ring by and
//! consumers empty the ring first, so no value is overtaken for ever.

use crossbeam_utils::CachePadded;

use super::ring::Ring;
use super::shim::{AtomicU32, AtomicU64, Ordering};

/// The end of a linked list.
pub const NO_LINK: u32 = u32::MAX;

/// Gives each value a link, which is the queue's while the value is in it and readable for ever.
pub trait Links {
    fn link(&self, value: u32) -> &AtomicU32;
}

pub struct Queue {
    ring: Ring,
    overflow: CachePadded<Overflow>,
}

struct Overflow {
    /// Counts a value from before it is pushed until after it is popped.
    len: AtomicU32,
    incoming: AtomicU32,
    /// The top value, under a count of changes that defeats ABA.
    outgoing: AtomicU64,
}

impl Queue {
    /// A queue that is fastest while it holds no more than `capacity` values.
    pub fn new(capacity: usize) -> Self {
        let overflow = Overflow {
            len: AtomicU32::new(0),
            incoming: AtomicU32::new(NO_LINK),
            outgoing: AtomicU64::new(NO_LINK.into()),
        };
        Self { ring: Ring::new(capacity), overflow: overflow.into() }
    }

    /// Appends `value` with a read-modify-write.
    #[inline]
    pub fn push(&self, value: u32, links: &impl Links) {
        if !self.overflow.is_empty() || !self.ring.push(value) {
            self.overflow.push(value, links);
        }
    }

    #[inline]
    pub fn pop(&self, links: &impl Links) -> Option<u32> {
        self.ring
            .pop()
            .or_else(|| if self.overflow.is_empty() { None } else { self.overflow.pop(links) })
    }

    /// A value that is likely to be popped `distance` places from now.
    #[inline]
    pub fn peek(&self, distance: u64) -> Option<u32> {
        self.ring.peek(distance)
    }

    /// About how many values can be [peeked](Self::peek) at, up to `limit`.
    pub fn len_up_to(&self, limit: u64) -> u64 {
        self.ring.len_up_to(limit)
    }

    /// `false` also while a value is on its way through the overflow, so that nobody parks on it.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.overflow.is_empty()
    }
}

impl Overflow {
    #[inline]
    fn is_empty(&self) -> bool {
        self.len.load(Ordering::Relaxed) == 0
    }

    #[cold]
    fn push(&self, value: u32, links: &impl Links) {
        self.len.fetch_add(1, Ordering::Relaxed);
        // Pairs with the swap in `turn_over`.
        let _ = self.incoming.fetch_update(Ordering::Release, Ordering::Relaxed, |top| {
            links.link(value).store(top, Ordering::Relaxed);
            Some(value)
        });
    }

    #[cold]
    fn pop(&self, links: &impl Links) -> Option<u32> {
        loop {
            // Pairs with the update in `turn_over`.
            let popped = self.outgoing.fetch_update(Ordering::Acquire, Ordering::Acquire, |word| {
                let top = word as u32;
                (top != NO_LINK).then(|| with_top(word, links.link(top).load(Ordering::Relaxed)))
            });
            if let Ok(word) = popped {
                self.len.fetch_sub(1, Ordering::Relaxed);
                return Some(word as u32);
            }
            self.turn_over(links)?;
        }
    }

    /// Moves `incoming` to `outgoing`, or returns `None` if it is empty.
    fn turn_over(&self, links: &impl Links) -> Option<()> {
        // Pairs with the update in `push`.
        let newest = self.incoming.swap(NO_LINK, Ordering::Acquire);
        let (mut oldest, mut rest) = (NO_LINK, newest);
        while rest != NO_LINK {
            let older = links.link(rest).swap(oldest, Ordering::Relaxed);
            (oldest, rest) = (rest, older);
        }
        (newest != NO_LINK).then(|| {
            // Pairs with the update in `pop`.
            let _ = self.outgoing.fetch_update(Ordering::Release, Ordering::Relaxed, |word| {
                links.link(newest).store(word as u32, Ordering::Relaxed);
                Some(with_top(word, oldest))
            });
        })
    }
}

fn with_top(word: u64, top: u32) -> u64 {
    (word >> 32).wrapping_add(1) << 32 | u64::from(top)
}
