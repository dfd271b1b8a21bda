//! What one round of surveys gives the evaluator.

use chancery_catalog::rollouts::Rollout;
use chancery_xds::Survey;

use crate::peers::Absences;

/// What one round found. Times are milliseconds on any monotonic clock.
pub struct Input<'a> {
    pub rollout: &'a Rollout,
    /// For each open wave the keys of its members.
    pub members: &'a [Vec<u64>],
    /// The revision that opened the latest wave. A replica that lacks it knows nothing of use.
    pub revision: u64,
    pub frozen: bool,
    /// Each member's survey, if it answered.
    pub surveys: Vec<(String, Option<Survey>)>,
    /// The proxies that were lately connected, and are on no member that answered.
    pub absences: Absences,
    /// Every member understands a wave that lists single processes of a node id.
    pub by_process: bool,
    pub asked: u64,
    pub now: u64,
}
