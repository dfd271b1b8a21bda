//! "Is it live?": the delivery of a revision, and waiting for it.

use std::collections::HashMap;
use std::time::Duration;

use chancery_xds::SyncState;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Path, Query, Wait, consistency};
use super::reply::Reply;
use super::{App, Services};
use crate::catalog::{self, rollouts};
use crate::fleet::{Filter, Goal, Report};

/// Rejecting proxies whose snapshots are looked up for one reply.
const MAX_TRACED: usize = 1000;
/// How often a wait for several snapshots looks whether more proxies have come.
const RECOUNT: Duration = Duration::from_millis(100);

/// Where the proxies stand with a revision, or a later one. The lists after `unreachable` are left out when empty.
#[derive(Default, Serialize, ToSchema)]
pub struct Delivery {
    /// At least `min_proxies` have accepted it, and so has every proxy that is or lately was connected. After a write
    /// of manifests, its objects are accepted too.
    live: bool,
    /// How many have accepted it.
    synced: usize,
    /// How many more `min_proxies` asks for. Left out when none.
    #[serde(skip_serializing_if = "Option::is_none")]
    lacking: Option<usize>,
    /// The ids of those that have not answered yet, followed by the `missing` ones.
    pending: Vec<String>,
    rejected: Vec<Rejection>,
    /// Replicas that did not answer.
    unreachable: Vec<String>,
    /// Proxies that were lately connected without it, and are now on no replica that answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    missing: Vec<String>,
    /// Unreachable replicas of which it is not known what proxies they had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unknown: Vec<String>,
    /// Replicas that do not have the revision yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    behind: Vec<String>,
}

/// What a request asks of a wait.
#[derive(Clone, Copy)]
pub struct Terms {
    deadline: Instant,
    min_proxies: usize,
}

impl Terms {
    pub fn new(wait: Option<Wait>, min_proxies: Option<usize>) -> Terms {
        let deadline = Instant::now() + wait.map_or(Duration::ZERO, |Wait(wait)| wait);
        Terms { deadline, min_proxies: min_proxies.unwrap_or(1) }
    }
}

impl Delivery {
    /// Adds rejections, as ids and errors.
    pub fn rejected_by(mut self, more: impl Iterator<Item = (String, String)>) -> Delivery {
        self.rejected.extend(more.map(|(id, error)| Rejection { id, error }));
        self
    }

    /// For a write that is not live, whatever the proxies hold.
    pub fn void_if(self, is_void: bool) -> Delivery {
        Delivery { live: self.live && !is_void, ..self }
    }

    /// Completes the fields that follow from the others.
    fn judged(mut self, min_proxies: usize) -> Delivery {
        self.pending.extend_from_slice(&self.missing);
        self.lacking = min_proxies.checked_sub(self.synced).filter(|it| *it > 0);
        self.live = self.lacking.is_none() && self.is_unanimous();
        self
    }

    fn is_unanimous(&self) -> bool {
        let open = [&self.pending, &self.missing, &self.unknown, &self.behind];
        self.rejected.is_empty() && open.iter().all(|it| it.is_empty())
    }

    /// Whether the reply that holds it is worth rendering off the async threads.
    pub fn is_large(&self) -> bool {
        self.pending.len() + self.rejected.len() > 100
    }
}

#[derive(Serialize, ToSchema)]
struct Rejection {
    id: String,
    /// The proxy's own words.
    error: String,
}

/// Ends early when the replica begins to shut down, with the state at that time. `service` is the one whose live
/// endpoints the revision wrote.
pub async fn wait(
    app: &Services,
    snapshot: Option<&str>,
    service: Option<&str>,
    revision: u64,
    Terms { deadline, min_proxies }: Terms,
) -> Delivery {
    reach(app, Goal { snapshot, service, revision, min_proxies }, deadline)
        .await
        .judged(min_proxies)
}

