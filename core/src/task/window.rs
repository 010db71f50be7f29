//! A stream's own account of its slots. No other thread sees it.
//!
//! A slot is free again once its word has been bumped. The stream finds that out by *reaping*, many
//! slots at a time and only when it runs out, so that it seldom reads a line that a worker writes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::pool::{Block, BlockPool};
use super::record::{INLINE_BYTES, body_bytes};
use super::{Count, Group, Lane, Payload, Summary, Task, Wait};
use crate::sync::{Spin, prefetch};
use crate::tensor::RawArg;

/// Slots come into use this many at first, then by doubling.
const FIRST_SLOTS: usize = 64;
const PREFETCH_DISTANCE: usize = 8;
/// How long a stream with a full window waits for room for many tasks before it takes any room.
const PATIENCE: Duration = Duration::from_micros(500);
/// For how many refills it gives that up after it has waited in vain.
const IMPATIENT_REFILLS: u32 = 1024;
/// A task bumps a word at most once, so no count moves a quarter of its range in this many submits.
const STRIKE_OUT_PERIOD: u64 = 1 << (Count::BITS - 2);

/// Names one task of one stream: a set bit, its number and its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

impl Ticket {
    /// A task that ended before the stream began.
    pub const NONE: Self = Self(0);
    /// Stands for the host, which leaves no mark on any view.
    pub const HOST: Self = Self(2);

    #[inline]
    fn slot(self) -> u16 {
        self.0 as u16
    }
}

struct Tenancy {
    /// The task in the slot, until it is reaped.
    ticket: Ticket,
    target: Count,
    has_extras: bool,
}

/// What a task needs beyond its slot, kept until it is reaped.
#[derive(Default)]
struct Extras {
    block: Option<Block>,
    group: Option<Arc<Group>>,
}

/// What a reaped slot holds: equal to no ticket, not even `NONE`.
const VACANT: Ticket = Ticket(1);

pub struct Window {
    tenancies: Vec<Tenancy>,
    extras: Vec<Extras>,
    free: VecDeque<u16>,
    /// Oldest first.
    in_flight: VecDeque<u16>,
    submitted: u64,
    impatient_for: u32,
    blocks: BlockPool,
    spare_groups: Vec<Arc<Group>>,
}

impl Window {
    /// The window of `lane`, whose earlier tasks have all ended.
    pub fn new(lane: &Lane) -> Self {
        let size = lane.slots.len();
        let mut window = Self {
            tenancies: Vec::with_capacity(size),
            extras: Vec::with_capacity(size),
            free: VecDeque::with_capacity(size),
            in_flight: VecDeque::with_capacity(size),
            submitted: 0,
            impatient_for: 0,
            blocks: BlockPool::default(),
            spare_groups: Vec::new(),
        };
        window.commit_more(lane);
        window
    }

    fn commit_more(&mut self, lane: &Lane) {
        let old = self.tenancies.len();
        let new = (2 * old).max(FIRST_SLOTS).min(lane.slots.len());
        for slot in old..new {
            let target = lane.count(slot as u32);
            self.tenancies.push(Tenancy { ticket: VACANT, target, has_extras: false });
            self.extras.push(Extras::default());
            self.free.push_back(slot as u16);
        }
        lane.committed.fetch_max(new, Ordering::Relaxed);
    }

    /// The wait for a task's end, unless it has been reaped.
    #[inline]
    pub fn end_of(&self, ticket: Ticket) -> Option<Wait> {
        let tenancy = &self.tenancies[usize::from(ticket.slot())];
        (tenancy.ticket == ticket).then(|| Wait::new(ticket.slot().into(), tenancy.target))
    }

    #[inline]
    fn end_of_slot(&self, slot: u16) -> Wait {
        Wait::new(slot.into(), self.tenancies[usize::from(slot)].target)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        !self.free.is_empty()
    }

    /// Looks for room without waiting.
    pub fn try_make_room(&mut self, lane: &Lane) -> bool {
        self.reap_and_grow(lane);
        if !self.has_room() {
            self.reap_all(lane);
        }
        self.has_room()
    }

    /// Waits for room, unless `interrupted`.
    pub fn make_room(&mut self, lane: &Lane, spin: Spin, interrupted: impl Fn() -> bool) -> bool {
        self.reap_and_grow(lane);
        self.wait_for_many(lane, spin);
        while !self.has_room() && !self.try_make_room(lane) && !interrupted() {
            lane.host_wait(lane.nothing(), spin, None, || {
                let has_ended = |&slot: &u16| lane.is_over(self.end_of_slot(slot));
                (!lane.is_inspected() && self.in_flight.iter().any(has_ended)) || interrupted()
            });
        }
        self.has_room()
    }

    /// Taking slots one by one as they come free would trade cache lines, or wake-ups, for each.
    fn wait_for_many(&mut self, lane: &Lane, spin: Spin) {
        let many = lane.slots.len() / 4;
        if many < PREFETCH_DISTANCE || self.in_flight.len() + many / 2 <= lane.slots.len() {
            return;
        }
        if self.impatient_for > 0 {
            self.impatient_for -= 1;
            return;
        }
        let enough = self.end_of_slot(self.in_flight[many]);
        lane.host_wait(enough, spin, Some(Instant::now() + PATIENCE), || lane.is_over(enough));
        self.reap_oldest(lane);
        if self.free.len() < PREFETCH_DISTANCE {
            self.reap_all(lane);
        }
        if self.free.len() < PREFETCH_DISTANCE {
            self.impatient_for = IMPATIENT_REFILLS;
        }
    }

