//! The tensor map: for each view in use, who wrote it last and how many have read it since.
//!
//! Views are never split. Each distinct one is an entry, and an access waits for its own entry and
//! for the unfinished entries that it conflicts with:
//!
//! - a read waits for their writers, then counts itself on its entry's word;
//! - a write waits for their writers and for their words to count every read issued so far.
//!
//! So write-after-read costs one comparison however many readers there are. Later reads cannot
//! inflate a count that a writer waits for, because they wait for that writer.
//!
//! Only the stream touches the map, and it does no atomic read-modify-write.

use std::sync::atomic::Ordering;

use super::entry::{EntryId, Ledger, NO_ENTRY, Side};
use super::index::{Arenas, Index};
use super::table::Table;
use crate::task::{Lane, MAX_VIEWS, Ticket, Wait, Window};
use crate::tensor::{Access, RawArg, Region, Storage};
use crate::{Error, Result};

/// Idle entries are kept, for views that come round again, until there are this many.
const FIRST_CAPACITY: usize = 4096;
/// How many entries are looked at for eviction before one more is let in.
const EVICTION_STEPS: usize = 4;

/// What the map knows of one tensor.
#[repr(C)]
struct Track {
    index: Index,
    first_entry: EntryId,
}

pub struct TensorMap {
    arenas: Arenas,
    tracks: Vec<Track>,
    vacant_tracks: Vec<u32>,
    capacity: usize,
    /// Eviction goes round the entries like a clock's hand.
    hand: EntryId,
    busy_this_lap: usize,
    found: Vec<EntryId>,
}

/// The task whose waits are being gathered.
struct Query<'a> {
    ledger: Ledger<'a>,
    ticket: Ticket,
    waits: &'a mut Vec<Wait>,
}

impl TensorMap {
    pub fn new() -> Self {
        let (arenas, tracks, vacant_tracks, found) = Default::default();
        Self {
            arenas,
            tracks,
            vacant_tracks,
            capacity: FIRST_CAPACITY,
            hand: 0,
            busy_this_lap: 0,
            found,
        }
    }

    /// Records the accesses of the window's next task, fills in their words and appends its waits.
    ///
    /// The arguments must be the stream's own, and must not alias. On error nothing has changed.
    #[inline]
    pub fn record(
        &mut self,
        (window, lane): (&Window, &Lane),
        args: &mut [RawArg],
        waits: &mut Vec<Wait>,
    ) -> Result<()> {
        let query =
            &mut Query { ledger: Ledger { window, lane }, ticket: window.next_ticket(), waits };
        if self.arenas.table.len() + args.len() > MAX_VIEWS {
            self.evict_all_idle(args.len(), query)?;
        }
        for arg in args {
            let region = arg.region;
            match arg.access {
                Access::ReadFrozen => {}
                _ if region.is_empty() => arg.word = self.keep_alive(region, query),
                Access::Read => arg.word = self.read(region, query),
                Access::Write | Access::ReadWrite | Access::Shared => self.write(region, query),
                Access::Untracked => arg.word = self.keep_alive(region, query),
                Access::ReadUnguarded => {
                    self.wait_without_trace(region, false, query);
                    arg.word = self.keep_alive(region, query);
                }
            }
        }
        Ok(())
    }

    /// Appends what the host must wait for before it reads `region`, or before it `writes` it.
    pub fn host_waits(
        &mut self,
        (window, lane): (&Window, &Lane),
        (region, writes): (Region, bool),
        waits: &mut Vec<Wait>,
    ) {
        let query = &mut Query { ledger: Ledger { window, lane }, ticket: Ticket::HOST, waits };
        if !region.is_empty() {
            self.wait_without_trace(region, writes, query);
        }
    }

