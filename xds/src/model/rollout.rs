//! A version that is released in waves, so that one snapshot serves two.
//!
//! Streams know nothing of waves. A proxy that no wave has reached is one that lags, and each wave gets the version as
//! if it had been written when that wave opened. So every proxy sees one line of history, in which a revision is the
//! time at which content became its own target.

/// The proxies that a wave takes, of those that no earlier one has.
#[derive(Clone, Debug)]
pub enum Cohort {
    /// By [`proxy_key`] or the key of one [process](crate::process), sorted.
    Listed(Vec<u64>),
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
    /// It is the last good version.
    pub is_last_good: bool,
    /// The wave that gets it, from 1, until the rollout is over.
    pub wave: Option<usize>,
}
