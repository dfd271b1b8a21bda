//! Reading, applying and deleting manifests.

use bytes::Bytes;
use chancery_api::common::DocumentParams;
use chancery_api::manifests::{
    CompiledSnapshot, ListedManifest, ManifestList, ManifestListParams, ManifestWriteParams,
    ManifestsWritten,
};
use chancery_api::policy::Request;
use chancery_catalog::manifests::{Applied, Change, Manifest, Selection, SnapshotChange};
use chancery_catalog::{Caller, Conditions, Error, Outcome, WriteOptions, check_name};
use chancery_manifests::{Kind, ObjectId, ReadOptions};
use chancery_proto::Diff;
use futures_util::future::join_all;

use crate::api::auth::permissions::check_reveal;
use crate::api::error::ApiError;
use crate::api::extract::{ManifestWrite, Path, Query, consistency};
use crate::api::limits::writes::WritePermit;
use crate::api::operations::delivery::{self, WaitOptions};
use crate::api::operations::rejections::{self, Rejections};
use crate::api::reply::{Format, Reply, mark_write, with_etag};
use crate::api::state::App;

/// For how many snapshots a dry run counts the proxies. Each count takes a request to every replica.
const MAX_COUNTED_SNAPSHOTS: usize = 50;

/// List objects with their status, by kind, namespace and name
#[utoipa::path(get, path = "/v1/manifests", tag = "manifests", params(ManifestListParams), responses(
    (status = 200, description = "A page of the objects that the token reaches", body = ManifestList),
))]
pub async fn list_manifests(
    app: App,
    caller: Caller,
    Query(params, format): Query<ManifestListParams>,
) -> Reply {
    let ManifestListParams { kind, namespace, faulty, limit, after, stale, reveal } = params;
    let reveal = check_reveal(&caller, reveal, "manifests")?;
    let kind = kind.as_deref().map(parse_kind).transpose()?;
    let not_an_id = || ApiError::bad_request("after", "must be an object's id");
    let id = |path: String| ObjectId::from_path(&path).ok_or_else(not_an_id);
    let after = after.filter(|after| !after.is_empty()).map(id).transpose()?;
    let namespace = namespace.map(|name| if name == "-" { String::new() } else { name });
    let Rejections { found: rejections, unreachable } = rejections_for(&app, kind).await?;
    let selection = Selection { kind, namespace, faulty, after };
    let (manifests, consistency) = (app.catalog.manifests(), consistency(stale));
    let page =
        manifests.list(selection, limit.0, caller, (rejections, reveal), consistency).await?;
    let listed =
        |Manifest { id, faults, json, .. }| ListedManifest { id: id.path(), faults, object: json };
    let (manifests, next) = page.into_reply(listed, |manifest| manifest.id.path());
    format.reply_large(&app.catalog, ManifestList { manifests, unreachable, next }).await
}

/// Read an object with its status
#[utoipa::path(get, path = "/v1/manifests/{kind}/{namespace}/{name}", tag = "manifests",
    params(
        ("kind" = String, Path, description = "In lower case: `httproute`, `gateway`, `istio-gateway` and so on"),
        ("namespace" = String, Path, description = "`-` for a kind that has none"),
        DocumentParams,
    ),
    responses(
        (status = 200, description = "The Kubernetes object; its ETag is its `metadata.resourceVersion`", body = Object),
        (status = 404, description = "No such object"),
    ),
)]
pub async fn get_manifest(
    app: App,
    caller: Caller,
    Path(path): Path<(String, String, String)>,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    let id = parse_object_id(path)?;
    let reveal = check_reveal(&caller, read.reveal, &id.path())?;
    let rejections = rejections_for(&app, Some(id.kind)).await?.found;
    let (manifests, consistency) = (app.catalog.manifests(), consistency(read.stale));
    let Manifest { json, revision, .. } =
        manifests.get(id, &caller, rejections, reveal, consistency).await?;
    Ok(with_etag(format.reply_large(&app.catalog, json).await?, revision))
}

