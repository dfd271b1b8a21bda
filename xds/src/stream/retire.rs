//! Keeps a removed resource on a proxy until nothing there can use it. Until then the resource is retiring.

use std::collections::BTreeSet;

use chancery_proto::Kind;

use super::state::Stream;
use crate::model::{Entry, Phase, phase};
use crate::names::Name;
use crate::time::{MILLISECOND, Micros};
use crate::watch::{Context, MIN_GRACE, Retiring, Watch, placeholder_cluster};

/// Envoy sends all its first requests at once, so this runs out only if it has neither assignments nor listeners.
const ASSIGNMENTS_TIMEOUT: Micros = 500 * MILLISECOND;
const MAX_PLACEHOLDERS: usize = 10_000;

/// Brings back into watch `index` the removed resources that retiring clusters refer to. Such a cluster warms again if
/// it is resent after a reconnect.
pub fn restore_dependencies(stream: &mut Stream, index: usize, cx: &Context<'_>) {
    let Some(goal) = &stream.goal else { return };
    let Ok([clusters, dependencies]) = stream.watches.get_disjoint_mut([0, index]) else { return };
    if clusters.kind != Kind::Cluster
        || phase(dependencies.kind) != Phase::Dependencies
        || dependencies.pending.is_empty()
    {
        return;
    }
    let (kind, count_before) = (dependencies.kind, dependencies.retiring.len());
    let retiring = clusters.retiring.values();
    for name in retiring.flat_map(|retiring| retiring.entry.content.references_to(kind)) {
        if !dependencies.base.contains(name)
            && !dependencies.retiring.contains_key(name)
            && let Some(retired) = goal.snapshot.recent_changes().of_name(kind, name).next_back()
        {
            dependencies.retire(retired.entry.clone(), goal, false, cx);
        }
    }
    if dependencies.retiring.len() != count_before {
        dependencies.compose(cx.caches);
    }
}

/// Removes the retiring resources that are no longer in use, and returns whether there were any. Returns `None` if no
/// sweep is due.
pub fn sweep(stream: &mut Stream, cx: &Context<'_>) -> Option<bool> {
    let now = cx.now.at;
    stream.sweep_at.take_if(|at| *at <= now)?;
    // It is not known which clusters the proxy holds. Its next answer schedules another sweep.
    let clusters = stream.watch(Kind::Cluster);
    if clusters.is_some_and(|watch| watch.rejection.is_some() || watch.is_in_flight()) {
        return Some(false);
    }
    set_free_times(stream, cx);
    let in_use = in_use(stream, cx);

    let mut released = false;
    for watch in &mut stream.watches {
        let unused = |name: &Name, _: &mut Retiring| !in_use.contains(&(watch.kind, name.clone()));
        let gone: Vec<Retiring> =
            watch.retiring.extract_if(.., unused).map(|(_, retiring)| retiring).collect();
        // A removal without a grace period is part of its version, which is not accepted until the proxy answers it.
        let immediate = gone.iter().filter(|retiring| retiring.since == now);
        if let Some(revision) = immediate.map(|retiring| retiring.revision).min() {
            watch.sent_revision = watch.sent_revision.min(revision.saturating_sub(1));
        }
        if !gone.is_empty() {
            watch.compose(cx.caches);
            released = true;
        }
    }
    let holds = all_retiring(stream)
        .filter_map(|(watch, retiring)| held_until(stream, watch, retiring, cx));
    let clusters_deadline = stream.awaits_clusters(now).then(|| stream.startup_deadline());
    stream.sweep_at = holds.chain(clusters_deadline).filter(|at| *at > now).min();
    Some(released)
}

fn all_retiring(stream: &Stream) -> impl Iterator<Item = (&Watch, &Retiring)> {
    let watches = stream.watches.iter();
    watches.flat_map(|watch| watch.retiring.values().map(move |retiring| (watch, retiring)))
}

/// The watches whose resources can refer to a retiring one.
fn users(stream: &Stream) -> impl Iterator<Item = &Watch> {
    stream.watches.iter().filter(|watch| phase(watch.kind) != Phase::Dependencies)
}

fn set_free_times(stream: &mut Stream, cx: &Context<'_>) {
    if stream.awaits_clusters(cx.now.at) || users(stream).any(|watch| watch.rejection.is_some()) {
        return;
    }
    let accepted = users(stream).map(Watch::answered_revision).min().unwrap_or(u64::MAX);
    // Without ADS the routes are on another stream, so their last change is not known.
    let quiet_since =
        if stream.only_kind.is_some() { cx.now.at } else { stream.last_route_activity };
    for retiring in stream.watches.iter_mut().flat_map(|watch| watch.retiring.values_mut()) {
        if retiring.free_at.is_some() || retiring.revision > accepted {
            continue;
        }
        let may_drain = retiring.drains_unknown
            && stream.listeners_replaced_at.is_some_and(|at| at >= retiring.since);
        let drained = if may_drain { retiring.since.saturating_add(cx.retire_after) } else { 0 };
        retiring.free_at = Some(drained.max(quiet_since + MIN_GRACE.min(cx.retire_after)));
    }
}

