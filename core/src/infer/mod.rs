//! Working out what a task waits for, from the views that it names.

mod alias;
mod entry;
mod index;
mod map;
mod table;
mod tiling;
mod tree;

pub use map::TensorMap;
