//! The last writer and the readers of each page of a tensor that tasks name in lists.
//!
//! An entry and a version word for each page would cost ten times too much, so pages have a flat
//! table instead, and workers count nothing. A page remembers its latest reader. An earlier one that
//! is still unfinished, and that the latest does not wait for, joins the page's *crowd*.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use super::entry::Query;
use crate::sync::Arena;
use crate::task::Ticket;
use crate::tensor::{Listed, Region};

/// A box that spans more pages than this is not marked on each.
const NARROW: usize = 8;
/// A task's own waits are searched for an earlier reader only while they are this few.
const FEW_WAITS: usize = 8;

/// All zeroes is an untouched page.
#[derive(Clone, Copy, PartialEq)]
struct Page {
    writer: Ticket,
    reader: Ticket,
    /// An index into the crowds, plus one.
    crowd: u32,
    /// Whether an unfinished box may touch this page.
    has_boxes: bool,
}

pub struct PageTable {
    pub page_len: usize,
    pages: Arena<Cell<Page>>,
    crowds: Vec<Vec<Ticket>>,
    vacant_crowds: Vec<u32>,
    /// Every task with a list that may be unfinished. Without any, a box need not look at its pages.
    listers: Vec<Ticket>,
    /// Whether there may be unfinished boxes that are marked on no page.
    pub has_unmarked_boxes: bool,
}

impl PageTable {
    pub fn new(page_len: usize, tensor_len: usize) -> io::Result<Self> {
        // SAFETY: zeroes are a page with no tickets, crowd or boxes.
        let pages = unsafe { Arena::zeroed(tensor_len / page_len) }?;
        Ok(Self {
            page_len,
            pages,
            crowds: Vec::new(),
            vacant_crowds: Vec::new(),
            listers: Vec::new(),
            has_unmarked_boxes: true,
        })
    }

    fn numbers(&self, region: Region) -> Range<usize> {
        region.span().start / self.page_len..region.span().end.div_ceil(self.page_len)
    }

    /// Has lists look out for an unfinished box. Returns whether it is marked on its pages.
    pub fn mark_box(&mut self, region: Region) -> bool {
        let pages = &self.pages[self.numbers(region)];
        let is_narrow = pages.len() <= NARROW;
        if is_narrow {
            pages.iter().for_each(|page| page.set(Page { has_boxes: true, ..page.get() }));
        }
        self.has_unmarked_boxes |= !is_narrow;
        is_narrow
    }

    /// Waits for the listed accesses that conflict with one to `region`.
    pub fn wait_for_box(&mut self, region: Region, writes: bool, query: &mut Query<'_>) {
        let has_finished =
            |it: &mut Ticket| *it != query.ticket && query.ledger.unfinished(*it).is_none();
        while self.listers.pop_if(has_finished).is_some() {}
        if self.listers.is_empty() {
            return;
        }
        for number in self.numbers(region) {
            let page = self.pages[number].get();
            let mut tickets =
                self.tickets(page, writes).filter_map(|it| query.ledger.unfinished(it)).peekable();
            if tickets.peek().is_some()
                && region.touches(number * self.page_len..(number + 1) * self.page_len)
            {
                query.waits.extend(tickets);
            }
        }
    }

    /// The tasks that an access to `page` may have to wait for.
    #[inline]
    fn tickets(&self, page: Page, writes: bool) -> impl Iterator<Item = Ticket> + use<'_> {
        let crowd = page.crowd.checked_sub(1).map_or(&[][..], |crowd| &self.crowds[crowd as usize]);
        let readers = writes.then(|| crowd.iter().copied().chain([page.reader]));
        std::iter::once(page.writer).chain(readers.into_iter().flatten())
    }

    /// Records an access to the pages of `list`, and waits for the listed ones before it.
    /// `wait_for_boxes` does that for the boxes on one page, and says whether any is unfinished.
    pub fn access(
        &mut self,
        (list, writes): (Listed<'_>, bool),
        query: &mut Query<'_>,
        mut wait_for_boxes: impl FnMut(Region, &mut Query<'_>) -> bool,
    ) {
        push_thinning(&mut self.listers, query.ticket, query);
        let (first, ledger) = (list.first_page(), query.ledger);
        let mut rest = list.indices;
        while let Some(&index) = rest.split_off_first() {
            let before = self.pages[first + index as usize].get();
            let mut page = before;
            if page.has_boxes {
                page.has_boxes = wait_for_boxes(list.page(index), query);
            }
            if writes {
                query.waits.extend(self.tickets(page, true).filter_map(|it| ledger.unfinished(it)));
                self.thin_crowd(&mut page, |_| false);
                (page.writer, page.reader) = (query.ticket, Ticket::NONE);
            } else {
                query.waits.extend(
                    ledger.unfinished(page.writer).filter(|end| query.waits.last() != Some(end)),
                );
                let is_awaited = |end| query.waits.len() <= FEW_WAITS && query.waits.contains(&end);
                match ledger.unfinished(page.reader) {
                    Some(end) if is_awaited(end) => {}
                    Some(_) => self.join_crowd(&mut page, query),
                    None => self.thin_crowd(&mut page, |it| ledger.unfinished(it).is_some()),
                }
                page.reader = query.ticket;
            }
            self.pages[first + index as usize].set(page);
            // Neighbours in a list often share their past, which then needs looking into only once.
            if !before.has_boxes && before.crowd == 0 && page.crowd == 0 {
                rest = &rest[replace_while_equal(&self.pages[first..], rest, before, page)..];
            }
        }
    }

    fn join_crowd(&mut self, page: &mut Page, query: &Query<'_>) {
        if page.crowd == 0 {
            page.crowd = self.vacant_crowds.pop().unwrap_or_else(|| {
                self.crowds.push(Vec::new());
                self.crowds.len() as u32
            });
        }
        push_thinning(&mut self.crowds[page.crowd as usize - 1], page.reader, query);
    }

    fn thin_crowd(&mut self, page: &mut Page, stays: impl Fn(Ticket) -> bool) {
        let Some(crowd) = page.crowd.checked_sub(1).map(|crowd| &mut self.crowds[crowd as usize])
        else {
            return;
        };
        // From the newest, and no further than the first that stays: each look pays for itself.
        while crowd.pop_if(|reader| !stays(*reader)).is_some() {}
        if crowd.is_empty() {
            self.vacant_crowds.push(std::mem::take(&mut page.crowd));
        }
    }
}

/// Adds `ticket`, and lets go of the finished ones rather than grow.
fn push_thinning(tickets: &mut Vec<Ticket>, ticket: Ticket, query: &Query<'_>) {
    if tickets.len() == tickets.capacity() {
        tickets.retain(|&it| it == query.ticket || query.ledger.unfinished(it).is_some());
        // Doubles what is left, so that the next thinning is paid for.
        tickets.reserve(tickets.len());
    }
    tickets.push(ticket);
}

/// Turns the first of `indices` that are like `old` into `new`, and returns how many those were.
#[inline(never)]
fn replace_while_equal(pages: &[Cell<Page>], indices: &[u32], old: Page, new: Page) -> usize {
    let listed = indices.iter().map(|&index| &pages[index as usize]);
    listed.take_while(|page| page.get() == old).map(|page| page.set(new)).count()
}
