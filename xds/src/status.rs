//! The status of proxies, as a replica reports it.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::names::Name;

/// Ordered from best to worst: a proxy is in the worst state of any of its types.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum SyncState {
    Synced,
    Pending,
    Rejected,
    /// No snapshot is named by the proxy's id or cluster.
    #[default]
    Waiting,
}

impl SyncState {
    pub const ALL: [SyncState; 4] =
        [SyncState::Synced, SyncState::Pending, SyncState::Rejected, SyncState::Waiting];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeStatus {
    pub state: SyncState,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProxyStatus {
    pub id: String,
    /// The [process key](crate::process).
    #[serde(default)]
    pub process: u64,
    pub cluster: String,
    pub snapshot: Option<String>,
    /// The last version of the snapshot that the proxy accepted in full.
    pub version: Option<u64>,
    /// During a rollout, the wave that gave the proxy the new version, counted from 1.
    #[serde(default)]
    pub wave: Option<usize>,
    pub region: String,
    pub user_agent: String,
    pub envoy_version: String,
    pub protocol: String,
    pub address: String,
    /// Unix milliseconds.
    pub connected_ms: u64,
    /// Unix milliseconds. `None` without TLS.
    #[serde(default)]
    pub certificate_expires_ms: Option<u64>,
    pub state: SyncState,
    pub error: Option<String>,
    pub types: BTreeMap<String, TypeStatus>,
}

impl ProxyStatus {
    /// Merges in another stream of the same proxy. Without ADS a proxy has a stream for each type, or for each
    /// resource.
    pub fn merge(&mut self, other: ProxyStatus) {
        self.version = self.version.min(other.version);
        self.connected_ms = self.connected_ms.max(other.connected_ms);
        self.certificate_expires_ms = self.certificate_expires_ms.min(other.certificate_expires_ms);
        if other.state > self.state {
            (self.state, self.error) = (other.state, other.error);
        }
        for (kind, status) in other.types {
            if self.types.get(&kind).is_none_or(|known| status.state > known.state) {
                self.types.insert(kind, status);
            }
        }
    }
}

/// Whether each proxy has accepted one store revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delivery {
    /// Whether this replica has the revision yet.
    pub seen: bool,
    /// The node id, process key and verdict of each proxy.
    pub proxies: Vec<(String, u64, Verdict)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub id: String,
    pub error: String,
}

/// Whether one stream's proxy has accepted a revision. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict<Error = String> {
    Accepted,
    Pending,
    Rejected(Error),
}

#[derive(Clone, Debug, PartialEq)]
pub struct VersionRejected {
    pub snapshot: Name,
    pub version: u64,
    pub proxy: String,
    pub error: String,
    /// The last version that the proxy accepted in full on this stream.
    pub accepted: Option<u64>,
}