    /// Drops the entries of `storage`. If one is not idle, stops and returns what it waits for.
    pub fn forget(
        &mut self,
        (window, lane): (&Window, &Lane),
        storage: &Storage,
    ) -> Result<(), Wait> {
        let (ledger, track) = (Ledger { window, lane }, storage.track.load(Ordering::Relaxed));
        if track == Storage::UNTRACKED {
            return Ok(());
        }
        while let id = self.tracks[track as usize].first_entry
            && id != NO_ENTRY
        {
            let mut unfinished = Ok(());
            for side in Side::BOTH {
                self.arenas.table[id].waits(id, side, ledger, |wait| {
                    if !lane.is_over(wait) {
                        unfinished = Err(wait);
                    }
                });
            }
            unfinished?;
            self.evict(id);
        }
        self.tracks[track as usize].index.reset();
        self.vacant_tracks.push(track);
        storage.track.store(Storage::UNTRACKED, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    fn read(&mut self, region: Region, query: &mut Query<'_>) -> u32 {
        let id = self.enter(region, Side::Reads, query);
        self.arenas.table[id].waits(id, Side::Writes, query.ledger, |wait| query.waits.push(wait));
        self.count_read(id, query)
    }

    #[inline]
    fn write(&mut self, region: Region, query: &mut Query<'_>) {
        let id = self.enter(region, Side::Writes, query);
        let entry = &mut self.arenas.table[id];
        // Readers have waited for the writer, so they stand in for it.
        let side = if entry.reader == Ticket::NONE { Side::Writes } else { Side::Reads };
        entry.waits(id, side, query.ledger, |wait| query.waits.push(wait));
        (entry.writer, entry.reader, entry.has_several_readers) =
            (query.ticket, Ticket::NONE, false);
    }

    /// Counts the task as a reader of the tensor's empty region, which only `forget` waits for.
    fn keep_alive(&mut self, region: Region, query: &mut Query<'_>) -> u32 {
        let id = self.entry(region.emptied(), query);
        self.count_read(id, query)
    }

    #[inline]
    fn count_read(&mut self, id: EntryId, query: &Query<'_>) -> u32 {
        let entry = &mut self.arenas.table[id];
        if entry.reader == query.ticket {
            return RawArg::NO_WORD;
        }
        entry.has_several_readers = entry.reader != Ticket::NONE;
        (entry.reader, entry.reads) = (query.ticket, entry.reads.next());
        query.ledger.lane.view_word(id)
    }

    /// Finds the entry for an access, waits for the other entries in its way, and indexes it.
    #[inline]
    fn enter(&mut self, region: Region, side: Side, query: &mut Query<'_>) -> EntryId {
        let id = self.entry(region, query);
        let (track, writes) = (self.arenas.table[id].track as usize, side == Side::Writes);
        if self.tracks[track].index.admit(id, writes, &mut self.arenas) {
            self.wait_for_overlaps(track, region, Some(id), writes, query);
        }
        self.tracks[track].index.insert(id, side, &mut self.arenas);
        id
    }

    /// Waits as an access would, but leaves nothing for later ones to find.
    fn wait_without_trace(&mut self, region: Region, writes: bool, query: &mut Query<'_>) {
        let track = region.storage().track.load(Ordering::Relaxed);
        if track != Storage::UNTRACKED {
            self.wait_for_overlaps(track as usize, region, None, writes, query);
        }
    }

    fn wait_for_overlaps(
        &mut self,
        track: usize,
        region: Region,
        own: Option<EntryId>,
        writes: bool,
        &mut Query { ledger, ticket, ref mut waits }: &mut Query<'_>,
    ) {
        let Self { arenas, tracks, found, .. } = self;
        let index = &mut tracks[track].index;
        let is_tile = own.is_some_and(|id| arenas.table[id].is_tile);
        for &side in &Side::BOTH[..if writes { 2 } else { 1 }] {
            let has_finished = |table: &Table, id| table[id].has_finished(id, side, ledger, ticket);
            index.search((region, is_tile), side, arenas, has_finished, found);
            for id in found.drain(..).filter(|&id| Some(id) != own) {
                let entry = &arenas.table[id];
                let finished = has_finished(&arenas.table, id);
                if !finished {
                    entry.waits(id, side, ledger, |wait| waits.push(wait));
                }
                // Whatever conflicts with a view that this write covers will find the write.
                if finished || (writes && own.is_some() && region.covers(entry.region)) {
                    index.remove(id, side, arenas);
                }
            }
        }
    }

    #[inline]
    fn entry(&mut self, region: Region, query: &Query<'_>) -> EntryId {
        self.arenas.table.find(region).unwrap_or_else(|| self.add_entry(region, query))
    }

    #[inline(never)]
    fn add_entry(&mut self, region: Region, query: &Query<'_>) -> EntryId {
        for _ in 0..EVICTION_STEPS {
            if self.arenas.table.len() >= self.capacity {
                self.advance_hand(query);
            }
        }
        let storage = region.storage();
        let mut track = storage.track.load(Ordering::Relaxed);
        if track == Storage::UNTRACKED {
            track = self.vacant_tracks.pop().unwrap_or_else(|| {
                self.tracks.push(Track { index: Index::default(), first_entry: NO_ENTRY });
                self.tracks.len() as u32 - 1
            });
            storage.track.store(track, Ordering::Relaxed);
        }
        let first = &mut self.tracks[track as usize].first_entry;
        self.arenas.table.insert(region, track, first, query.ledger.lane)
    }

    /// Evicts the entry under the hand if it is idle. Makes more room if most of a lap was not.
    fn advance_hand(&mut self, query: &Query<'_>) {
        let (id, table) = (self.hand, &self.arenas.table);
        self.hand += 1;
        if self.hand == table.id_bound() {
            self.capacity = self.capacity.max(2 * self.busy_this_lap);
            (self.hand, self.busy_this_lap) = (0, 0);
        }
        if !table.is_in_use(id) {
            return;
        }
        if table[id].is_idle(id, query.ledger, query.ticket) {
            self.evict(id);
        } else {
            self.busy_this_lap += 1;
        }
    }

    #[cold]
    fn evict_all_idle(&mut self, needed: usize, query: &Query<'_>) -> Result<()> {
        for _ in 0..self.arenas.table.id_bound() {
            self.advance_hand(query);
        }
        if self.arenas.table.len() + needed > MAX_VIEWS {
            return Err(Error::TooManyViews { limit: MAX_VIEWS });
        }
        Ok(())
    }

    fn evict(&mut self, id: EntryId) {
        let track = &mut self.tracks[self.arenas.table[id].track as usize];
        for side in Side::BOTH {
            track.index.remove(id, side, &mut self.arenas);
        }
        self.arenas.table.remove(id, &mut track.first_entry);
    }
}