async fn reach(app: &Services, goal: Goal<'_>, deadline: Instant) -> Delivery {
    let Goal { snapshot, revision, .. } = goal;
    let undone = super::rollouts::outlast(app, snapshot, revision, deadline).await;
    let revision = undone.iter().map(|(.., ended)| *ended).fold(revision, u64::max);
    let min_proxies = if undone.is_empty() { goal.min_proxies } else { 0 };
    let wait = deadline.saturating_duration_since(Instant::now());
    let report = app
        .fleet
        .delivery(Goal { revision, min_proxies, ..goal }, wait, app.readiness.blocked())
        .await;
    let Report { mut synced, pending, rejected, missing, unreachable, unknown, behind } = report;
    let mut rejected: Vec<_> =
        rejected.into_iter().map(|it| Rejection { id: it.id, error: it.error }).collect();
    let mut snapshots = HashMap::new();
    if snapshot.is_none() && !rejected.is_empty() {
        let filter = Filter { state: Some(SyncState::Rejected), ..Filter::default() };
        let found = app.fleet.proxies(filter, None, MAX_TRACED).await.proxies;
        snapshots
            .extend(found.into_iter().filter_map(|it| Some((it.status.id, it.status.snapshot?))));
    }
    let of = |id: &String| snapshot.map(str::to_owned).or_else(|| snapshots.get(id).cloned());
    // The write is committed, so this must not fail the request. A failure leaves the texts empty.
    _ = app
        .catalog
        .scrub(rejected.iter_mut().map(|it| (of(&it.id), &mut it.error)).collect())
        .await;
    // Its proxies have accepted a later revision, which must not pass for the staged one being live.
    for (name, ending, _) in undone {
        let error = format!("the rollout of snapshot {name:?} has ended: {}", ending.in_full());
        let id = ending.proxy.unwrap_or(name);
        rejected.retain(|it| it.id != id);
        rejected.push(Rejection { id, error });
        synced = if snapshot.is_some() { 0 } else { synced };
    }
    Delivery {
        synced,
        pending,
        rejected,
        unreachable,
        missing,
        unknown,
        behind,
        ..Delivery::default()
    }
}

/// Like [`wait`], for the proxies of several snapshots and no others; `min_proxies` counts them together. For those
/// that are `staged` it waits for the rollout too, which an earlier write may have begun.
pub async fn wait_for_each(
    app: &Services,
    mut snapshots: Vec<String>,
    staged: &[String],
    revision: u64,
    Terms { deadline, min_proxies }: Terms,
) -> Delivery {
    snapshots.sort();
    snapshots.dedup();
    let mut stop = std::pin::pin!(app.readiness.blocked());
    loop {
        let started = Instant::now();
        let all = reach_each(app, snapshots.clone(), staged, revision, deadline).await;
        let again = Instant::now() + RECOUNT.max(started.elapsed());
        let could_grow = all.synced < min_proxies && all.is_unanimous() && !snapshots.is_empty();
        if !could_grow
            || started >= deadline
            || tokio::time::timeout_at(again.min(deadline), &mut stop).await.is_ok()
        {
            return all.judged(min_proxies);
        }
    }
}

async fn reach_each(
    app: &Services,
    snapshots: Vec<String>,
    staged: &[String],
    revision: u64,
    deadline: Instant,
) -> Delivery {
    const AT_ONCE: usize = 64;
    let one = |name: String| async move {
        let at = |revision| {
            reach(app, Goal { snapshot: Some(&name), revision, ..Goal::default() }, deadline)
        };
        let began = || Some(rollouts::read(&app.store.view(), &name).ok()??.began());
        if let Some(began) =
            staged.contains(&name).then(began).flatten().filter(|it| *it < revision)
        {
            let delivery = at(began).await;
            if !delivery.is_unanimous() {
                return delivery;
            }
        }
        at(revision).await
    };
    let mut each = futures_util::stream::iter(snapshots).map(one).buffer_unordered(AT_ONCE);
    let mut all = Delivery::default();
    while let Some(one) = each.next().await {
        all.synced += one.synced;
        all.pending.extend(one.pending);
        all.rejected.extend(one.rejected);
        all.missing.extend(one.missing);
        all.unreachable.extend(one.unreachable);
        all.unknown.extend(one.unknown);
        all.behind.extend(one.behind);
    }
    all.rejected.sort_by(|a, b| a.id.cmp(&b.id));
    all.pending.sort();
    all.missing.sort();
    for replicas in [&mut all.unreachable, &mut all.unknown, &mut all.behind] {
        replicas.sort();
        replicas.dedup();
    }
    all
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeliveryParams {
    /// The `revision` that a write answered with. By default that of the current version.
    revision: Option<u64>,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject it.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    min_proxies: Option<usize>,
    /// Take the current version from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
}

/// Find out whether a change is live
#[utoipa::path(get, path = "/v1/snapshots/{name}/delivery", tag = "proxies", params(("name" = String, Path), DeliveryParams), responses(
    (status = 200, description = "Where the snapshot's proxies stand", body = Delivery),
    (status = 404, description = "No revision was given, and there is no such snapshot"),
))]
pub async fn get_delivery(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<DeliveryParams>,
) -> Reply {
    catalog::check_name("name", &name)?;
    let revision = match params.revision {
        Some(revision) => revision,
        None => app.catalog.snapshot(&name, None, consistency(params.stale)).await?.info.revision,
    };
    let delivery =
        wait(&app, Some(&name), None, revision, Terms::new(params.wait, params.min_proxies)).await;
    format.render_if(delivery.is_large(), &app.catalog, delivery).await
}
