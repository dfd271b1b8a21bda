//! Reading the audit trail.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{Limit, Query, consistency};
use super::problem::Failure;
use super::reply::{Reply, time};
use crate::catalog::audit::{self, Details, Selection, Trail};
use crate::catalog::{Caller, Page};

#[derive(Serialize, ToSchema)]
struct AuditEntry {
    revision: u64,
    #[schema(format = DateTime)]
    time: String,
    /// The token's name; null while the API was open.
    identity: Option<String>,
    /// Who a writer without a token claimed to be.
    author: Option<String>,
    /// Such as `snapshot.put`, `endpoints.patch`, `token.revoke` or `member.add`.
    action: String,
    snapshot: Option<String>,
    /// Of the service, descriptor set, token, member or region.
    name: Option<String>,
    /// The version that the change made.
    version: Option<u64>,
    /// Up to 256 bytes.
    message: String,
}

#[derive(Serialize, ToSchema)]
struct AuditList {
    entries: Vec<AuditEntry>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditParams {
    /// `configuration`, `endpoints` or `administration`.
    #[param(value_type = Option<String>)]
    trail: Option<Trail>,
    /// Only changes of this snapshot and its own endpoints.
    snapshot: Option<String>,
    /// Only changes made with this token.
    identity: Option<String>,
    /// Only actions that start with this, such as `freeze` or `snapshot.rollback`.
    action: Option<String>,
    /// Entries on a page: 500 by default, and at most 1000.
    #[serde(default)]
    #[param(value_type = u32, minimum = 1)]
    limit: Limit,
    /// The `next` of the page before.
    after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
}

impl From<audit::Entry> for AuditEntry {
    fn from(audit::Entry { revision, time_ms, identity, action, details }: audit::Entry) -> Self {
        let Details { snapshot, name, version, author, message } = details;
        let (time, author) = (time(time_ms), Some(author).filter(|it| !it.is_empty()));
        AuditEntry { revision, time, identity, author, action, snapshot, name, version, message }
    }
}

/// List changes, newest first
///
/// A limited token sees those of its snapshots, and freezes. Only an admin sees those of tokens and members.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(AuditParams), responses(
    (status = 200, description = "A page of changes", body = AuditList),
))]
pub async fn list_changes(
    app: App,
    caller: Caller,
    Query(params, format): Query<AuditParams>,
) -> Reply {
    let AuditParams { trail, snapshot, identity, action, limit, after, stale } = params;
    let before = after.filter(|after| !after.is_empty()).map(|after| after.parse()).transpose();
    let before = before.map_err(|_| Failure::bad("after", "must be a revision"))?;
    let selection = Selection { trail, snapshot, identity, action, before };
    let Page { items, more } =
        app.catalog.audit(&caller, selection, limit.0, consistency(stale)).await?;
    let next = items.last().filter(|_| more).map(|last| last.revision.to_string());
    let entries = items.into_iter().map(AuditEntry::from).collect();
    format.render(&app.catalog, AuditList { entries, next }).await
}
