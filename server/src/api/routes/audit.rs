//! Reading the audit trail.

use chancery_api::audit::{AuditList, AuditParams};
use chancery_catalog::Caller;

use crate::api::extract::{Query, consistency, parse_cursor};
use crate::api::reply::Reply;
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
    let before = parse_cursor(params.after.clone(), "must be a revision")?;
    let consistency = consistency(params.stale);
    let page = app.catalog.audit().list(&caller, params, before, consistency).await?;
    let (entries, next) = page.into_reply(|entry| entry, |entry| entry.revision.to_string());
    format.reply_large(&app.catalog, AuditList { entries, next }).await
}