/// Until when the resource stays even if nothing refers to it.
fn held_until(
    stream: &Stream,
    watch: &Watch,
    retiring: &Retiring,
    cx: &Context<'_>,
) -> Option<Micros> {
    let Some(free_at) = retiring.free_at else { return Some(retiring.overdue_at) };
    let name = retiring.entry.name();
    let has_listeners = stream.watch(Kind::Listener).is_some();
    if !watch.subscription.covers(name) || !(has_listeners || stream.only_kind.is_some()) {
        return Some(free_at);
    }
    let draining = stream.goal.as_ref()?.snapshot.recent_changes().drains_until(watch.kind, name);
    let draining = draining.map(|until| cx.now.at_steady_ms(until));
    // A client that subscribes to clusters by name, as gRPC does, unsubscribes when it is done with one.
    let named = watch.kind == Kind::Cluster
        && has_listeners
        && !watch.subscription.wildcard
        && watch.subscription.names.contains(name);
    let named = named.then(|| retiring.since.saturating_add(cx.retire_after));
    [Some(free_at), draining, named].into_iter().flatten().max()
}

/// The entries that stay in any case, and so keep the resources that they refer to.
fn roots(stream: &Stream, cx: &Context<'_>) -> Vec<(Kind, Entry)> {
    let is_held = |watch, retiring| {
        held_until(stream, watch, retiring, cx).is_some_and(|until| until > cx.now.at)
    };
    let held = all_retiring(stream).filter(|(watch, retiring)| is_held(watch, retiring));
    let mut roots: Vec<_> =
        held.map(|(watch, retiring)| (watch.kind, retiring.entry.clone())).collect();

    // A resource stays, without a time limit, until the proxy accepts the change that stops using it.
    for watch in users(stream) {
        let held = [&watch.accepted, &watch.sent.table];
        let outdated = held.into_iter().flat_map(|table| table.changes(&watch.base));
        let outdated = outdated.filter(|change| !watch.retiring.contains_key(change.name));
        roots.extend(outdated.filter_map(|change| Some((watch.kind, change.old?))));
    }
    roots
}

/// The roots, and the retiring resources that can be reached from them.
fn in_use(stream: &Stream, cx: &Context<'_>) -> BTreeSet<(Kind, Name)> {
    let (mut to_visit, mut in_use) = (roots(stream, cx), BTreeSet::new());
    while let Some((kind, entry)) = to_visit.pop() {
        if entry.is_unknown() && phase(kind) != Phase::Dependencies {
            return all_retiring(stream)
                .map(|(watch, retiring)| (watch.kind, retiring.entry.name().clone()))
                .collect();
        }
        in_use.insert((kind, entry.name().clone()));
        for key in entry.content.references.iter() {
            let retiring = stream.watch(key.0).and_then(|watch| watch.retiring.get(&key.1));
            let unvisited = retiring.filter(|_| in_use.insert(key.clone()));
            to_visit.extend(unvisited.map(|retiring| (key.0, retiring.entry.clone())));
        }
    }
    in_use
}

/// Until when CDS waits for the proxy to subscribe to its assignments.
pub fn assignments_deadline(stream: &Stream) -> Option<Micros> {
    stream.watch(Kind::Cluster).filter(|watch| watch.holds_unknown_clusters)?;
    Some(stream.opened + ASSIGNMENTS_TIMEOUT)
}

/// Keeps the clusters of a state-of-the-world Envoy whose version is unknown, as after a restore. Their names come from
/// the assignments that the proxy subscribes to. Each gets a placeholder until it has retired.
pub fn keep_unknown_clusters(stream: &mut Stream, cx: &Context<'_>) {
    let Some(until) = assignments_deadline(stream) else { return };
    let applies = stream.only_kind.is_none() && stream.is_envoy();
    let assignments = stream.watch(Kind::Endpoints).map(|watch| watch.subscription.clone());
    let has_subscribed = assignments.is_some() || stream.watch(Kind::Listener).is_some();
    if applies && !has_subscribed && cx.now.at < until {
        return;
    }
    let clusters = stream.watches.iter_mut().find(|watch| watch.kind == Kind::Cluster);
    let (Some(goal), Some(clusters)) = (&stream.goal, clusters) else { return };
    clusters.holds_unknown_clusters = false;
    let base = clusters.base.clone();
    let names =
        assignments.iter().filter(|_| applies).flat_map(|subscription| subscription.names.iter());
    let unknown =
        names.filter(|name| !base.contains(name) && !goal.snapshot.assignments.live.contains(name));
    for name in unknown.take(MAX_PLACEHOLDERS) {
        clusters.retire(placeholder_cluster(name), goal, false, cx);
    }
    clusters.compose(cx.caches);
    stream.schedule_sweep(cx.now.at);
}
