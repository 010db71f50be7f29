use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Group;

/// Room for a record's body that does not fit in its slot. Its length is a power of two.
type Block = Vec<MaybeUninit<u64>>;

/// What a stream's tasks need beyond their slots, kept until they are reaped and then reused.
#[derive(Default)]
pub struct Extras {
    by_slot: Vec<(Option<Block>, Option<Arc<Group>>)>,
    in_use: usize,
    spare_blocks: Vec<Vec<Block>>,
    spare_groups: Vec<Arc<Group>>,
}

impl Extras {
    #[inline]
    pub fn are_in_use(&self) -> bool {
        self.in_use != 0
    }

    /// Room for `bytes` bytes, aligned to 8, for the task in `slot`.
    #[inline(never)]
    pub fn block(&mut self, slot: usize, bytes: usize) -> NonNull<u8> {
        let words = bytes.div_ceil(size_of::<u64>()).next_power_of_two();
        let spare = grown_to(&mut self.spare_blocks, words.ilog2() as usize).pop();
        let block = spare.unwrap_or_else(|| Box::new_uninit_slice(words).into_vec());
        self.in_use += 1;
        let block = grown_to(&mut self.by_slot, slot).0.insert(block);
        NonNull::new(block.as_mut_ptr()).unwrap_or(NonNull::dangling()).cast()
    }

    pub fn spare_group(&mut self) -> Arc<Group> {
        self.spare_groups.pop().unwrap_or_default()
    }

    pub fn keep_group(&mut self, slot: usize, group: Arc<Group>) {
        self.in_use += 1;
        grown_to(&mut self.by_slot, slot).1 = Some(group);
    }

    pub fn recycle(&mut self, slot: usize) {
        let (block, group) = self.by_slot.get_mut(slot).map(std::mem::take).unwrap_or_default();
        self.in_use -= usize::from(block.is_some()) + usize::from(group.is_some());
        self.spare_groups.extend(group);
        if let Some(block) = block {
            self.spare_blocks[block.len().ilog2() as usize].push(block);
        }
    }
}

fn grown_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}
