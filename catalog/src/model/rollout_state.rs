//! The replicated state of a snapshot's latest rollout. Its JSON is a stored format.

use std::collections::BTreeMap;

use chancery_api::policy::Policy;
pub use chancery_api::rollouts::RolloutState as Phase;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub phase: Phase,
    pub policy: Policy,
    pub version: u64,
    pub hash: String,
    pub author: String,
    pub started_ms: u64,
    /// The store's epoch when it started. Under another, it has come out of a backup.
    pub epoch: u64,
    pub last_good: LastGood,
    /// One for each wave of the policy that has opened, in its order.
    pub waves: Vec<Opened>,
    /// An operator has passed the latest wave, and the next is to open.
    pub waved_through: bool,
    /// The revisions that wrote the latest few versions whose place this one took before any proxy had them.
    #[serde(default)]
    pub replaces: Vec<u64>,
    /// If it follows one that was replaced or undone: the revision that began the first of those.
    #[serde(default)]
    pub first_tried: Option<u64>,
    pub ended_ms: Option<u64>,
    /// Why it did not complete.
    pub ending: Option<Ending>,
    /// The version that brought the last good content back.
    pub undo_version: Option<u64>,
    /// For a part of a layer's rollout: that layer. Its record has the decisions, and this one follows them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub led_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    pub version: u64,
    /// All that the snapshot has of a later revision is staged.
    pub revision: u64,
    pub hash: String,
    pub external_clusters: Vec<String>,
    /// For each kind of resource, the revision at which its last change had reached all proxies.
    pub revisions: BTreeMap<String, u64>,
    /// It has layers or patches, so an undo needs what was written for it, and not only what it served.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_layered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    pub time_ms: u64,
    /// How many connected proxies it added.
    pub proxies: usize,
    /// The ids of a few of them.
    pub sample: Vec<String>,
    /// What its traffic is compared with. A new leader could not measure that again.
    pub baseline: Baseline,
    pub verdict: Option<Verdict>,
    /// The counts at the time of the verdict.
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    /// It added no proxy, or an operator promoted the rollout past it.
    Skipped,
    /// The rollout was aborted first.
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub accepted: usize,
    /// Successes and errors on the new version; `None` without load reports.
    pub requests: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub cause: Cause,
    /// A sentence, without the proxy's own words.
    pub reason: String,
    pub proxy: Option<String>,
    pub error: Option<String>,
}

impl Ending {
    pub fn new(cause: Cause, reason: impl Into<String>) -> Ending {
        Ending { cause, reason: reason.into(), proxy: None, error: None }
    }

    /// The reason with the proxy's own words.
    pub fn in_full(&self) -> String {
        match &self.error {
            Some(error) => format!("{}: {}", self.reason, error.trim_end()),
            None => self.reason.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Rejected,
    Restarted,
    Vanished,
    Silent,
    Errors,
    Collapse,
    Operator,
    /// Only in what an earlier release stored: one of its members had no rollouts.
    Unsupported,
    Restored,
}

impl Cause {
    pub const ALL: [Cause; 9] = {
        use Cause::*;
        [Rejected, Restarted, Vanished, Silent, Errors, Collapse, Operator, Unsupported, Restored]
    };

    pub fn phase(self) -> Phase {
        if self < Cause::Operator { Phase::Reverted } else { Phase::Aborted }
    }

    pub fn label(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Rollout {
    /// A rollout before its first wave. The caller fills in the hash, the author and the start.
    pub fn new(policy: Policy, last_good: LastGood) -> Rollout {
        Rollout {
            phase: Phase::Running,
            policy,
            version: last_good.version + 1,
            hash: String::new(),
            author: String::new(),
            started_ms: 0,
            epoch: 0,
            last_good,
            waves: Vec::new(),
            waved_through: false,
            replaces: Vec::new(),
            first_tried: None,
            ended_ms: None,
            ending: None,
            undo_version: None,
            led_by: None,
        }
    }

    /// Gives the latest wave its verdict, unless it has one.
    pub fn judge(&mut self, verdict: Verdict) {
        if let Some(wave) = self.waves.last_mut() {
            wave.verdict.get_or_insert(verdict);
        }
    }

    /// Opens the waves before `index` that are not open yet, as empty.
    pub fn skip_to(&mut self, index: usize, now_ms: u64) {
        let skipped =
            Opened { time_ms: now_ms, verdict: Some(Verdict::Skipped), ..Opened::default() };
        self.waves.resize(index.max(self.waves.len()), skipped);
        self.waved_through = false;
    }

    pub fn complete(&mut self, now_ms: u64) {
        self.skip_to(self.policy.waves.len(), now_ms);
        (self.phase, self.ended_ms) = (Phase::Completed, Some(now_ms));
    }

    pub fn end(&mut self, ending: Ending, now_ms: u64) {
        self.phase = ending.cause.phase();
        self.judge(if self.phase == Phase::Reverted { Verdict::Failed } else { Verdict::Stopped });
        (self.ending, self.ended_ms) = (Some(ending), Some(now_ms));
    }
}

/// The traffic of a group of proxies. Rates are for the average proxy, in successes a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// How many of the proxies have reported.
    pub proxies: usize,
    /// The time that their reports cover, summed.
    pub seconds: f64,
    pub successes: f64,
    pub errors: f64,
    pub rate: f64,
    pub clusters: BTreeMap<String, f64>,
    /// How many times more the reports varied than independent requests would; at least 1.
    pub burstiness: f64,
}

impl Sample {
    /// The seconds that the average proxy's reports cover.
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
    /// Whether `others` stay on the last good version. Otherwise they are the earlier waves.
    pub controlled: bool,
}
