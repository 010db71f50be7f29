//! Tasks: the slots that hold them, the words that order them, and the runs that count them.

mod claim;
mod extras;
mod group;
mod kernel;
mod lane;
mod lifecycle;
mod list;
mod record;
mod run;
mod window;
mod word;
mod worker_set;

pub use claim::{Task, TaskId};
pub use group::{Group, GroupMember, MemberKernel, Stage};
pub use kernel::{Closure, DeviceCall, Outcome, Payload, member_closure};
pub use lane::{Inspected, Lane, Lanes, MAX_STREAMS, MAX_VIEWS, MAX_WINDOW, Progress, Wait};
pub use lifecycle::{Lifecycle, Phase};
pub use list::TaskList;
pub use record::{Kind, Record, Route, Summary};
pub use run::{Run, RunPool, RunState, Tally};
pub use window::{Ledger, Ticket, Window};
pub use word::Count;
pub use worker_set::WorkerSet;
