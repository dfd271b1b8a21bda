//! The traffic that a rollout's wave is compared with. Its JSON is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The traffic of a group of proxies. Rates are for the average proxy, in successes a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Those that have reported.
    pub proxies: usize,
    /// Summed over them.
    pub seconds: f64,
    pub successes: f64,
    pub errors: f64,
    pub rate: f64,
    pub clusters: BTreeMap<String, f64>,
    /// How many times more the reports varied than independent requests would; at least 1.
    pub burstiness: f64,
}

impl Sample {
    /// The average proxy's.
    pub fn duration(&self) -> f64 {
        self.seconds / self.proxies.max(1) as f64
    }

    pub fn cluster(&self, name: &str) -> f64 {
        self.clusters.get(name).copied().unwrap_or(0.0)
    }

    pub fn requests(&self) -> f64 {
        self.successes + self.errors
    }
}

/// Traffic just before a wave opened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub own: Sample,
    /// The proxies whose traffic shows what would have happened anyway.
    pub others: Sample,
    /// Those stay on the last good version. Otherwise they are the earlier waves.
    pub controlled: bool,
}
