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

use super::alias::check_aliases;
use super::entry::{EntryId, NO_ENTRY, Side};
use super::index::{Arenas, Index};
use super::table::Table;
use crate::sync::shim::CHAOS;
use crate::task::{Lane, Ledger, MAX_VIEWS, Ticket, Wait};
use crate::tensor::{Access, Owners, RawArg, Region, Storage};
use crate::{Error, Result};

/// Idle entries are kept, for views that come round again, until there are this many.
const FIRST_CAPACITY: usize = if CHAOS { 8 } else { 4096 };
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

/// What [`TensorMap::look_up`] passes on to [`TensorMap::record`].
#[derive(Clone, Copy)]
pub struct Found {
    /// Whether every entry is indexed already, and conflicts with no other.
    is_settled: bool,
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

    /// Finds the entry of each argument, and refuses those that are flawed, foreign or aliased.
    /// No later task can tell that this was called.
    #[inline(always)]
    pub fn look_up(
        &mut self,
        args: &mut [RawArg],
        owners: Owners<'_>,
        ledger: Ledger<'_>,
    ) -> Result<Found> {
        let is_settled = self.find_settled(args, owners);
        if !is_settled {
            self.find_any(args, owners, ledger)?;
        }
        Ok(Found { is_settled })
    }

    /// Fills in the entries if they are all there already, indexed, and overlap no others. That
    /// takes the place of the checks, since only checked arguments ever get entries.
    #[inline(always)]
    fn find_settled(&self, args: &mut [RawArg], owners: Owners<'_>) -> bool {
        let (table, tracks) = (&self.arenas.table, &self.tracks[..]);
        // Settled entries overlap only if they are the same, so a bit for each rules out aliases.
        let (mut used, mut written, mut clashes) = (0, 0, 0);
        for arg in args.iter_mut() {
            if !arg.is_guarded() {
                if arg.is_frozen_of(owners) {
                    continue;
                }
                return false;
            }
            let Some((id, entry)) = table.find(arg.region) else { return false };
            let (bit, index) = (1u64 << (id % 64), &tracks[entry.track as usize].index);
            arg.word = id;
            if arg.access.writes() {
                if !index.is_settled(entry, Side::Writes) {
                    return false;
                }
                (clashes, written) = (clashes | used & bit, written | bit);
            } else if index.is_settled(entry, Side::Reads) {
                clashes |= written & bit;
            } else {
                return false;
            }
            used |= bit;
        }
        clashes == 0
    }

    #[inline(never)]
    fn find_any(
        &mut self,
        args: &mut [RawArg],
        owners: Owners<'_>,
        ledger: Ledger<'_>,
    ) -> Result<()> {
        args.iter().enumerate().try_for_each(|(index, arg)| arg.check(index, owners))?;
        check_aliases(args)?;
        if self.arenas.table.len() + args.len() > self.capacity {
            self.make_room(args.len(), ledger)?;
        }
        for arg in args.iter_mut().filter(|arg| arg.access != Access::ReadFrozen) {
            // Other accesses only keep the tensor alive, as readers of its empty region.
            let region = if arg.is_guarded() { arg.region } else { arg.region.emptied() };
            let known = self.arenas.table.find(region).map(|(id, _)| id);
            arg.word = known.unwrap_or_else(|| self.add_entry(region, ledger.lane));
        }
        Ok(())
    }

    /// Records the accesses of task `ticket`, which have just been looked up. Fills in their words
    /// and appends their waits.
    #[inline(always)]
    pub fn record(
        &mut self,
        (args, Found { is_settled }): (&mut [RawArg], Found),
        (ledger, ticket): (Ledger<'_>, Ticket),
        waits: &mut Vec<Wait>,
    ) {
        if is_settled {
            return self.arenas.table.access(args, ledger, ticket, waits);
        }
        for arg in args {
            self.index(arg, &mut Query { ledger, ticket, waits });
            self.arenas.table.access(std::slice::from_mut(arg), ledger, ticket, waits);
        }
    }

    /// Indexes an argument's entry, and waits for the other entries in its way.
    #[inline(never)]
    fn index(&mut self, arg: &RawArg, query: &mut Query<'_>) {
        if arg.region.is_empty() {
            return;
        }
        if arg.access == Access::ReadUnguarded {
            self.wait_without_trace(arg.region, false, query);
        } else if arg.is_guarded() {
            let (id, writes) = (arg.word, arg.access.writes());
            let side = if writes { Side::Writes } else { Side::Reads };
            let track = self.arenas.table[id].track as usize;
            if self.tracks[track].index.admit(id, side, &mut self.arenas) {
                self.wait_for_overlaps(track, arg.region, Some(id), writes, query);
            }
            self.tracks[track].index.insert(id, side, &mut self.arenas);
        }
    }

    /// Appends what the host must wait for before it reads `region`, or before it `writes` it.
    pub fn host_waits(
        &mut self,
        region: Region,
        writes: bool,
        ledger: Ledger<'_>,
        waits: &mut Vec<Wait>,
    ) {
        if !region.is_empty() {
            self.wait_without_trace(
                region,
                writes,
                &mut Query { ledger, ticket: Ticket::HOST, waits },
            );
        }
    }

    /// Drops the entries of `storage`. If one is not idle, stops and returns what it waits for.
    pub fn forget(&mut self, storage: &Storage, ledger: Ledger<'_>) -> Result<(), Wait> {
        let track = storage.track.load(Ordering::Relaxed);
        if track == Storage::UNTRACKED {
            return Ok(());
        }
        while let id = self.tracks[track as usize].first_entry
            && id != NO_ENTRY
        {
            let mut unfinished = Ok(());
            for side in Side::BOTH {
                self.arenas.table[id].waits(id, side, ledger, |wait| {
                    if !ledger.lane.is_over(wait) {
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

    fn add_entry(&mut self, region: Region, lane: &Lane) -> EntryId {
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
        self.arenas.table.insert(region, track, first, lane)
    }

    /// Evicts the entry under the hand if it is idle. Makes more room if most of a lap was not.
    fn advance_hand(&mut self, ledger: Ledger<'_>) {
        let (id, table) = (self.hand, &self.arenas.table);
        self.hand += 1;
        if self.hand == table.id_bound() {
            self.capacity = self.capacity.max(2 * self.busy_this_lap).min(MAX_VIEWS);
            (self.hand, self.busy_this_lap) = (0, 0);
        }
        if !table.is_in_use(id) {
            return;
        }
        if table[id].is_idle(id, ledger) {
            self.evict(id);
        } else {
            self.busy_this_lap += 1;
        }
    }

    /// Evicts a few entries for each of the `needed` that may be added, or all it can at the limit.
    #[inline(never)]
    fn make_room(&mut self, needed: usize, ledger: Ledger<'_>) -> Result<()> {
        let lap = self.arenas.table.id_bound() as usize;
        for step in 0..lap {
            let limit = if step < EVICTION_STEPS * needed { self.capacity } else { MAX_VIEWS };
            if self.arenas.table.len() + needed <= limit {
                break;
            }
            self.advance_hand(ledger);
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
