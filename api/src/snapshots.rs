//! Snapshots and their versions.

use chancery_proto::{Diff, ResourcePatch};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::common::Deleted;
use crate::delivery::{Delivery, Wait};
use crate::diff_schema;
use crate::policy::{Share, Span, Stages};
use crate::rollouts::{Rollout, RolloutState};
use crate::unknown::OrUnknown;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Version {
    pub version: u64,
    /// The store's revision when this version was written.
    pub revision: u64,
    /// Equal content has an equal hash, however it was spelled.
    pub hash: String,
    pub author: String,
    #[schema(format = DateTime)]
    pub time: String,
    pub message: String,
}

/// A proxy's rejection of a version.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RejectedVersion {
    /// The first proxy that rejected the version.
    pub proxy: String,
    /// The proxy's error message, without sensitive values and cut to 1,000 bytes.
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ListedVersion {
    #[serde(flatten)]
    pub version: Version,
    /// Set if a proxy has rejected it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<RejectedVersion>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VersionList {
    pub versions: Vec<ListedVersion>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}

/// One version of a snapshot. It can be sent back as the body of a `PUT`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub name: String,
    #[serde(flatten)]
    pub version: Version,
    /// Other snapshots build on it, and no proxy is served from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layer: bool,
    /// The names and patterns of its layers, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    /// For a layer: the prefixes of the limited tokens that may list it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    /// Each has a `target`, and `merge` or `json`. Sensitive values read `[redacted]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub patches: Vec<ResourcePatch>,
    /// With `resolved`, for the current version: where each resource comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origins: Option<Vec<Origin>>,
    /// Clusters that are defined in the proxies' bootstrap.
    pub external_clusters: Vec<String>,
    /// For the current version of a compiled snapshot: the objects that made it, as `KIND/NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<Vec<String>>,
    /// Envoy resources, each with its `@type`. Sensitive values read `[redacted]`.
    // This must stay the last field: the server appends the resources to the reply one at a time.
    #[schema(value_type = Vec<Object>)]
    pub resources: Vec<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    /// The layer that holds the resource, or the snapshot itself.
    pub from: String,
    /// Those whose patches changed it, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patched_by: Vec<String>,
    /// For a route table: the teams' layers whose virtual hosts joined it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts_from: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SnapshotReadParams {
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
    /// Show sensitive values. Needs an admin token.
    pub reveal: bool,
    /// Give what is served, with layers and patches applied, instead of what was written.
    pub resolved: bool,
}

/// A file that a request's body was joined from. As text it is `LINE:NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FileStart {
    /// The line of the body at which it starts.
    pub line: u32,
    pub name: String,
}

impl TryFrom<String> for FileStart {
    type Error = &'static str;

    fn try_from(text: String) -> Result<FileStart, &'static str> {
        let parts = text.split_once(':').filter(|(_, name)| (1..=256).contains(&name.len()));
        let start = parts.and_then(|(line, name)| {
            Some(FileStart { line: line.parse().ok()?, name: name.to_owned() })
        });
        start.ok_or("expected LINE:NAME, with a name of up to 256 bytes")
    }
}

impl From<FileStart> for String {
    fn from(FileStart { line, name }: FileStart) -> String {
        format!("{line}:{name}")
    }
}

/// A snapshot that uses a layer which was written.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LayerUser {
    pub name: String,
    pub version: u64,
    /// Whether its proxies get something new.
    pub changed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotSummary {
    pub name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layer: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    #[serde(flatten)]
    pub version: ListedVersion,
    /// How many resources it has.
    pub resources: usize,
    /// The state of its latest rollout, if it has had one.
    #[schema(value_type = Option<String>)]
    pub rollout: Option<OrUnknown<RolloutState>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotList {
    pub snapshots: Vec<SnapshotSummary>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiffParams {
    /// By default the version before `to`. Version 0 is the empty snapshot.
    pub from: Option<u64>,
    /// By default the current version.
    pub to: Option<u64>,
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
    /// Show sensitive values. Needs an admin token.
    pub reveal: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VersionDiff {
    pub name: String,
    pub from: u64,
    pub to: u64,
    /// Set if a proxy has rejected that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_rejected: Option<RejectedVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_rejected: Option<RejectedVersion>,
    #[serde(flatten, deserialize_with = "diff_schema::read")]
    #[schema(value_type = diff_schema::Diff)]
    pub diff: Diff,
    /// How many proxies get this snapshot now.
    pub proxies: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SnapshotWriteParams {
    /// Check the write and show what it would change, without making it.
    pub dry_run: bool,
    /// Allow removing the last listener, or over half of ten or more resources.
    pub force: bool,
    /// The reason, for the history. Up to 4096 bytes.
    pub message: String,
    /// The author, for the history. Up to 253 bytes. With a token it is the token's name instead.
    pub author: String,
    /// A cluster that is defined in the proxies' bootstrap, so that naming it is no error. May be repeated.
    pub external_cluster: Vec<String>,
    /// `LINE:NAME`: the file that starts at this line of the body. A layer keeps it for later errors. May be repeated.
    #[param(value_type = Option<Vec<String>>)]
    pub file: Vec<FileStart>,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject the version.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    pub min_proxies: Option<usize>,
    /// Release in these waves, such as `1,25%,100%` or `region:eu`; `none` overrides the snapshot's policy. `wait` then
    /// waits for the rollout to end.
    #[param(value_type = Option<String>)]
    pub rollout: Option<Stages>,
    /// How long each wave must stay healthy; by default `30s`.
    #[param(value_type = Option<String>)]
    pub bake: Option<Span>,
    /// How long a proxy of a wave may be silent; by default the bake time, within `20s` and `2m`.
    #[param(value_type = Option<String>)]
    pub patience: Option<Span>,
    /// The share of the proxies reached so far that may fail; by default `0%`.
    #[param(value_type = Option<String>)]
    pub tolerate: Option<Share>,
    /// Show sensitive values in a dry run's diff. Needs an admin token.
    pub reveal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// By default the version before the current one, or after a rollout its last good version; never one that a
    /// proxy has rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotWritten {
    pub name: String,
    /// The current version after the write; in a dry run, the one that it would be.
    pub version: u64,
    /// The store's revision when that version was written; in a dry run that changes something, its current revision.
    pub revision: u64,
    pub hash: String,
    /// False when the content equals what was there: no version was made.
    pub changed: bool,
    /// For a rollback: the version whose content it writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_version: Option<u64>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// In a dry run: what would change.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "diff_schema::read"
    )]
    #[schema(value_type = Option<diff_schema::Diff>)]
    pub diff: Option<Diff>,
    /// In a dry run: how many proxies get this snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxies: Option<usize>,
    /// For a layer: the snapshots that use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<Vec<LayerUser>>,
    /// Present with `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    /// True if the version goes out in waves; in a dry run, if it would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<bool>,
    /// The version's rollout at the end of the wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SnapshotDeleteParams {
    /// Delete it although proxies get it, or a pattern matches the layer.
    pub force: bool,
    /// Keep nothing to undelete. This also works on a snapshot that is deleted already.
    pub purge: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotDeleted {
    #[serde(flatten)]
    pub deleted: Deleted,
    /// Until when it can be undeleted; null if it cannot.
    #[schema(format = DateTime)]
    pub kept_until: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeletedSnapshot {
    pub name: String,
    /// The version that it had.
    pub version: u64,
    /// When it was deleted.
    #[schema(format = DateTime)]
    pub time: String,
    #[schema(format = DateTime)]
    pub kept_until: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeletedSnapshotList {
    pub snapshots: Vec<DeletedSnapshot>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}
