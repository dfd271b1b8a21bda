//! Reading, writing and deleting snapshots.

use axum::http::StatusCode;
use chancery_api::common::{Deleted, ListParams};
use chancery_api::policy::Request;
use chancery_api::snapshots::{
    DeletedSnapshot, DeletedSnapshotList, LayerUser, Rollback, Snapshot, SnapshotDeleteParams,
    SnapshotDeleted, SnapshotList, SnapshotReadParams, SnapshotSummary, SnapshotWriteParams,
    SnapshotWritten,
};
use chancery_api::tokens::Role;
use chancery_catalog::deleted::{self, Deletion};
use chancery_catalog::freeze::Freeze;
use chancery_catalog::manifests::SnapshotChange;
use chancery_catalog::{Caller, Outcome, WriteOptions, snapshots};

use super::rollouts::rollout_of_version;
use super::versions::{to_listed_version, to_version};
use crate::api::auth::permissions::check_reveal;
use crate::api::extract::{NamedWrite, Path, Query, consistency, parse_small_body};
use crate::api::operations::delivery::{self, WaitOptions};
use crate::api::reply::{Format, Reply, mark_write, rfc3339, with_etag};
use crate::api::state::App;

/// List snapshots by name
#[utoipa::path(get, path = "/v1/snapshots", tag = "snapshots", params(ListParams), responses(
    (status = 200, description = "A page of snapshots", body = SnapshotList),
))]
pub async fn list_snapshots(
    app: App,
    caller: Caller,
    Query(list, format): Query<ListParams>,
) -> Reply {
    list_page(&app, &caller, None, list, format).await
}

/// List the snapshots that use a layer, by name
#[utoipa::path(get, path = "/v1/snapshots/{name}/users", tag = "snapshots", params(ListParams), responses(
    (status = 200, description = "A page of snapshots", body = SnapshotList),
    (status = 404, description = "No such layer"),
))]
pub async fn list_users(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    Query(list, format): Query<ListParams>,
) -> Reply {
    list_page(&app, &caller, Some(&name), list, format).await
}

async fn list_page(
    app: &App,
    caller: &Caller,
    layer: Option<&str>,
    list: ListParams,
    format: Format,
) -> Reply {
    let (after, consistency) = (list.after.as_deref(), consistency(list.stale));
    let page = app
        .catalog
        .snapshots()
        .list(layer, caller.scope(), after, list.limit.0, consistency)
        .await?;
    let summary = |snapshot: snapshots::Snapshot| SnapshotSummary {
        resources: snapshot.resource_count(),
        layer: snapshot.meta().is_layer,
        layers: snapshot.meta().layers,
        rollout: snapshot.rollout().map(Into::into),
        version: to_listed_version((snapshot.info.clone(), snapshot.rejected())),
        name: snapshot.name,
    };
    let (snapshots, next) = page.into_reply(summary, |snapshot| snapshot.name.clone());
    format.reply_large(&app.catalog, SnapshotList { snapshots, next }).await
}

/// Read a snapshot's current version
#[utoipa::path(get, path = "/v1/snapshots/{name}", tag = "snapshots", params(SnapshotReadParams), responses(
    (status = 200, description = "The snapshot; its ETag is the version", body = Snapshot),
    (status = 404, description = "No such snapshot"),
    (status = 409, description = "A descriptor set that it needs is missing"),
    (status = 413, description = "As text it is too large for this replica's memory"),
))]
pub async fn get_snapshot(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    query: Query<SnapshotReadParams>,
) -> Reply {
    read_snapshot(&app, &caller, &name, None, query).await
}

/// Read one version of a snapshot
#[utoipa::path(get, path = "/v1/snapshots/{name}/versions/{version}", tag = "snapshots",
    params(("version" = u64, Path), SnapshotReadParams),
    responses(
        (status = 200, description = "The snapshot as it was", body = Snapshot),
        (status = 404, description = "No such snapshot, or the version is not in its history"),
        (status = 409, description = "A descriptor set that it needs has been removed"),
        (status = 413, description = "As text it is too large for this replica's memory"),
    ),
)]
pub async fn get_version(
    app: App,
    caller: Caller,
    Path((name, version)): Path<(String, u64)>,
    query: Query<SnapshotReadParams>,
) -> Reply {
    read_snapshot(&app, &caller, &name, Some(version), query).await
}

