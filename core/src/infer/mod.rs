//! Working out what a task waits for, from the views that it names.

mod alias;
mod entry;
mod eviction;
mod index;
mod map;
mod pages;
mod table;
mod tiling;
mod track;
mod tree;

pub use alias::check_aliases;
pub use map::TensorMap;
