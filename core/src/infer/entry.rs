use super::index::Place;
use crate::task::{Count, Lane, Ticket, Wait, Window};
use crate::tensor::Region;

pub type EntryId = u32;
pub const NO_ENTRY: EntryId = EntryId::MAX;

/// The two kinds of access, which are indexed apart because readers need not find each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Writes,
    Reads,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Writes, Self::Reads];
}

/// What the stream knows of its tasks' progress.
#[derive(Clone, Copy)]
pub struct Ledger<'a> {
    pub window: &'a Window,
    pub lane: &'a Lane,
}

/// The current version of one view: its last writer, and the reads issued since.
#[repr(C, align(64))]
pub struct Entry {
    pub region: Region,
    pub writer: Ticket,
    /// The latest read since the write, or `NONE`.
    pub reader: Ticket,
    /// All the reads ever issued against this entry's word, which counts the finished ones.
    pub reads: Count,
    pub track: u32,
    /// Where each side is in its track's index.
    pub places: [Place; 2],
    /// Whether `reader` has company.
    pub has_several_readers: bool,
    /// Whether it is indexed as a tile of its track's tiling.
    pub is_tile: bool,
}

impl Entry {
    #[inline]
    pub fn new(region: Region, track: u32, reads: Count) -> Self {
        Self {
            region,
            writer: Ticket::NONE,
            reader: Ticket::NONE,
            reads,
            track,
            places: [Place::NOWHERE; 2],
            has_several_readers: false,
            is_tile: false,
        }
    }

    #[inline]
    pub fn is_indexed(&self, side: Side) -> bool {
        self.places[side as usize] != Place::NOWHERE
    }

    /// Passes to `wait` what must be over for one side's accesses to have finished.
    #[inline]
    pub fn waits(&self, id: EntryId, side: Side, ledger: Ledger<'_>, mut wait: impl FnMut(Wait)) {
        let last = if side == Side::Writes { self.writer } else { self.reader };
        // The latest reader comes first: whoever then goes on to the count waits for the same
        // value as everyone else there, so a bump never has a crowd to look through.
        if let Some(end) = ledger.window.end_of(last) {
            wait(end);
        }
        if side == Side::Reads && self.has_several_readers {
            wait(Wait::new(ledger.lane.view_word(id), self.reads));
        }
    }

    /// Whether one side's accesses have all finished. The task being submitted has not.
    #[inline]
    pub fn has_finished(
        &self,
        id: EntryId,
        side: Side,
        ledger: Ledger<'_>,
        current: Ticket,
    ) -> bool {
        let last = if side == Side::Writes { self.writer } else { self.reader };
        let mut finished = last != current;
        self.waits(id, side, ledger, |wait| finished = finished && ledger.lane.is_over(wait));
        finished
    }

    pub fn is_idle(&self, id: EntryId, ledger: Ledger<'_>, current: Ticket) -> bool {
        Side::BOTH.iter().all(|&side| self.has_finished(id, side, ledger, current))
    }
}
