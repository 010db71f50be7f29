use std::sync::Arc;

use crate::Result;
use crate::ready::Board;
use crate::task::{Group, Summary};
use crate::tensor::{Declared, RawArg};

/// What tasks and groups are described to: a run or a recording.
pub(crate) trait Target {
    /// The arguments of the task being described.
    fn declared(&mut self) -> &mut Declared;

    fn board(&self) -> &Board;

    /// Whether `arg` is of a tensor that a launch will replace.
    fn is_placeholder(&self, _arg: &RawArg) -> bool {
        false
    }

    /// Adds the task being described as `group`.
    fn add_group(&mut self, summary: Summary, group: Arc<Group>) -> Result<()>;
}