/// Apply Gateway API, Istio and core objects, atomically
///
/// `If-Match` and `If-None-Match` must hold for each object of the body.
#[utoipa::path(post, path = "/v1/manifests", tag = "manifests", params(ManifestWriteParams),
    request_body(content = Object, content_type = "application/yaml",
        description = "Kubernetes objects: a YAML stream, or a `List`"),
    responses(
        (status = 200, description = "Applied, unchanged, or a dry run", body = ManifestsWritten),
        (status = 409, description = "Stopped by a freeze, or by a rollout of a snapshot that it would change"),
    ),
)]
pub async fn apply_manifests(app: App, request: WriteRequest) -> Reply {
    write_file(app, request, false).await
}

/// Delete the objects that a file holds, atomically
#[utoipa::path(post, path = "/v1/manifests/delete", tag = "manifests", params(ManifestWriteParams),
    request_body(content = Object, content_type = "application/yaml",
        description = "Kubernetes objects, as for an apply. Those that are not stored are skipped with a warning"),
    responses(
        (status = 200, description = "Deleted, or a dry run", body = ManifestsWritten),
        (status = 409, description = "Stopped by a freeze, or by a rollout of a snapshot that it would change"),
    ),
)]
pub async fn delete_manifests(app: App, request: WriteRequest) -> Reply {
    write_file(app, request, true).await
}

/// Delete one object
#[utoipa::path(delete, path = "/v1/manifests/{kind}/{namespace}/{name}", tag = "manifests", params(ManifestWriteParams), responses(
    (status = 200, description = "Deleted, or a dry run", body = ManifestsWritten),
    (status = 404, description = "No such object"),
    (status = 409, description = "Stopped by a freeze, or by a rollout of a snapshot that it would change"),
))]
pub async fn delete_manifest(
    app: App,
    Path(path): Path<(String, String, String)>,
    (Query(params, format), conditions, ManifestWrite(permit, _)): WriteRequest,
) -> Reply {
    let options = write_options(&params, conditions)?;
    let change = Change::Delete(parse_object_id(path)?);
    let result = write(&app, change, permit, &Bytes::new(), options).await?;
    reply_to_write(app, result, params, format).await
}

fn parse_object_id((kind, namespace, name): (String, String, String)) -> Result<ObjectId, Error> {
    check_name("namespace", &namespace)?;
    check_name("name", &name)?;
    let kind = parse_kind(&kind)?;
    let message = match (kind.is_namespaced(), namespace == "-") {
        (true, true) => format!("a {kind} has one"),
        (false, false) => format!("a {kind} has none; write -"),
        _ if namespace.contains('/') => "must not hold a /".to_owned(),
        (_, is_none) => {
            return Ok(ObjectId::new(kind, if is_none { "" } else { &namespace }, &name));
        }
    };
    Err(Error::Invalid { field: "namespace", message })
}

fn parse_kind(label: &str) -> Result<Kind, Error> {
    Kind::from_label(label).ok_or_else(|| {
        Error::invalid("kind", format!("must be one of: {}", Kind::ALL.map(Kind::label).join(", ")))
    })
}

/// Rejections show only in an object's status, so the proxies are not asked for a kind that has none.
async fn rejections_for(app: &App, kind: Option<Kind>) -> Result<Rejections, Error> {
    if kind.is_some_and(|kind| !kind.has_status()) {
        return Ok(Rejections::default());
    }
    rejections::find(app).await
}

fn write_options(
    params: &ManifestWriteParams,
    conditions: Conditions,
) -> Result<WriteOptions, ApiError> {
    let ManifestWriteParams { bake, patience, tolerate, .. } = *params;
    Ok(WriteOptions {
        rollout: Request { stages: params.rollout.clone(), bake, patience, tolerate },
        dry_run: params.dry_run,
        force: params.force,
        author: conditions.caller.name().unwrap_or(&params.author).to_owned(),
        message: params.message.clone(),
        reveal: check_reveal(&conditions.caller, params.reveal, "manifests")?,
        conditions,
        ..WriteOptions::default()
    })
}

