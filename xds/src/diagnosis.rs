//! One process in detail, as a replica reports it. Replicas exchange these types as JSON.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::status::{ProxyStatus, SyncState};

/// How many of the processes that share a node id are described.
pub const MAX_DIAGNOSED: usize = 10;
const MAX_NAMES: usize = 20;
const MAX_NAME_BYTES: usize = 256;

/// Where a proxy stands with one resource of the newest version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Standing {
    /// It was in a response that the proxy rejected.
    Rejected,
    Unanswered,
    Unsent,
    /// The proxy asks for it, and it does not exist.
    Missing,
    /// The proxy still has it, and the newest version does not.
    Removed,
    Unrequested,
    Held,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceGroup {
    pub kind: String,
    pub standing: Standing,
    pub count: usize,
    /// The first few.
    pub names: Vec<String>,
}

/// The last response of one type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub kind: String,
    pub version: u64,
    pub ago_ms: u64,
    /// Whether it was accepted, and after how many milliseconds.
    pub answer: Option<(bool, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    pub status: ProxyStatus,
    /// The version that the proxy is served.
    pub target_version: Option<u64>,
    /// The snapshot's newest version, and the revision that wrote it.
    pub newest: Option<(u64, u64)>,
    /// No wave of the newest version's rollout has reached it.
    pub is_held_back: bool,
    /// It is served an earlier version because it rejected the newest when it started.
    pub has_fallen_back: bool,
    pub waiting_for: Option<String>,
    pub resources: Vec<ResourceGroup>,
    /// Oldest first.
    pub exchanges: Vec<Exchange>,
}

impl Diagnosis {
    /// Sorts the processes that most need explaining first.
    pub fn urgency(&self) -> impl Ord + use<> {
        urgency(self.status.state, self.is_held_back)
    }

    pub(crate) fn add(&mut self, kind: &str, standing: Standing, name: &str) {
        let group = self.group(kind, standing);
        group.count += 1;
        if group.names.len() < MAX_NAMES {
            group.names.push(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned());
        }
    }

    fn group(&mut self, kind: &str, standing: Standing) -> &mut ResourceGroup {
        let found = self
            .resources
            .binary_search_by_key(&(standing, kind), |group| (group.standing, group.kind.as_str()));
        let index = found.unwrap_or_else(|index| {
            let group = ResourceGroup { kind: kind.into(), standing, count: 0, names: Vec::new() };
            self.resources.insert(index, group);
            index
        });
        &mut self.resources[index]
    }

    /// Merges in another stream of the same process.
    pub fn merge(&mut self, mut other: Diagnosis) {
        // What one stream does not ask for, the other may.
        let stands = |group: &ResourceGroup, beside: &ProxyStatus| {
            group.standing != Standing::Unrequested || !beside.types.contains_key(&group.kind)
        };
        self.resources.retain(|group| stands(group, &other.status));
        other.resources.retain(|group| stands(group, &self.status));
        for ResourceGroup { kind, standing, count, mut names } in other.resources {
            let (group, listed) = (self.group(&kind, standing), names.len());
            names.retain(|name| !group.names.contains(name));
            group.count += count.saturating_sub(listed - names.len());
            group.names.append(&mut names);
            group.names.sort();
            group.names.truncate(MAX_NAMES);
        }
        self.exchanges.append(&mut other.exchanges);
        self.exchanges.sort_by(|a, b| (&a.kind, a.ago_ms).cmp(&(&b.kind, b.ago_ms)));
        self.exchanges.dedup_by(|older, newer| older.kind == newer.kind);
        self.exchanges.sort_by_key(|exchange| std::cmp::Reverse(exchange.ago_ms));
        self.waiting_for = self.waiting_for.take().or(other.waiting_for);
        self.target_version = self.target_version.min(other.target_version);
        self.is_held_back |= other.is_held_back;
        self.has_fallen_back |= other.has_fallen_back;
        self.status.merge(other.status);
    }
}

pub(crate) fn urgency(state: SyncState, is_held_back: bool) -> impl Ord + Copy {
    std::cmp::Reverse((state, is_held_back))
}

/// A client whose certificate does not cover the snapshot that its node selects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    pub cluster: String,
    pub ago_ms: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::TypeStatus;

    #[test]
    fn streams_of_one_process_add_up_within_the_bound() {
        let stream = |names: std::ops::Range<usize>| {
            let mut stream = Diagnosis::default();
            let synced = TypeStatus { state: SyncState::Synced, error: None };
            stream.status.types.insert("route".into(), synced);
            names.for_each(|n| stream.add("route", Standing::Held, &format!("r{n:02}")));
            stream.add("route", Standing::Unrequested, "of the other stream");
            stream
        };
        let mut process = stream(10..50);
        process.merge(stream(0..12));
        let [group] = &process.resources[..] else { panic!("{process:?}") };
        assert_eq!((group.count, group.names.len(), &*group.names[0]), (50, MAX_NAMES, "r00"));
    }
}
