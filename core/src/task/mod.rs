//! Tasks: the slots that hold them, the words that order them, and the runs that count them.

mod blocks;
mod cancellations;
mod claim;
mod context;
mod crossing;
mod extras;
mod group;
mod handle;
mod kernel;
mod lane;
mod lifecycle;
mod list;
mod record;
mod run;
mod summary;
mod window;
mod word;
mod worker_set;

pub use blocks::{BlockClosure, Blocks};
pub use cancellations::Cancellations;
pub use claim::{Task, TaskId};
pub use context::Context;
pub use crossing::Crossing;
pub use group::{Group, GroupMember, MemberKernel, Stage};
pub use handle::{CancelOnDrop, Canceller, Run};
pub use kernel::{Closure, DeviceCall, Follow, Outcome, Payload, Reach, outcome};
pub use lane::{Inspected, Lane, Lanes, MAX_STREAMS, MAX_VIEWS, MAX_WINDOW, Progress, Wait};
pub use lifecycle::{Lifecycle, Phase};
pub use list::TaskList;
pub use record::Record;
pub use run::{RunPool, RunState, Stop, Tally};
pub use summary::{Kind, Priority, Route, Summary, Traits};
pub use window::{Body, Ledger, Ticket, Window};
pub use word::Count;
pub use worker_set::WorkerSet;
