//! The proxies that are connected to the replicas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::common::Limit;
use crate::serde_util::text_as_in_json;
use crate::unknown::OrUnknown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncState {
    Synced,
    Pending,
    Rejected,
    /// No snapshot is named by the proxy's id or cluster.
    Waiting,
}
text_as_in_json!(SyncState);

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ProxyListParams {
    /// Only proxies that get this snapshot.
    pub snapshot: Option<String>,
    /// `synced`, `pending`, `rejected` or `waiting`.
    #[param(value_type = Option<String>)]
    pub state: Option<SyncState>,
    pub region: Option<String>,
    /// Only proxies connected to this member.
    pub replica: Option<String>,
    /// Only proxies whose id starts with this.
    pub id: Option<String>,
    /// Words that must each occur in the id, cluster, snapshot, region, address or Envoy version, ignoring case.
    pub search: String,
    /// The page size: 500 by default, and at most 1000.
    #[param(value_type = u32, minimum = 1)]
    pub limit: Limit,
    /// The `next` of the previous page.
    pub after: Option<String>,
    /// Has no effect: this route never needs a quorum.
    pub stale: bool,
    /// Leave sensitive values in the proxies' errors. Needs an admin token.
    pub reveal: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Proxy {
    pub id: String,
    /// Tells apart the processes that share an id. It changes when the process reconnects.
    #[serde(default)]
    #[schema(required)]
    pub process: String,
    /// Its `node.cluster`.
    pub cluster: String,
    /// Null while it is waiting for one.
    pub snapshot: Option<String>,
    /// The last version that it accepted in full.
    pub version: Option<u64>,
    /// The wave that has given it the new version, from 1, while a rollout is under way.
    pub wave: Option<usize>,
    pub replica: String,
    /// `synced`, `pending`, `rejected` or `waiting`.
    #[schema(value_type = String)]
    pub state: OrUnknown<SyncState>,
    /// The proxy's error message, when it has rejected something.
    pub error: Option<String>,
    pub region: String,
    pub user_agent: String,
    pub envoy_version: String,
    /// `sotw`, `delta` or `rest`.
    pub protocol: String,
    pub address: String,
    /// When it connected, in Unix milliseconds.
    pub connected_ms: u64,
    /// When the certificate that it connected with expires, in RFC 3339. Only with TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_expires: Option<String>,
    /// By resource type: `cluster`, `listener` and so on.
    pub types: BTreeMap<String, TypeState>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TypeState {
    #[schema(value_type = String)]
    pub state: OrUnknown<SyncState>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProxyList {
    pub proxies: Vec<Proxy>,
    /// Replicas that did not answer. Their proxies are missing.
    pub unreachable: Vec<String>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ProxyCountParams {
    /// Only proxies that get this snapshot.
    pub snapshot: Option<String>,
    pub region: Option<String>,
    /// Only proxies connected to this member.
    pub replica: Option<String>,
    /// As for the list of proxies.
    pub search: String,
    /// Has no effect: this route never needs a quorum.
    pub stale: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub synced: usize,
    pub pending: usize,
    pub rejected: usize,
    pub waiting: usize,
    /// Recently connected, and now on a replica that does not answer, or looking for another.
    #[serde(default)]
    #[schema(required)]
    pub unknown: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProxyCounts {
    pub all: Counts,
    pub snapshots: BTreeMap<String, Counts>,
    /// By the last version accepted in full. Empty unless `snapshot` is given.
    pub versions: BTreeMap<String, Counts>,
    pub regions: BTreeMap<String, Counts>,
    pub replicas: BTreeMap<String, Counts>,
    /// Replicas that did not answer. For a minute their proxies count as `unknown`, and then not at all.
    pub unreachable: Vec<String>,
    /// For each unreachable replica, how many streams it last had; null if no replica knows.
    #[serde(default)]
    #[schema(required)]
    pub last_had: BTreeMap<String, Option<usize>>,
}