async fn read_snapshot(
    app: &App,
    caller: &Caller,
    name: &str,
    version: Option<u64>,
    Query(read, format): Query<SnapshotReadParams>,
) -> Reply {
    let reveal = check_reveal(caller, read.reveal, name)?;
    let (catalog, limit) = (app.catalog.clone(), app.store.memory_bytes() as usize / 8);
    let render = move |snapshot: snapshots::Snapshot| {
        let (runner, definition) = (catalog.runner(), snapshot.definition(read.resolved)?);
        let layering = definition.shown_layering(&snapshot.schema(runner), reveal);
        let head = Snapshot {
            sources: snapshot.sources(),
            name: snapshot.name.clone(),
            version: to_version(snapshot.info.clone()),
            layer: layering.layer,
            layers: layering.layers,
            shared_with: layering.shared_with,
            patches: layering.patches,
            external_clusters: definition.head.external_clusters,
            origins: read.resolved.then(|| snapshot.origins(runner)).flatten(),
            resources: Vec::new(),
        };
        let response = format.reply_with_list(
            &head,
            snapshot.to_json(definition.resources, runner, reveal),
            limit,
        )?;
        Ok(with_etag(response, snapshot.info.version))
    };
    let work = async {
        let snapshot = app.catalog.snapshots().get(name, version, consistency(read.stale)).await?;
        app.catalog.runner().blocking_read(move || render(snapshot)).await?
    };
    let cost = app.catalog.snapshots().read_cost(name, version);
    app.catalog.runner().with_read_memory(cost, work).await
}

/// Replace or create a snapshot
#[utoipa::path(put, path = "/v1/snapshots/{name}", tag = "snapshots", params(SnapshotWriteParams),
    request_body(content = Object, content_type = "application/yaml",
        description = "An Envoy bootstrap with `static_resources`, or a `resources` list whose items carry `@type`"),
    responses(
        (status = 200, description = "Replaced, unchanged, or a dry run", body = SnapshotWritten),
        (status = 201, description = "Created", body = SnapshotWritten),
        (status = 409, description = "Stopped by a guard, which `force` passes, or by a rollout that is under way"),
    ),
)]
pub async fn put_snapshot(app: App, request: NamedWrite<SnapshotWriteParams>) -> Reply {
    write(app, Edit::Put, request).await
}

/// Add, replace or remove some resources, atomically
#[utoipa::path(patch, path = "/v1/snapshots/{name}", tag = "snapshots", params(SnapshotWriteParams),
    request_body(content = Object, content_type = "application/yaml",
        description = "Resources to add or replace in either form that PUT takes, and `remove: [{type, name}]`"),
    responses(
        (status = 200, description = "Changed, unchanged, or a dry run", body = SnapshotWritten),
        (status = 404, description = "No such snapshot"),
        (status = 409, description = "Stopped by a guard, which `force` passes, or by a rollout that is under way"),
    ),
)]
pub async fn patch_snapshot(app: App, request: NamedWrite<SnapshotWriteParams>) -> Reply {
    write(app, Edit::Patch, request).await
}

/// Write an earlier version's content as a new version
#[utoipa::path(post, path = "/v1/snapshots/{name}/rollback", tag = "snapshots", params(SnapshotWriteParams),
    request_body = Option<Rollback>,
    responses(
        (status = 200, description = "Rolled back, unchanged, or a dry run", body = SnapshotWritten),
        (status = 404, description = "No such snapshot, or the version is not in its history"),
        (status = 409, description = "Stopped by a guard, or a descriptor set that the version needs has been removed"),
    ),
)]
pub async fn roll_back(app: App, request: NamedWrite<SnapshotWriteParams>) -> Reply {
    write(app, Edit::Rollback, request).await
}

/// Bring a deleted snapshot back, with its history and its own live endpoints
#[utoipa::path(post, path = "/v1/snapshots/{name}/undelete", tag = "snapshots", params(SnapshotWriteParams), responses(
    (status = 200, description = "Undeleted at the version that it had, or a dry run", body = SnapshotWritten),
    (status = 404, description = "No deleted snapshot of this name is kept"),
    (status = 409, description = "A snapshot has taken the name, or a member must be upgraded"),
))]
pub async fn undelete(app: App, request: NamedWrite<SnapshotWriteParams>) -> Reply {
    write(app, Edit::Undelete, request).await
}

enum Edit {
    Put,
    Patch,
    Rollback,
    Undelete,
}

