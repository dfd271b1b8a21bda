//! Writing snapshots.

use axum::http::StatusCode;
use chancery_proto::Diff;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::delivery::{self, Delivery, Terms};
use super::extract::{Path, Query, Wait, small_body};
use super::gate::ConfigurationWrite;
use super::problem::Failure;
use super::reply::{Format, Reply, with_etag, written};
use super::rollouts::Rollout;
use super::snapshot_reads::shapes;
use super::{App, access};
use crate::catalog::{Conditions, Intent, Outcome, WriteOptions};
use crate::rollout::{Request, Share, Span, Stages};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WriteParams {
    /// Check the write and show what it would change, without making it.
    #[serde(default)]
    dry_run: bool,
    /// Allow removing the last listener, or over half of ten or more resources.
    #[serde(default)]
    force: bool,
    /// Why, for the history. Up to 4096 bytes.
    #[serde(default)]
    message: String,
    /// Who, for the history. Up to 253 bytes. With a token it is the token's name instead.
    #[serde(default)]
    author: String,
    /// A cluster that lives in the proxies' bootstrap, so that naming it is no error. May be repeated.
    #[serde(default)]
    external_cluster: Vec<String>,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject the version.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    min_proxies: Option<usize>,
    /// Release in these waves, such as `1,25%,100%` or `region:eu`; `none` overrides the snapshot's policy. `wait` then
    /// waits for the rollout to end.
    #[param(value_type = Option<String>)]
    rollout: Option<Stages>,
    /// How long each wave must stay healthy; by default `30s`.
    #[param(value_type = Option<String>)]
    bake: Option<Span>,
    /// How long a proxy of a wave may be silent; by default the bake time, within `20s` and `2m`.
    #[param(value_type = Option<String>)]
    patience: Option<Span>,
    /// The share of the proxies reached so far that may fail; by default `0%`.
    #[param(value_type = Option<String>)]
    tolerate: Option<Share>,
    /// Show sensitive values in a dry run's diff. Needs an admin token.
    #[serde(default)]
    reveal: bool,
}

impl WriteParams {
    fn options(&self, name: &str, conditions: Conditions) -> Result<WriteOptions, Failure> {
        let WriteParams { bake, patience, tolerate, .. } = *self;
        Ok(WriteOptions {
            rollout: Request { stages: self.rollout.clone(), bake, patience, tolerate },
            intent: Intent::default(),
            dry_run: self.dry_run,
            force: self.force,
            author: conditions.caller.name().unwrap_or(&self.author).to_owned(),
            message: self.message.clone(),
            external_clusters: self.external_cluster.clone(),
            reveal: access::reveal(&conditions.caller, self.reveal, name)?,
            conditions,
        })
    }
}

#[derive(Serialize, ToSchema)]
struct SnapshotWritten {
    name: String,
    /// The version that now stands; in a dry run, the one that would.
    version: u64,
    /// The store's revision when that version was written; in a dry run that changes something, its present one.
    revision: u64,
    hash: String,
    /// False when the content equals what was there: no version was made.
    changed: bool,
    /// Of a rollback: the version whose content it writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    restored_version: Option<u64>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
    /// In a dry run: what would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Diff>)]
    diff: Option<Diff>,
    /// In a dry run: how many proxies get this snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    proxies: Option<usize>,
    /// With `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery: Option<Delivery>,
    /// True if the version goes out in waves; in a dry run, if it would.
    #[serde(skip_serializing_if = "Option::is_none")]
    staged: Option<bool>,
    /// Its rollout, as that stands at the end of the wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    rollout: Option<Rollout>,
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    pub name: String,
    pub revision: u64,
    pub deleted: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// By default the version before the current one, or after a rollout its last good version; never one that a
    /// proxy has rejected.
    version: Option<u64>,
}

/// Replace or create a snapshot
#[utoipa::path(put, path = "/v1/snapshots/{name}", tag = "snapshots", params(("name" = String, Path), WriteParams),
    request_body(
        description = "An Envoy bootstrap with `static_resources`, or a `resources` list whose items carry `@type`",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Replaced, unchanged, or a dry run", body = SnapshotWritten),
        (status = 201, description = "Created", body = SnapshotWritten),
        (status = 409, description = "Stopped by a guard, which `force` passes, or by a rollout that is under way"),
    ),
)]
pub async fn put_snapshot(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<WriteParams>,
    conditions: Conditions,
    ConfigurationWrite(slot, body): ConfigurationWrite,
) -> Reply {
    let outcome = app.catalog.put_snapshot(&name, body, params.options(&name, conditions)?).await?;
    drop(slot);
    answer(app, name, params, format, outcome).await
}

