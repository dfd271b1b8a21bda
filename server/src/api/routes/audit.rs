//! Reading the audit trail.

use chancery_api::audit::{AuditEntry, AuditList, AuditParams};
use chancery_catalog::Caller;
use chancery_catalog::audit::{self, Details, Selection};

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
    let selection = Selection { trail, snapshot, identity, action, before };
    let page = app.catalog.audit().list(&caller, selection, limit.0, consistency(stale)).await?;
    let (entries, next) = page.into_reply(to_entry, |entry| entry.revision.to_string());
    format.reply_large(&app.catalog, AuditList { entries, next }).await
}

fn to_entry(entry: audit::Entry) -> AuditEntry {
    let audit::Entry { revision, time_ms, identity, action, details } = entry;
    let Details { snapshot, name, version, author, message } = details;
    let (time, author) = (rfc3339(time_ms), Some(author).filter(|author| !author.is_empty()));
    AuditEntry { revision, time, identity, author, action, snapshot, name, version, message }
}
