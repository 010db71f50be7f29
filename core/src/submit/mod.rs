//! What callers use: streams, and the builders of runs, tasks and groups.

mod allocate;
mod group_builder;
mod host;
mod hub;
mod placement;
mod run_builder;
mod stream;
mod task_builder;

pub use allocate::FreezeError;
pub use group_builder::GroupBuilder;
pub use hub::Hub;
pub use run_builder::RunBuilder;
pub use stream::Stream;
pub use task_builder::TaskBuilder;