/// Add, replace or remove some resources, atomically
#[utoipa::path(patch, path = "/v1/snapshots/{name}", tag = "snapshots", params(("name" = String, Path), WriteParams),
    request_body(
        description = "Resources to add or replace in either form that PUT takes, and `remove: [{type, name}]`",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Changed, unchanged, or a dry run", body = SnapshotWritten),
        (status = 404, description = "No such snapshot"),
        (status = 409, description = "Stopped by a guard, which `force` passes, or by a rollout that is under way"),
    ),
)]
pub async fn patch_snapshot(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<WriteParams>,
    conditions: Conditions,
    ConfigurationWrite(slot, body): ConfigurationWrite,
) -> Reply {
    let outcome =
        app.catalog.patch_snapshot(&name, body, params.options(&name, conditions)?).await?;
    drop(slot);
    answer(app, name, params, format, outcome).await
}

/// Write an earlier version's content as a new version
#[utoipa::path(post, path = "/v1/snapshots/{name}/rollback", tag = "snapshots", params(("name" = String, Path), WriteParams),
    request_body = Option<Rollback>,
    responses(
        (status = 200, description = "Rolled back, unchanged, or a dry run", body = SnapshotWritten),
        (status = 404, description = "No such snapshot, or the version is not in its history"),
        (status = 409, description = "Stopped by a guard, or a descriptor set that the version needs has been removed"),
    ),
)]
pub async fn roll_back(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<WriteParams>,
    conditions: Conditions,
    ConfigurationWrite(slot, body): ConfigurationWrite,
) -> Reply {
    let options = params.options(&name, conditions)?;
    let Rollback { version } = small_body(&app, body, r#"{"version": N}"#).await?;
    let outcome = app.catalog.rollback(&name, version, options).await?;
    drop(slot);
    answer(app, name, params, format, outcome).await
}

/// Bring a deleted snapshot back, with its history and its own live endpoints
#[utoipa::path(post, path = "/v1/snapshots/{name}/undelete", tag = "snapshots", params(("name" = String, Path), WriteParams),
    responses(
        (status = 200, description = "Undeleted at the version that it had, or a dry run", body = SnapshotWritten),
        (status = 404, description = "No deleted snapshot of this name is kept"),
        (status = 409, description = "A snapshot has taken the name, or a member must be upgraded"),
    ),
)]
pub async fn undelete(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<WriteParams>,
    conditions: Conditions,
    ConfigurationWrite(slot, _): ConfigurationWrite,
) -> Reply {
    let outcome = app.catalog.undelete(&name, params.options(&name, conditions)?).await?;
    drop(slot);
    answer(app, name, params, format, outcome).await
}

async fn answer(
    app: App,
    name: String,
    params: WriteParams,
    format: Format,
    outcome: Outcome,
) -> Reply {
    let Outcome { version, revision, changed, created, .. } = outcome;
    let (mut proxies, mut delivery) = (None, None);
    if params.dry_run {
        proxies = Some(app.fleet.count(&name).await);
    } else if params.wait.is_some() {
        let terms = Terms::new(params.wait, params.min_proxies);
        delivery = Some(delivery::wait(&app, Some(&name), None, revision, terms).await);
    }
    let (hash, mut warnings, diff) =
        (outcome.hash.clone(), outcome.warnings.clone(), outcome.diff.clone());
    if params.dry_run {
        warnings.extend(crate::catalog::Freeze::of(&app.store.view()).map(|it| it.to_string()));
    }
    let large = params.dry_run || delivery.as_ref().is_some_and(Delivery::is_large);
    let dry_run = params.dry_run.then_some(true);
    let body = SnapshotWritten {
        staged: outcome.staged.then_some(true),
        rollout: Rollout::of_version(&app, &name, version).filter(|_| outcome.staged),
        name,
        version,
        revision,
        hash,
        changed,
        restored_version: outcome.restored_version,
        warnings,
        dry_run,
        diff,
        proxies,
        delivery,
    };
    let mut response = format.render_if(large, &app.catalog, body).await?;
    if !params.dry_run {
        *response.status_mut() = if created { StatusCode::CREATED } else { StatusCode::OK };
        response = with_etag(response, version);
    }
    Ok(written(response, &outcome, Some(params.author)))
}
