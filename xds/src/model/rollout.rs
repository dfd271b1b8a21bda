//! During a rollout a snapshot has two sides: the staged version, and the last good one.
//!
//! Streams know nothing of waves. A proxy that no wave has reached is treated as lagging, and each wave gets the
//! version as if it had been written when that wave opened. So every proxy sees a linear history, in which a revision
//! says when some content became its target.

/// The proxies of a wave. A proxy belongs to the first wave that covers it.
#[derive(Clone, Debug)]
pub enum Cohort {
    /// Sorted [process keys](crate::process), each for one process or for a whole node id.
    Listed(std::sync::Arc<[u64]>),
    Region(String),
    Everyone,
}

impl Cohort {
    pub(super) fn covers(&self, key: u64, region: &str) -> bool {
        match self {
            Cohort::Listed(keys) => keys.binary_search(&key).is_ok(),
            Cohort::Region(name) => name == region,
            Cohort::Everyone => true,
        }
    }
}

/// Which side of a rollout a snapshot is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RolloutSide {
    /// The revision that wrote the staged version; 0 without one.
    pub staged_revision: u64,
    /// The snapshot is the last good version.
    pub is_last_good: bool,
    /// The wave that gets the snapshot, counted from 1. `None` once the rollout is over.
    pub wave: Option<usize>,
}
