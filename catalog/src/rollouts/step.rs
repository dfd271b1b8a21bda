//! What moves a rollout on: a step of the leader, or a command of an operator.

use serde::Serialize;

use crate::model::rollout_state::{Ending, Opened};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The latest wave has passed, and this one is to open. Any between them are empty.
    Open(Box<Opening>),
    Complete,
    Undo(Ending),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    pub index: usize,
    /// Sorted.
    pub members: Vec<u64>,
    pub wave: Opened,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Command {
    Pause,
    Resume,
    /// Gives the version to all proxies now.
    Promote,
    /// Passes the latest wave only.
    PromoteWave,
    Abort,
}