type WriteRequest = (Query<ManifestWriteParams>, Conditions, ManifestWrite);

async fn write_file(app: App, request: WriteRequest, for_deletion: bool) -> Reply {
    let (Query(params, format), conditions, ManifestWrite(permit, body)) = request;
    let options = write_options(&params, conditions)?;
    let namespace = params.namespace.as_deref().unwrap_or("default");
    let reading = ReadOptions { namespace, skip_kinds: &params.skip_kind, for_deletion };
    let change = if for_deletion { Change::DeleteAll } else { Change::Apply };
    let work = async {
        let batch = app.catalog.manifests().parse(body.clone(), reading).await?;
        write(&app, change(batch), permit, &body, options).await
    };
    let result = app.catalog.manifests().with_write_memory(&body, work).await?;
    // The body must not stay in memory during a wait for delivery.
    drop(body);
    reply_to_write(app, result, params, format).await
}

/// Also returns whether the change concerns only workloads.
async fn write(
    app: &App,
    change: Change,
    permit: WritePermit,
    body: &Bytes,
    options: WriteOptions,
) -> Result<(Outcome, bool), ApiError> {
    let is_only_workloads = change.is_of_workloads();
    let _permit = if is_only_workloads { permit } else { permit.into_configuration()? };
    Ok((app.catalog.manifests().write(change, body, options).await?, is_only_workloads))
}

async fn reply_to_write(
    app: App,
    (mut outcome, is_only_workloads): (Outcome, bool),
    params: ManifestWriteParams,
    format: Format,
) -> Reply {
    let applied = outcome.manifests.take().unwrap_or_default();
    let unchanged = applied.snapshots.iter().filter(|snapshot| !snapshot.changed);
    let unchanged: Vec<_> = unchanged.map(|snapshot| &*snapshot.name).collect();
    if !is_only_workloads && !unchanged.is_empty() && params.wait.is_none() {
        outcome.warnings.extend(rejections::warnings(&app, &unchanged).await);
    }
    let mut delivery = None;
    if params.wait.is_some() && !params.dry_run {
        let options = WaitOptions::new(params.wait, params.min_proxies);
        delivery =
            Some(delivery::wait_for_manifests(&app, &applied, outcome.revision, options).await);
    }
    let Applied { counts, objects, snapshots, endpoints, unaccepted, endpoints_diff } = applied;
    let describe = async |(index, snapshot)| {
        let SnapshotChange { name, version, hash, changed, staged, undone, diff } = snapshot;
        let is_counted = diff.is_some() && index < MAX_COUNTED_SNAPSHOTS;
        let proxies = if is_counted { Some(app.fleet.count(&name).await) } else { None };
        let staged = staged.then_some(true);
        CompiledSnapshot { name, version, hash, changed, staged, undone, diff, proxies }
    };
    let snapshots = join_all(snapshots.into_iter().enumerate().map(describe)).await;
    let is_large = params.dry_run
        || objects.len() + snapshots.len() > 100
        || delivery.as_ref().is_some_and(delivery::is_large);
    // `mark_write` recognises a dry run by its diff.
    outcome.diff = params.dry_run.then(Diff::default);
    let body = ManifestsWritten {
        revision: outcome.revision,
        changed: outcome.changed,
        warnings: std::mem::take(&mut outcome.warnings),
        counts,
        objects,
        unaccepted,
        snapshots,
        endpoints,
        dry_run: params.dry_run.then_some(true),
        endpoints_diff,
        delivery,
    };
    let response = format.reply_sized(is_large, &app.catalog, body).await?;
    Ok(mark_write(response, &outcome, Some(params.author)))
}
