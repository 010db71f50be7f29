use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// Room for a record's body that does not fit in its slot.
pub struct Block(Vec<MaybeUninit<u64>>);

impl Block {
    pub fn start(&mut self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr()).unwrap_or(NonNull::dangling()).cast()
    }
}

/// A stream's spare blocks, by powers of two.
#[derive(Default)]
pub struct BlockPool {
    by_size: Vec<Vec<Block>>,
}

impl BlockPool {
    pub fn take(&mut self, bytes: usize) -> Block {
        let words = bytes.div_ceil(size_of::<u64>()).next_power_of_two();
        self.spares(words).pop().unwrap_or_else(|| Block(Box::new_uninit_slice(words).into_vec()))
    }

    pub fn put(&mut self, block: Block) {
        self.spares(block.0.len()).push(block);
    }

    fn spares(&mut self, words: usize) -> &mut Vec<Block> {
        let class = words.ilog2() as usize;
        if class >= self.by_size.len() {
            self.by_size.resize_with(class + 1, Vec::new);
        }
        &mut self.by_size[class]
    }
}
