//! Deleting snapshots, and listing those that can be brought back.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{ListParams, Path, Query, consistency};
use super::gate::ConfigurationWrite;
use super::reply::{Reply, time, written};
use super::snapshot_writes::Deleted;
use crate::catalog::deleted::{self, Deletion};
use crate::catalog::{Caller, Conditions, Page};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteParams {
    /// Delete it although proxies get it.
    #[serde(default)]
    force: bool,
    /// Keep nothing to undelete. This also works on a snapshot that is deleted already.
    #[serde(default)]
    purge: bool,
}

#[derive(Serialize, ToSchema)]
struct SnapshotDeleted {
    #[serde(flatten)]
    deleted: Deleted,
    /// Until when it can be undeleted; null if it cannot.
    #[schema(format = DateTime)]
    kept_until: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct DeletedSnapshot {
    name: String,
    /// The version that it had.
    version: u64,
    /// When it was deleted.
    #[schema(format = DateTime)]
    time: String,
    #[schema(format = DateTime)]
    kept_until: String,
}

#[derive(Serialize, ToSchema)]
struct DeletedSnapshotList {
    snapshots: Vec<DeletedSnapshot>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

/// Delete a snapshot with its history and its own live endpoints
///
/// It can be undeleted for a week. Proxies that no other snapshot is named for keep what they hold.
#[utoipa::path(delete, path = "/v1/snapshots/{name}", tag = "snapshots", params(("name" = String, Path), DeleteParams), responses(
    (status = 200, description = "Deleted", body = SnapshotDeleted),
    (status = 404, description = "No such snapshot"),
    (status = 409, description = "Proxies get it, which `force` passes"),
))]
pub async fn delete_snapshot(
    app: App,
    Path(name): Path<String>,
    Query(DeleteParams { force, purge }, format): Query<DeleteParams>,
    conditions: Conditions,
    _admitted: ConfigurationWrite,
) -> Reply {
    let proxies = if force { 0 } else { app.fleet.count(&name).await };
    let deletion = Deletion { proxies, purge };
    let outcome = app.catalog.delete_snapshot(&name, conditions, deletion).await?;
    let kept_until = outcome.kept_until_ms.map(time);
    let deleted = Deleted { name, revision: outcome.revision, deleted: true };
    Ok(written(format.reply(&SnapshotDeleted { deleted, kept_until })?, &outcome, None))
}

/// List the deleted snapshots that can be undeleted, by name
#[utoipa::path(get, path = "/v1/deleted-snapshots", tag = "snapshots", params(ListParams), responses(
    (status = 200, description = "A page of deleted snapshots", body = DeletedSnapshotList),
))]
pub async fn list_deleted(
    app: App,
    caller: Caller,
    Query(list, format): Query<ListParams>,
) -> Reply {
    let (after, consistency) = (list.after.as_deref(), consistency(list.stale));
    let Page { items, more } =
        app.catalog.deleted_snapshots(caller.scope(), after, list.limit.0, consistency).await?;
    let next = items.last().filter(|_| more).map(|last| last.name.clone());
    let row = |it: deleted::Deleted| DeletedSnapshot {
        name: it.name,
        version: it.version,
        time: time(it.deleted_ms),
        kept_until: time(it.until_ms),
    };
    let snapshots = items.into_iter().map(row).collect();
    format.render(&app.catalog, DeletedSnapshotList { snapshots, next }).await
}
