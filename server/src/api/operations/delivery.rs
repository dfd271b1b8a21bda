//! Waits for proxies to accept or reject a revision.
//!
//! Every wait ends early when the replica begins to shut down, and reports the state at that time.

use std::collections::HashMap;
use std::time::Duration;

use chancery_api::delivery::{Delivery, Rejection, Wait};
use chancery_catalog::manifests::Applied;
use chancery_catalog::secrets::SecretName;
use chancery_catalog::{layout, rollouts};
use chancery_xds::SyncState;
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::api::state::App;
use crate::fleet::{Filter, Goal, Proxy};

/// For how many rejecting proxies one reply looks up the snapshot.
const MAX_SNAPSHOT_LOOKUPS: usize = 1000;
const MAX_CONCURRENT_SNAPSHOTS: usize = 64;
/// How often a wait for several snapshots checks whether more proxies have connected.
const RECOUNT_INTERVAL: Duration = Duration::from_millis(100);
const ROLLOUT_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct WaitOptions {
    deadline: Instant,
    min_proxies: usize,
}

impl WaitOptions {
    /// The wait is counted from this call.
    pub fn new(wait: Option<Wait>, min_proxies: Option<usize>) -> WaitOptions {
        let deadline = Instant::now() + wait.map_or(Duration::ZERO, |Wait(wait)| wait);
        WaitOptions { deadline, min_proxies: min_proxies.unwrap_or(1) }
    }

    /// The same wait, for however few proxies.
    pub fn for_any(self) -> WaitOptions {
        WaitOptions { min_proxies: 0, ..self }
    }
}

/// Whether a reply that holds the delivery should be serialised on a worker thread.
pub fn is_large(delivery: &Delivery) -> bool {
    delivery.pending.len() + delivery.rejected.len() > 100
}

/// Waits for the proxies of one snapshot, or of all. `service` is the one whose live endpoints the revision wrote.
pub async fn wait(
    app: &App,
    snapshot: Option<&str>,
    service: Option<&str>,
    revision: u64,
    WaitOptions { deadline, min_proxies }: WaitOptions,
) -> Delivery {
    let goal = Goal { snapshot, service, secret: None, revision, min_proxies };
    with_verdict(wait_for_goal(app, goal, deadline).await, min_proxies)
}

/// Waits for the proxies that get the live secret which the revision wrote.
pub async fn wait_for_secret(
    app: &App,
    secret: &SecretName,
    revision: u64,
    WaitOptions { deadline, min_proxies }: WaitOptions,
) -> Delivery {
    let (snapshot, secret) = (secret.snapshot(), Some(secret.name()));
    let goal = Goal { snapshot, service: None, secret, revision, min_proxies };
    with_verdict(wait_for_goal(app, goal, deadline).await, min_proxies)
}

/// Waits for the proxies of the snapshots that a write of manifests concerns.
pub async fn wait_for_manifests(
    app: &App,
    applied: &Applied,
    revision: u64,
    mut options: WaitOptions,
) -> Delivery {
    let (mut names, mut staged, mut undone) = (Vec::new(), Vec::new(), Vec::new());
    for snapshot in &applied.snapshots {
        let id = snapshot.name.clone();
        names.push(id.clone());
        staged.extend(snapshot.staged.then(|| id.clone()));
        undone.extend(snapshot.undone.clone().map(|error| Rejection { id, error }));
    }
    let can_be_live = applied.unaccepted.is_empty() && undone.is_empty();
    if !can_be_live {
        options.min_proxies = 0;
    }
    let mut delivery = wait_for_snapshots(app, names, &staged, revision, options).await;
    delivery.rejected.extend(undone);
    delivery.live &= can_be_live;
    delivery
}

/// Waits for the proxies of several snapshots, which count together towards `min_proxies`. For a `staged` snapshot it
/// also waits for the rollout, which an earlier write may have begun.
pub async fn wait_for_snapshots(
    app: &App,
    mut snapshots: Vec<String>,
    staged: &[String],
    revision: u64,
    WaitOptions { deadline, min_proxies }: WaitOptions,
) -> Delivery {
    snapshots.sort();
    snapshots.dedup();
    let mut shutdown = std::pin::pin!(app.readiness.blocked());
    loop {
        let started = Instant::now();
        let all = wait_for_each(app, snapshots.clone(), staged, revision, deadline).await;
        let recount_at = Instant::now() + RECOUNT_INTERVAL.max(started.elapsed());
        let needs_more_proxies =
            all.synced < min_proxies && all.is_accepted_by_all() && !snapshots.is_empty();
        if !needs_more_proxies
            || started >= deadline
            || tokio::time::timeout_at(recount_at.min(deadline), &mut shutdown).await.is_ok()
        {
            return with_verdict(all, min_proxies);
        }
    }
}

/// Fills in the fields that follow from the others.
fn with_verdict(mut delivery: Delivery, min_proxies: usize) -> Delivery {
    delivery.pending.extend_from_slice(&delivery.missing);
    delivery.lacking = min_proxies.checked_sub(delivery.synced).filter(|lacking| *lacking > 0);
    delivery.live = delivery.lacking.is_none() && delivery.is_accepted_by_all();
    delivery
}

