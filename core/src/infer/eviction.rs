//! Making room in the tensor map. Idle entries are kept for views that come round again, and are
//! evicted by a hand that goes round them like a clock's.

use super::entry::EntryId;
use super::table::Table;
use crate::sync::shim::CHAOS;
use crate::task::{Ledger, MAX_VIEWS};

const FIRST_CAPACITY: usize = if CHAOS { 8 } else { 4096 };
/// How many entries are looked at before one more is let in.
const STEPS: usize = 4;

pub struct Clock {
    capacity: usize,
    hand: EntryId,
    busy_this_lap: usize,
}

impl Default for Clock {
    fn default() -> Self {
        Self { capacity: FIRST_CAPACITY, hand: 0, busy_this_lap: 0 }
    }
}

impl Clock {
    /// Whether step number `step` of making room for `needed` entries is worth taking: a few for
    /// each, or a whole lap at the limit.
    #[inline]
    pub fn wants_step(&self, step: usize, needed: usize, table: &Table) -> bool {
        let limit = if step < STEPS * needed { self.capacity } else { MAX_VIEWS };
        table.len() + needed > limit && step < table.id_bound() as usize
    }

    /// Returns the entry under the hand if it is idle. Makes more room if most of a lap was not.
    pub fn advance(&mut self, table: &Table, ledger: Ledger<'_>) -> Option<EntryId> {
        let id = self.hand;
        self.hand += 1;
        if self.hand == table.id_bound() {
            self.capacity = self.capacity.max(2 * self.busy_this_lap).min(MAX_VIEWS);
            (self.hand, self.busy_this_lap) = (0, 0);
        }
        let is_idle = table.is_in_use(id).then(|| table[id].is_idle(id, ledger))?;
        self.busy_this_lap += usize::from(!is_idle);
        is_idle.then_some(id)
    }
}
