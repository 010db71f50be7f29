use std::any::Any;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Group;
use crate::tensor::Lists;

/// Room for a record's body that does not fit in its slot. Its length is a power of two.
type Block = Vec<MaybeUninit<u64>>;

#[derive(Default)]
struct Extra {
    is_in_use: bool,
    block: Option<Block>,
    lists: Option<Arc<Lists>>,
    /// What the payload points at.
    pointee: Option<Arc<dyn Any + Send + Sync>>,
}

/// What a stream's tasks need beyond their slots, kept until they are reaped and then reused.
#[derive(Default)]
pub struct Extras {
    by_slot: Vec<Extra>,
    in_use: usize,
    spare_blocks: Vec<Vec<Block>>,
    spare_lists: Vec<Arc<Lists>>,
    spare_groups: Vec<Arc<Group>>,
}

impl Extras {
    #[inline]
    pub fn are_in_use(&self) -> bool {
        self.in_use != 0
    }

    fn of(&mut self, slot: usize) -> &mut Extra {
        let extra = grown_to(&mut self.by_slot, slot);
        self.in_use += usize::from(!std::mem::replace(&mut extra.is_in_use, true));
        extra
    }

    /// Room for `bytes` bytes, aligned to 8, for the task in `slot`.
    #[inline(never)]
    pub fn block(&mut self, slot: usize, bytes: usize) -> NonNull<u8> {
        let words = bytes.div_ceil(size_of::<u64>()).next_power_of_two();
        let spare = grown_to(&mut self.spare_blocks, words.ilog2() as usize).pop();
        let block = spare.unwrap_or_else(|| Box::new_uninit_slice(words).into_vec());
        let block = self.of(slot).block.insert(block);
        NonNull::new(block.as_mut_ptr()).unwrap_or(NonNull::dangling()).cast()
    }

    /// Takes over `lists` for the task in `slot`, leaving an earlier task's in their place.
    #[inline(never)]
    pub fn keep_lists(&mut self, slot: usize, lists: &mut Lists) -> NonNull<Lists> {
        let mut kept = self.spare_lists.pop().unwrap_or_default();
        std::mem::swap(Arc::make_mut(&mut kept), lists);
        NonNull::from(&**self.of(slot).lists.insert(kept))
    }

    pub fn keep(&mut self, slot: usize, pointee: Arc<dyn Any + Send + Sync>) {
        self.of(slot).pointee = Some(pointee);
    }

    pub fn spare_group(&mut self) -> Arc<Group> {
        self.spare_groups.pop().unwrap_or_default()
    }

    pub fn recycle(&mut self, slot: usize) {
        let Some(extra) = self.by_slot.get_mut(slot).filter(|extra| extra.is_in_use) else {
            return;
        };
        let Extra { block, lists, pointee, .. } = std::mem::take(extra);
        self.in_use -= 1;
        self.spare_lists.extend(lists);
        self.spare_groups.extend(pointee.and_then(|pointee| pointee.downcast().ok()));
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
