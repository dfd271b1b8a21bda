//! Making the store hold what a folder of files holds.

use chancery_proto::Diff;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::delivery::{Delivery, Wait};
use crate::diff_schema;
use crate::manifests::{ObjectFieldChange, UnacceptedObject};
use crate::policy::{Share, Span, Stages};
use crate::serde_util::{is_default, text_as_in_json};
use crate::unknown::OrUnknown;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncFiles {
    pub files: Vec<SyncFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncFile {
    /// What errors call it. Up to 1024 bytes.
    pub name: String,
    /// YAML or JSON: a snapshot or layer with a top-level `name`, or manifests.
    pub content: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SyncParams {
    /// Who owns what the files hold. Required. A limited token's prefixes or namespaces must cover it.
    pub owner: String,
    /// Delete what the owner has and the files no longer hold.
    pub prune: bool,
    /// Take what the files hold from other owners.
    pub take_over: bool,
    /// Show the plan, without carrying it out. A `read` token is enough.
    pub dry_run: bool,
    /// With `dry_run`: show the plan even if a guard would stop it.
    pub check: bool,
    /// Pass the guards, and release again what a rollout has undone.
    pub force: bool,
    /// The namespace of the objects that name none; by default `default`.
    pub namespace: Option<String>,
    /// A kind of manifest to leave out. May be repeated.
    pub skip_kind: Vec<String>,
    /// The reason, for the history and the audit trail. Up to 4096 bytes.
    pub message: String,
    /// The author, for the history. With a token it is the token's name instead.
    pub author: String,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for all that the owner has to be live.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    pub min_proxies: Option<usize>,
    /// Release what changes in these waves; `none` overrides the policies.
    #[param(value_type = Option<String>)]
    pub rollout: Option<Stages>,
    /// As for a snapshot.
    #[param(value_type = Option<String>)]
    pub bake: Option<Span>,
    /// As for a snapshot.
    #[param(value_type = Option<String>)]
    pub patience: Option<Span>,
    /// As for a snapshot.
    #[param(value_type = Option<String>)]
    pub tolerate: Option<Share>,
    /// Show sensitive values in a dry run's diffs. Needs an admin token.
    pub reveal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SyncDeliveryParams {
    /// Required.
    pub owner: String,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject it.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    pub min_proxies: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncKind {
    Layer,
    Snapshot,
    Manifest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncAction {
    Created,
    Changed,
    /// Its content is as it was, and the owner is new to it.
    Adopted,
    Deleted,
    /// The files no longer hold it, and it stays until it is pruned.
    Stale,
}
text_as_in_json!(SyncKind, SyncAction);

/// What a sync does to one snapshot, layer or manifest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SyncChange {
    /// `layer`, `snapshot` or `manifest`.
    #[schema(value_type = String)]
    pub kind: OrUnknown<SyncKind>,
    /// For a manifest, `KIND/NAMESPACE/NAME`.
    pub name: String,
    /// `created`, `changed`, `adopted` (only its owner is new), `deleted`, or `stale` (`prune` would delete it).
    #[schema(value_type = String)]
    pub action: OrUnknown<SyncAction>,
    /// The version that the sync gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// Something other than this owner's sync has changed it since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drifted: bool,
    /// If it existed and was not this owner's: whose it was, or empty for nobody's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_from: Option<String>,
    /// In a dry run, for a snapshot or layer.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "diff_schema::read"
    )]
    #[schema(value_type = Option<diff_schema::Diff>)]
    pub diff: Option<Diff>,
    /// In a dry run, for the first 1000 manifests: the first 20 fields that would change, as `{path, old, new}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub fields: Vec<ObjectFieldChange>,
}

impl SyncChange {
    pub fn new(kind: SyncKind, name: &str, action: SyncAction) -> SyncChange {
        SyncChange {
            kind: kind.into(),
            name: name.to_owned(),
            action: action.into(),
            version: None,
            drifted: false,
            taken_from: None,
            diff: None,
            fields: Vec::new(),
        }
    }
}

/// The number of snapshots, layers and manifests for each action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SyncCounts {
    pub created: usize,
    pub changed: usize,
    pub adopted: usize,
    pub deleted: usize,
    pub stale: usize,
    pub unchanged: usize,
}

impl std::fmt::Display for SyncCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let SyncCounts { created, changed, adopted, deleted, stale, unchanged } = *self;
        let names = ["created", "changed", "adopted", "deleted", "stale"];
        for (count, name) in [created, changed, adopted, deleted, stale].into_iter().zip(names) {
            if count > 0 {
                write!(f, "{count} {name}, ")?;
            }
        }
        write!(f, "{unchanged} unchanged")
    }
}

/// A rollout that is under way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct SyncRollout {
    /// The snapshot or layer whose routes show it.
    pub name: String,
    pub version: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Synced {
    pub owner: String,
    /// The store's revision after the write.
    pub revision: u64,
    /// The revision of the owner's latest sync that stored something, or 0. It is what `If-Match` takes.
    pub owner_revision: u64,
    /// False if the store is as the files say, but for what is `stale`.
    pub changed: bool,
    pub counts: SyncCounts,
    /// All but the unchanged. A repeat under the same idempotency key gives the first 100.
    pub changes: Vec<SyncChange>,
    /// How many snapshots get something new through their layers or manifests, with no change in a file of their own.
    pub indirect: usize,
    pub warnings: Vec<String>,
    /// The first 100 manifests that are not accepted.
    pub unaccepted: Vec<UnacceptedObject>,
    /// The rollouts of what the owner has, whichever write began them.
    pub rollouts: Vec<SyncRollout>,
    /// A line for each of the first 20 things of the owner's that a rollout has undone.
    pub undone: Vec<String>,
    /// A line for each of the first 20 snapshots that it bears on, and whose current version a proxy has rejected.
    pub rejected: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// In a dry run: how what those `indirect` snapshots serve would change, as far as the token covers them.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "diff_schema::read"
    )]
    #[schema(value_type = Option<diff_schema::Diff>)]
    pub indirect_diff: Option<Diff>,
    /// Present with `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}