async fn write(app: App, edit: Edit, request: NamedWrite<SnapshotWriteParams>) -> Reply {
    let NamedWrite { name, params, format, conditions, permit, body } = request;
    let SnapshotWriteParams { bake, patience, tolerate, .. } = params;
    let options = WriteOptions {
        rollout: Request { stages: params.rollout.clone(), bake, patience, tolerate },
        dry_run: params.dry_run,
        force: params.force,
        author: conditions.caller.name().unwrap_or(&params.author).to_owned(),
        message: params.message.clone(),
        external_clusters: params.external_cluster.clone(),
        files: params.file.iter().map(|file| (file.line, file.name.clone())).collect(),
        reveal: check_reveal(&conditions.caller, params.reveal, &name)?,
        conditions,
        ..WriteOptions::default()
    };
    let caller = options.conditions.caller.clone();
    let mut outcome = match edit {
        Edit::Put => app.catalog.snapshots().put(&name, body, options).await?,
        Edit::Patch => app.catalog.snapshots().patch(&name, body, options).await?,
        Edit::Rollback => {
            let Rollback { version } = parse_small_body(&app, body, r#"{"version": N}"#).await?;
            app.catalog.snapshots().rollback(&name, version, options).await?
        }
        Edit::Undelete => app.catalog.deletions().undelete(&name, options).await?,
    };
    drop(permit);
    if let (Some(users), Role::Read) = (&mut outcome.users, caller.role()) {
        users.retain(|user| caller.scope().covers(&user.name));
    }
    reply_to_write(app, name, params, format, outcome).await
}

async fn reply_to_write(
    app: App,
    name: String,
    params: SnapshotWriteParams,
    format: Format,
    outcome: Outcome,
) -> Reply {
    let Outcome { version, revision, changed, created, .. } = outcome;
    let (mut proxies, mut delivery, mut warnings) = (None, None, outcome.warnings.clone());
    if params.dry_run {
        proxies = Some(app.fleet.count(&name).await);
        warnings.extend(Freeze::of(&app.store.view()).map(|freeze| freeze.to_string()));
    } else if params.wait.is_some() {
        let options = WaitOptions::new(params.wait, params.min_proxies);
        delivery = Some(delivery::wait(&app, Some(&name), None, revision, options).await);
    }
    let user = |user: &SnapshotChange| LayerUser {
        name: user.name.clone(),
        version: user.version,
        changed: user.changed,
    };
    let snapshots: Option<Vec<_>> =
        outcome.users.as_ref().map(|users| users.iter().map(user).collect());
    let is_large = params.dry_run
        || snapshots.as_ref().is_some_and(|users| users.len() > 100)
        || delivery.as_ref().is_some_and(delivery::is_large);
    let body = SnapshotWritten {
        staged: outcome.staged.then_some(true),
        rollout: rollout_of_version(&app, &name, version).filter(|_| outcome.staged),
        name,
        version,
        revision,
        hash: outcome.hash.clone(),
        changed,
        restored_version: outcome.restored_version,
        warnings,
        dry_run: params.dry_run.then_some(true),
        diff: outcome.diff.clone(),
        proxies,
        snapshots,
        delivery,
    };
    let mut response = format.reply_sized(is_large, &app.catalog, body).await?;
    if !params.dry_run {
        *response.status_mut() = if created { StatusCode::CREATED } else { StatusCode::OK };
        response = with_etag(response, version);
    }
    Ok(mark_write(response, &outcome, Some(params.author)))
}

/// Delete a snapshot with its history and its own live endpoints
///
/// It can be undeleted for a week. Proxies that match no other snapshot keep their configuration.
#[utoipa::path(delete, path = "/v1/snapshots/{name}", tag = "snapshots", params(SnapshotDeleteParams), responses(
    (status = 200, description = "Deleted", body = SnapshotDeleted),
    (status = 404, description = "No such snapshot"),
    (status = 409, description = "Proxies get it, which `force` passes; or it is a layer in use"),
))]
pub async fn delete_snapshot(app: App, write: NamedWrite<SnapshotDeleteParams>) -> Reply {
    let NamedWrite { name, params, format, conditions, .. } = write;
    let proxies = if params.force { 0 } else { app.fleet.count(&name).await };
    let deletion = Deletion { proxies, purge: params.purge, force: params.force };
    let outcome = app.catalog.deletions().delete(&name, conditions, deletion).await?;
    let kept_until = outcome.kept_until_ms.map(rfc3339);
    let deleted = Deleted { name, revision: outcome.revision, deleted: true };
    Ok(mark_write(format.reply(&SnapshotDeleted { deleted, kept_until })?, &outcome, None))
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
    let page =
        app.catalog.deletions().list(caller.scope(), after, list.limit.0, consistency).await?;
    let row = |snapshot: deleted::Deleted| DeletedSnapshot {
        name: snapshot.name,
        version: snapshot.version,
        time: rfc3339(snapshot.deleted_ms),
        kept_until: rfc3339(snapshot.until_ms),
    };
    let (snapshots, next) = page.into_reply(row, |snapshot| snapshot.name.clone());
    format.reply_large(&app.catalog, DeletedSnapshotList { snapshots, next }).await
}
