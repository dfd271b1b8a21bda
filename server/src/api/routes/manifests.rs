//! Applying and deleting manifests.

use bytes::Bytes;
use chancery_manifests::ReadOptions;
use chancery_proto::Diff;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::delivery::{self, Delivery, Terms};
use super::extract::{Path, Query, Wait};
use super::gate::{ManifestWrite, Slot};
use super::manifest_reads::{object_id, rejections};
use super::problem::Failure;
use super::reply::{Format, Reply, written};
use super::snapshot_reads::shapes;
use super::{App, access};
use crate::catalog::manifests::{
    Applied, Change, Counts, ObjectChange, SnapshotChange, Unaccepted,
};
use crate::catalog::{Conditions, Outcome, WriteOptions};
use crate::rollout::{Request, Share, Span, Stages};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ManifestParams {
    /// For the objects of the body that name none; by default `default`.
    namespace: Option<String>,
    /// A kind to leave out of the body, even if it is a policy that nothing then enforces. May be repeated.
    #[serde(default)]
    skip_kind: Vec<String>,
    /// Check the write and show what it would change, without making it.
    #[serde(default)]
    dry_run: bool,
    /// Compile even if no object changes, and release again what a rollout has undone.
    #[serde(default)]
    force: bool,
    /// Why, for the history of the snapshots. Up to 4096 bytes.
    #[serde(default)]
    message: String,
    /// Who, for the history. Up to 253 bytes. With a token it is the token's name instead.
    #[serde(default)]
    author: String,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for the proxies of the reply's `snapshots`.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    min_proxies: Option<usize>,
    /// Release each snapshot that changes in these waves; `none` overrides its policy. Needs an unlimited token, as
    /// `force` does.
    #[param(value_type = Option<String>)]
    rollout: Option<Stages>,
    /// As for a snapshot.
    #[param(value_type = Option<String>)]
    bake: Option<Span>,
    /// As for a snapshot.
    #[param(value_type = Option<String>)]
    patience: Option<Span>,
    /// As for a snapshot.
    #[param(value_type = Option<String>)]
    tolerate: Option<Share>,
    /// Show sensitive values in a dry run's diff. Needs an admin token.
    #[serde(default)]
    reveal: bool,
}

impl ManifestParams {
    fn options(&self, conditions: Conditions) -> Result<WriteOptions, Failure> {
        let ManifestParams { bake, patience, tolerate, .. } = *self;
        Ok(WriteOptions {
            rollout: Request { stages: self.rollout.clone(), bake, patience, tolerate },
            dry_run: self.dry_run,
            force: self.force,
            author: conditions.caller.name().unwrap_or(&self.author).to_owned(),
            message: self.message.clone(),
            reveal: access::reveal(&conditions.caller, self.reveal, "manifests")?,
            conditions,
            ..WriteOptions::default()
        })
    }

    fn reading(&self, for_deletion: bool) -> ReadOptions<'_> {
        let namespace = self.namespace.as_deref().unwrap_or("default");
        ReadOptions { namespace, skip_kinds: &self.skip_kind, for_deletion }
    }
}

#[derive(Serialize, ToSchema)]
struct ManifestsWritten {
    /// The store's revision after the write.
    revision: u64,
    /// False when every object is as it was.
    changed: bool,
    warnings: Vec<String>,
    counts: Counts,
    /// The first 1000, with those that change in front.
    objects: Vec<ObjectChange>,
    /// The first 100 of the applied objects that are not accepted. The write is live only if there is none.
    unaccepted: Vec<Unaccepted>,
    /// Those that got a version or whose live endpoints changed; if none did, those that the objects went into.
    snapshots: Vec<CompiledSnapshot>,
    /// How many live assignments changed.
    endpoints: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
    /// In a dry run: how the live assignments would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Diff>)]
    endpoints_diff: Option<Diff>,
    /// With `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery: Option<Delivery>,
}

#[derive(Serialize, ToSchema)]
struct CompiledSnapshot {
    name: String,
    version: u64,
    hash: String,
    /// Whether this write made the version.
    changed: bool,
    /// True if the version goes out in waves, whichever write made it; in a dry run, if it would.
    #[serde(skip_serializing_if = "Option::is_none")]
    staged: Option<bool>,
    /// Present if the objects are unchanged, and a rollout has undone them there: why.
    #[serde(skip_serializing_if = "Option::is_none")]
    undone: Option<String>,
    /// In a dry run, if the token covers the snapshot: what would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Diff>)]
    diff: Option<Diff>,
    /// With `diff`, for the first 50 snapshots: how many proxies get it.
    #[serde(skip_serializing_if = "Option::is_none")]
    proxies: Option<usize>,
}

/// Counting a snapshot's proxies takes a question to every replica.
const MAX_COUNTED: usize = 50;

/// Apply Gateway API, Istio and core objects, atomically
///
/// `If-Match` and `If-None-Match` must hold for each object of the body.
#[utoipa::path(post, path = "/v1/manifests", tag = "manifests", params(ManifestParams),
    request_body(
        description = "Kubernetes objects: a YAML stream, or a `List`",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Applied, unchanged, or a dry run", body = ManifestsWritten),
        (status = 409, description = "Stopped by a freeze, or by a rollout of a snapshot that it would change"),
    ),
)]
pub async fn apply_manifests(
    app: App,
    Query(params, format): Query<ManifestParams>,
    conditions: Conditions,
    ManifestWrite(slot, body): ManifestWrite,
) -> Reply {
    let options = params.options(conditions)?;
    let done = write_file(&app, (slot, body), params.reading(false), options).await?;
    answer(app, done, params, format).await
}

