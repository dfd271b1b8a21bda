//! The audit trail.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::common::Limit;
use crate::serde_util::text_as_in_json;
use crate::sync::SyncChange;

/// Each trail has its own size limit, so that frequent changes do not push out rare ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trail {
    /// Snapshots and descriptor sets.
    Configuration,
    Endpoints,
    /// Tokens, members and the freeze.
    Administration,
}
text_as_in_json!(Trail);

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditParams {
    /// `configuration`, `endpoints` or `administration`.
    #[param(value_type = Option<String>)]
    pub trail: Option<Trail>,
    /// Only changes of this snapshot and its own endpoints.
    pub snapshot: Option<String>,
    /// Only changes made with this token.
    pub identity: Option<String>,
    /// Only actions that start with this, such as `freeze` or `snapshot.rollback`.
    pub action: Option<String>,
    /// The page size: 500 by default, and at most 1000.
    #[param(value_type = u32, minimum = 1)]
    pub limit: Limit,
    /// The `next` of the previous page.
    pub after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub revision: u64,
    #[schema(format = DateTime)]
    pub time: String,
    /// The token's name; null if the API needed no token.
    pub identity: Option<String>,
    /// The name that a writer without a token gave.
    pub author: Option<String>,
    /// Such as `snapshot.put`, `endpoints.patch`, `token.revoke` or `member.add`.
    pub action: String,
    pub snapshot: Option<String>,
    /// The name of the service, descriptor set, token, member or region.
    pub name: Option<String>,
    /// The version that the change made.
    pub version: Option<u64>,
    /// Up to 256 bytes.
    pub message: String,
    /// For a `sync`, whose `name` is the owner: the first 1000 of its changes, as far as the filter and the token cover them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<SyncChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditList {
    pub entries: Vec<AuditEntry>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}
