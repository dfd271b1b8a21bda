//! Reading the audit trail.

use chancery_api::audit::{AuditEntry, AuditList, AuditParams, Trail};
use chancery_catalog::audit::{self, Details, Selection};
use chancery_catalog::{Caller, Page};

use crate::api::extract::{Query, consistency, parse_cursor};
use crate::api::reply::{Reply, rfc3339};
use crate::api::state::App;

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
    let before = parse_cursor(after, "must be a revision")?;
    let trail = trail.map(to_stored_trail);
    let selection = Selection { trail, snapshot, identity, action, before };
    let Page { items, more } =
        app.catalog.audit().list(&caller, selection, limit.0, consistency(stale)).await?;
    let next = items.last().filter(|_| more).map(|last| last.revision.to_string());
    let entries = items.into_iter().map(to_entry).collect();
    format.reply_large(&app.catalog, AuditList { entries, next }).await
}

fn to_stored_trail(trail: Trail) -> audit::Trail {
    match trail {
        Trail::Configuration => audit::Trail::Configuration,
        Trail::Endpoints => audit::Trail::Endpoints,
        Trail::Administration => audit::Trail::Administration,
    }
}

fn to_entry(entry: audit::Entry) -> AuditEntry {
    let audit::Entry { revision, time_ms, identity, action, details } = entry;
    let Details { snapshot, name, version, author, message } = details;
    let (time, author) = (rfc3339(time_ms), Some(author).filter(|author| !author.is_empty()));
    AuditEntry { revision, time, identity, author, action, snapshot, name, version, message }
}
