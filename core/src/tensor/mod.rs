//! Tensors: their memory, the views that tasks take of them, and what failures do to them.

mod access;
mod args;
mod handle;
mod heap;
mod layout;
mod owner;
mod region;
mod spoil;
mod storage;
mod view;

pub use access::{Access, Arg, Owners, RawArg, lends};
pub use args::{Args, Bind, Data, List};
pub use handle::{Event, Frozen, Mutability, Mutable, ReadOnly, Tensor};
pub use heap::Heap;
pub use layout::Shape;
pub use owner::{Owner, Store};
pub use region::{Bounds, Region};
pub use storage::{Buffer, Storage};
pub use view::{Contiguous, Form, Strided, View};
