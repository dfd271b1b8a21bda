//! Syncing a folder of files, and finding out whether that is live.

use std::sync::Arc;

use chancery_api::delivery::{Delivery, Rejection};
use chancery_api::policy;
use chancery_api::proxies::{Counts, ProxyCounts};
use chancery_api::sync::{SyncDeliveryParams, SyncFiles, SyncParams, SyncRollout, Synced};
use chancery_catalog::sync::{Owner, Report, Request, Standing};
use chancery_catalog::{Caller, Conditions, Consistency, Scope, WriteOptions};
use chancery_proto::Diff;

use crate::api::auth::permissions::check_reveal;
use crate::api::error::ApiError;
use crate::api::extract::{ConfigurationWrite, Query};
use crate::api::operations::delivery::{self, WaitOptions};
use crate::api::reply::{Reply, mark_write, with_etag};
use crate::api::state::App;
use crate::fleet::Filter;

/// Of what is undone, and of what is rejected.
const MAX_LINES: usize = 20;

/// Make an owner's snapshots, layers and manifests those of some files, atomically
#[utoipa::path(post, path = "/v1/sync", tag = "sync", params(SyncParams), request_body = SyncFiles, responses(
    (status = 200, description = "Synced, unchanged, or a dry run; its ETag is `owner_revision`", body = Synced),
    (status = 409, description = "Stopped by a guard, a freeze or a rollout, or something is in use or another owner's"),
))]
pub async fn sync(
    app: App,
    Query(params, format): Query<SyncParams>,
    conditions: Conditions,
    ConfigurationWrite(permit, body): ConfigurationWrite,
) -> Reply {
    let caller = conditions.caller.clone();
    let mut request = to_request(&params, conditions)?;
    let census = app.fleet.census(Filter::default()).await;
    let total = |(name, counts): (&String, &Counts)| {
        let Counts { synced, pending, rejected, waiting, unknown } = counts;
        (name.clone(), synced + pending + rejected + waiting + unknown)
    };
    request.proxies = Arc::new(census.snapshots.iter().map(total).collect());
    let mut outcome = app.catalog.syncs().sync(body, request).await?;
    drop(permit);

    let standing = app.catalog.syncs().standing(&params.owner, &caller, Consistency::Stale).await?;
    let Report { counts, changes, indirect, indirect_diff, unaccepted, mut rollouts, mut undone } =
        outcome.sync.take().unwrap_or_default();
    rollouts.extend(standing.rollouts.iter().cloned());
    undone.extend(standing.undone.iter().cloned());
    undone.truncate(MAX_LINES);
    // After a change, the census is of the versions before it.
    let census = (!outcome.changed).then_some(&census);
    let rejected = rejections(&standing, census, caller.scope());
    let mut delivery = None;
    if params.wait.is_some() && !params.dry_run {
        let options = WaitOptions::new(params.wait, params.min_proxies);
        let mut state = wait(&app, &params.owner, &caller, &rollouts, options).await?;
        state.live &= unaccepted.is_empty() && undone.is_empty();
        delivery = Some(state);
    }
    // `mark_write` recognises a dry run by its diff.
    outcome.diff = params.dry_run.then(Diff::default);
    let body = Synced {
        owner: params.owner,
        revision: outcome.revision,
        owner_revision: standing.owner_revision,
        changed: outcome.changed,
        counts,
        changes,
        indirect,
        warnings: std::mem::take(&mut outcome.warnings),
        unaccepted,
        rollouts,
        undone,
        rejected,
        dry_run: params.dry_run.then_some(true),
        indirect_diff: params.dry_run.then_some(indirect_diff),
        delivery,
    };
    let response =
        with_etag(format.reply_large(&app.catalog, body).await?, standing.owner_revision);
    Ok(mark_write(response, &outcome, Some(params.author)))
}

fn to_request(params: &SyncParams, conditions: Conditions) -> Result<Request, ApiError> {
    let SyncParams { prune, take_over, dry_run, check, force, bake, patience, tolerate, .. } =
        *params;
    if check && !dry_run {
        return Err(ApiError::bad_request("check", "goes only with dry_run=true"));
    }
    let options = WriteOptions {
        rollout: policy::Request { stages: params.rollout.clone(), bake, patience, tolerate },
        dry_run,
        force,
        author: conditions.caller.name().unwrap_or(&params.author).to_owned(),
        message: params.message.clone(),
        reveal: check_reveal(&conditions.caller, params.reveal, "sync")?,
        conditions,
        ..WriteOptions::default()
    };
    Ok(Request {
        owner: Owner { name: params.owner.clone(), prune, take_over },
        options,
        check,
        namespace: params.namespace.clone().unwrap_or_else(|| "default".to_owned()),
        skip_kinds: params.skip_kind.clone(),
        proxies: Arc::default(),
    })
}

/// A rejection is marked in the store only a little later, so the proxies' own states count too.
fn rejections(standing: &Standing, census: Option<&ProxyCounts>, scope: &Scope) -> Vec<String> {
    let is_rejected = |name: &String| {
        census
            .and_then(|census| census.snapshots.get(name))
            .is_some_and(|counts| counts.rejected > 0)
    };
    let lines = standing.snapshots.iter().filter_map(|(name, mark)| match mark {
        None if !is_rejected(name) => None,
        _ if !scope.covers(name) => Some("a proxy rejects a snapshot that others share".to_owned()),
        None => Some(format!("a proxy rejects snapshot {name:?}")),
        Some(mark) => {
            Some(format!("{} rejected snapshot {name:?}: {}", mark.proxy, mark.message.trim_end()))
        }
    });
    lines.take(MAX_LINES).collect()
}

/// Find out whether all that an owner has is live
#[utoipa::path(get, path = "/v1/sync/delivery", tag = "sync", params(SyncDeliveryParams), responses(
    (status = 200, description = "Which of the proxies that serve it have accepted it", body = Delivery),
))]
pub async fn get_sync_delivery(
    app: App,
    caller: Caller,
    Query(params, format): Query<SyncDeliveryParams>,
) -> Reply {
    let options = WaitOptions::new(params.wait, params.min_proxies);
    let standing =
        app.catalog.syncs().standing(&params.owner, &caller, Consistency::Linearizable).await?;
    let rollouts = Vec::from_iter(standing.rollouts);
    let delivery = wait(&app, &params.owner, &caller, &rollouts, options).await?;
    format.reply_sized(delivery::is_large(&delivery), &app.catalog, delivery).await
}

/// Waits for the rollouts to end, and then for the proxies.
async fn wait(
    app: &App,
    owner: &str,
    caller: &Caller,
    rollouts: &[SyncRollout],
    options: WaitOptions,
) -> Result<Delivery, ApiError> {
    let (staged, revision) = (
        Vec::from_iter(rollouts.iter().map(|rollout| rollout.name.clone())),
        app.store.view().revision,
    );
    let released =
        delivery::wait_for_snapshots(app, staged.clone(), &staged, revision, options.for_any())
            .await;
    if !released.live {
        return Ok(released);
    }
    let standing = app.catalog.syncs().standing(owner, caller, Consistency::Stale).await?;
    let options = if standing.undone.is_empty() { options } else { options.for_any() };
    let mut state =
        delivery::wait_for_snapshots(app, standing.names, &[], standing.revision, options).await;
    let undone = standing.undone.into_iter().take(MAX_LINES);
    state.rejected.extend(undone.map(|error| Rejection { id: owner.to_owned(), error }));
    state.live &= state.rejected.is_empty() && standing.rollouts.is_empty();
    Ok(state)
}