    fn reap_and_grow(&mut self, lane: &Lane) {
        self.reap_oldest(lane);
        if self.free.len() < self.tenancies.len() / 2 + 1 && self.tenancies.len() < lane.slots.len()
        {
            self.commit_more(lane);
        }
    }

    /// Reaps up to the oldest task that has not ended.
    fn reap_oldest(&mut self, lane: &Lane) {
        let has_ended = |slot: &&u16| lane.is_over(self.end_of_slot(**slot));
        let ended = self.in_flight.iter().take_while(has_ended).count();
        self.vacate_front(lane, ended);
    }

    /// Reaps every task that has ended, so that a slow one holds only its own slot.
    fn reap_all(&mut self, lane: &Lane) {
        // Gathers the unfinished at the back, in their order, which leaves the ended at the front.
        let mut ended = self.in_flight.len();
        for index in (0..ended).rev() {
            if !lane.is_over(self.end_of_slot(self.in_flight[index])) {
                ended -= 1;
                self.in_flight.swap(index, ended);
            }
        }
        self.vacate_front(lane, ended);
    }

    fn vacate_front(&mut self, lane: &Lane, ended: usize) {
        if ended == 0 || !lane.may_reuse_slots() {
            return;
        }
        for slot in self.in_flight.drain(..ended) {
            let tenancy = &mut self.tenancies[usize::from(slot)];
            tenancy.ticket = VACANT;
            if std::mem::take(&mut tenancy.has_extras) {
                let Extras { block, group } = std::mem::take(&mut self.extras[usize::from(slot)]);
                block.into_iter().for_each(|block| self.blocks.put(block));
                self.spare_groups.extend(group);
            }
            self.free.push_back(slot);
        }
    }

    /// Whether every task has ended and nobody is looking at their records.
    pub fn is_drained(&mut self, lane: &Lane) -> bool {
        self.reap_oldest(lane);
        self.in_flight.is_empty()
    }

    /// A group to fill in. It may still hold an earlier one's members.
    pub fn spare_group(&mut self) -> Arc<Group> {
        self.spare_groups.pop().unwrap_or_default()
    }

    /// The ticket of the task that will be published next. There must be room.
    #[inline]
    pub fn next_ticket(&self) -> Ticket {
        Ticket(1 << 63 | self.submitted << 16 | u64::from(self.free[0]))
    }

    /// Keeps `group` until the task that will be published next has been reaped.
    pub fn keep_group(&mut self, group: Arc<Group>) {
        self.next_extras().group = Some(group);
    }

    fn next_extras(&mut self) -> &mut Extras {
        let slot = usize::from(self.free[0]);
        self.tenancies[slot].has_extras = true;
        &mut self.extras[slot]
    }

    /// Writes the next task's record and returns the claim on it. There must be room.
    ///
    /// # Safety
    ///
    /// `lane` is this window's. The waits make each access sound, and the run, the tensors and
    /// whatever the payload points at stay until the task has ended.
    #[inline]
    pub unsafe fn publish<'l, P: Payload>(
        &mut self,
        lane: &'l Lane,
        summary: Summary<'_>,
        args: &[RawArg],
        waits: &[Wait],
        payload: P,
    ) -> Task<'l> {
        if self.submitted % STRIKE_OUT_PERIOD == STRIKE_OUT_PERIOD - 1 {
            self.strike_out_stale_waits(lane);
        }
        let bytes = body_bytes::<P>(args, waits);
        let block = (bytes > INLINE_BYTES).then(|| {
            let block = self.blocks.take(bytes);
            self.next_extras().block.insert(block).start()
        });
        let ticket = self.next_ticket();
        let slot = ticket.slot();
        self.free.pop_front();
        self.in_flight.push_back(slot);
        if let Some(&ahead) = self.free.get(PREFETCH_DISTANCE) {
            // The next tasks are likely to be about the size of this one.
            lane.slots[usize::from(ahead)].prefetch(bytes, prefetch::for_writing);
        }
        let tenancy = &mut self.tenancies[usize::from(slot)];
        (tenancy.ticket, tenancy.target) = (ticket, tenancy.target.next());
        let place = (self.submitted, tenancy.target);
        self.submitted += 1;
        // SAFETY: a free slot and a pooled block are the stream's alone, and the block is kept
        // until the slot is reaped. The rest is the caller's promise.
        unsafe {
            lane.slots[usize::from(slot)].write(place, summary, (args, waits, payload), block);
            Task::in_slot(lane, slot)
        }
    }

    /// A task can sit unresolved for any length of time while the words that it names are reused.
    /// Striking out its waits that are over keeps those counts from wrapping past their targets.
    #[cold]
    fn strike_out_stale_waits(&self, lane: &Lane) {
        for &slot in &self.in_flight {
            // SAFETY: the record is published, and only this thread overwrites it.
            for wait in unsafe { lane.slots[usize::from(slot)].record() }.waits() {
                if lane.is_over(Wait(wait.load(Ordering::Relaxed))) {
                    // Pairs with the loads in `Task::resolve`, passing on what `is_over` acquired.
                    wait.store(lane.nothing().0, Ordering::Release);
                }
            }
        }
    }
}