/// Delete the objects that a file holds, atomically
#[utoipa::path(post, path = "/v1/manifests/delete", tag = "manifests", params(ManifestParams),
    request_body(
        description = "Kubernetes objects, as for an apply. Those that are not stored are passed over with a warning",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Deleted, or a dry run", body = ManifestsWritten),
        (status = 409, description = "Stopped by a freeze, or by a rollout of a snapshot that it would change"),
    ),
)]
pub async fn delete_manifests(
    app: App,
    Query(params, format): Query<ManifestParams>,
    conditions: Conditions,
    ManifestWrite(slot, body): ManifestWrite,
) -> Reply {
    let options = params.options(conditions)?;
    let done = write_file(&app, (slot, body), params.reading(true), options).await?;
    answer(app, done, params, format).await
}

/// Delete one object
#[utoipa::path(delete, path = "/v1/manifests/{kind}/{namespace}/{name}", tag = "manifests",
    params(("kind" = String, Path), ("namespace" = String, Path), ("name" = String, Path), ManifestParams),
    responses(
        (status = 200, description = "Deleted, or a dry run", body = ManifestsWritten),
        (status = 404, description = "No such object"),
        (status = 409, description = "Stopped by a freeze, or by a rollout of a snapshot that it would change"),
    ),
)]
pub async fn delete_manifest(
    app: App,
    Path(path): Path<(String, String, String)>,
    Query(params, format): Query<ManifestParams>,
    conditions: Conditions,
    ManifestWrite(slot, _): ManifestWrite,
) -> Reply {
    let options = params.options(conditions)?;
    let change = Change::Delete(object_id(path)?);
    let done = write(&app, change, slot, &Bytes::new(), options).await?;
    answer(app, done, params, format).await
}

async fn write_file(
    app: &App,
    (slot, body): (Slot, Bytes),
    reading: ReadOptions<'_>,
    options: WriteOptions,
) -> Result<(Outcome, bool), Failure> {
    let change = if reading.for_deletion { Change::DeleteAll } else { Change::Apply };
    let work = async {
        let batch = app.catalog.read_manifests(body.clone(), reading).await?;
        write(app, change(batch), slot, &body, options).await
    };
    app.catalog.with_memory_for_manifests(&body, work).await
}

/// Also says whether the change was of workloads alone.
async fn write(
    app: &App,
    change: Change,
    slot: Slot,
    body: &Bytes,
    options: WriteOptions,
) -> Result<(Outcome, bool), Failure> {
    let is_of_workloads = change.is_of_workloads();
    let _slot = if is_of_workloads { slot } else { slot.into_configuration()? };
    Ok((app.catalog.write_manifests(change, body, options).await?, is_of_workloads))
}

async fn answer(
    app: App,
    (mut outcome, is_of_workloads): (Outcome, bool),
    params: ManifestParams,
    format: Format,
) -> Reply {
    let Applied { counts, objects, snapshots, endpoints, unaccepted, endpoints_diff } =
        outcome.manifests.take().unwrap_or_default();
    let kept: Vec<_> = snapshots.iter().filter(|it| !it.changed).map(|it| &*it.name).collect();
    if !is_of_workloads && !kept.is_empty() && params.wait.is_none() {
        outcome.warnings.extend(standing_rejections(&app, &kept).await);
    }
    let mut delivery = None;
    if params.wait.is_some() && !params.dry_run {
        // No proxy's answer could make it live.
        let is_void = !unaccepted.is_empty() || snapshots.iter().any(|it| it.undone.is_some());
        let terms = Terms::new(params.wait, if is_void { Some(0) } else { params.min_proxies });
        let names = snapshots.iter().map(|it| it.name.clone()).collect();
        let staged: Vec<_> =
            snapshots.iter().filter(|it| it.staged).map(|it| it.name.clone()).collect();
        let undone = snapshots.iter().filter_map(|it| Some((it.name.clone(), it.undone.clone()?)));
        delivery = Some(
            delivery::wait_for_each(&app, names, &staged, outcome.revision, terms)
                .await
                .rejected_by(undone)
                .void_if(is_void),
        );
    }
    let describe = async |(index, snapshot)| {
        let SnapshotChange { name, version, hash, changed, staged, undone, diff } = snapshot;
        let is_counted = diff.is_some() && index < MAX_COUNTED;
        let proxies = if is_counted { Some(app.fleet.count(&name).await) } else { None };
        CompiledSnapshot {
            name,
            version,
            hash,
            changed,
            staged: staged.then_some(true),
            undone,
            diff,
            proxies,
        }
    };
    let snapshots =
        futures_util::future::join_all(snapshots.into_iter().enumerate().map(describe)).await;
    let large = params.dry_run
        || objects.len() + snapshots.len() > 100
        || delivery.as_ref().is_some_and(Delivery::is_large);
    // The log tells a dry run by its diff.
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
    let response = format.render_if(large, &app.catalog, body).await?;
    Ok(written(response, &outcome, Some(params.author)))
}

/// A warning for each of these snapshots that a proxy still rejects.
async fn standing_rejections(app: &App, snapshots: &[&str]) -> Vec<String> {
    // The write is committed, so this must not fail the request.
    let (found, _) = rejections(app, None).await.unwrap_or_default();
    let warning = |name: &&str| {
        let first = found.iter().find(|it| it.snapshot == *name)?;
        Some(format!("proxy {} still rejects {name}: {}", first.proxy, first.error.trim_end()))
    };
    snapshots.iter().filter_map(warning).collect()
}