async fn wait_for_each(
    app: &App,
    snapshots: Vec<String>,
    staged: &[String],
    revision: u64,
    deadline: Instant,
) -> Delivery {
    let wait_for_one = |name: String| async move {
        let goal = Goal { snapshot: Some(&name), ..Goal::default() };
        let wait_for = |revision| wait_for_goal(app, Goal { revision, ..goal }, deadline);
        let began = || Some(rollouts::read(&app.store.view(), &name).ok()??.began());
        if let Some(began) =
            staged.contains(&name).then(began).flatten().filter(|began| *began < revision)
        {
            let delivery = wait_for(began).await;
            if !delivery.is_accepted_by_all() {
                return delivery;
            }
        }
        wait_for(revision).await
    };
    let snapshots = futures_util::stream::iter(snapshots);
    let mut each = snapshots.map(wait_for_one).buffer_unordered(MAX_CONCURRENT_SNAPSHOTS);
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

async fn wait_for_goal(app: &App, goal: Goal<'_>, deadline: Instant) -> Delivery {
    let Goal { snapshot, revision, .. } = goal;
    let undone = wait_for_rollouts(app, snapshot, revision, deadline).await;
    let revision = undone.iter().map(|rollout| rollout.end_revision).fold(revision, u64::max);
    let min_proxies = if undone.is_empty() { goal.min_proxies } else { 0 };
    let wait = deadline.saturating_duration_since(Instant::now());
    let goal = Goal { revision, min_proxies, ..goal };
    let mut delivery = app.fleet.delivery(goal, wait, app.readiness.blocked()).await;
    redact_errors(app, snapshot, &mut delivery.rejected).await;
    // The proxies of an undone rollout have accepted a later revision, which must not count as this one being live.
    for UndoneRollout { name, ending, .. } in undone {
        let error = format!("the rollout of snapshot {name:?} has ended: {}", ending.in_full());
        let id = ending.proxy.unwrap_or(name);
        delivery.rejected.retain(|rejection| rejection.id != id);
        delivery.rejected.push(Rejection { id, error });
        if snapshot.is_some() {
            delivery.synced = 0;
        }
    }
    delivery
}

/// Removes the sensitive values of each proxy's snapshot from its error.
async fn redact_errors(app: &App, snapshot: Option<&str>, rejected: &mut [Rejection]) {
    let mut snapshots = HashMap::new();
    if snapshot.is_none() && !rejected.is_empty() {
        let filter = Filter { state: Some(SyncState::Rejected), ..Filter::default() };
        let found = app.fleet.proxies(filter, None, MAX_SNAPSHOT_LOOKUPS).await.proxies;
        let snapshot_of = |Proxy { status, .. }| Some((status.id, status.snapshot?));
        snapshots.extend(found.into_iter().filter_map(snapshot_of));
    }
    let snapshot_of =
        |id: &String| snapshot.map(str::to_owned).or_else(|| snapshots.get(id).cloned());
    let errors: Vec<_> =
        rejected.iter_mut().map(|Rejection { id, error }| (snapshot_of(id), error)).collect();
    // The write is committed, so this must not fail the request. A failure leaves the errors empty.
    _ = app.catalog.scrubber().scrub(errors).await;
}

/// A rollout that ended without completing.
struct UndoneRollout {
    /// The snapshot's name.
    name: String,
    ending: rollouts::Ending,
    end_revision: u64,
}

/// Waits for the end of the rollouts that `revision` began, of one snapshot or of all.
async fn wait_for_rollouts(
    app: &App,
    snapshot: Option<&str>,
    revision: u64,
    deadline: Instant,
) -> Vec<UndoneRollout> {
    let view = app.store.view();
    let names: Vec<String> = match snapshot {
        Some(name) => vec![name.to_owned()],
        None => layout::records(&view, layout::ROLLOUT, None)
            .filter(|(_, record)| record.created >= revision)
            .map(|(name, _)| name.to_owned())
            .collect(),
    };
    drop(view);
    let (mut undone, mut shutdown) = (Vec::new(), std::pin::pin!(app.readiness.blocked()));
    let mut is_shutting_down = false;
    for name in names {
        loop {
            let view = app.store.view();
            let Some(stored) = rollouts::governing(&view, &name) else { break };
            if !stored.carries(revision) {
                break;
            }
            if !stored.rollout.phase.is_active() || is_shutting_down || Instant::now() >= deadline {
                let (end_revision, ending) = (stored.released(), stored.rollout.ending);
                let name = stored.rollout.led_by.unwrap_or(name);
                undone.extend(ending.map(|ending| UndoneRollout { name, ending, end_revision }));
                break;
            }
            let next_poll = deadline.min(Instant::now() + ROLLOUT_POLL_INTERVAL);
            is_shutting_down = tokio::time::timeout_at(next_poll, &mut shutdown).await.is_ok();
        }
    }
    undone
}
