//! Starts a watch from the versions that the proxy reports, so that a reconnect resends as little as possible.
//!
//! Those versions are wrong after a NACK, because Envoy applies part of what it rejects. So a resource is skipped only
//! if its hash matches and no later revision has changed it, or anything that refers to it.

use std::collections::HashMap;
use std::sync::Arc;

use chancery_proto::Kind;

use super::state::{Context, InitialVersions, Watch};
use crate::model::{
    Entry, Phase, RecentChanges, Snapshot, Table, Target, phase, requires_full_state, retires,
};
use crate::names::{Name, WILDCARD};
use crate::response::{References, digest};
use crate::subscription::members;
use crate::version::{self, Version};

fn is_untouched(entry: &Entry, reported: Option<&Version>) -> bool {
    reported.is_some_and(|reported| {
        reported.hash == entry.hash() && reported.position.revision >= entry.revision
    })
}

/// Gives the watch its first goal, and works out which resources the proxy must be sent.
pub fn start(watch: &mut Watch, base: Arc<Table>, goal: &Target, cx: &Context<'_>) {
    watch.started = true;
    watch.base = base;
    match watch.initial.take().map(|initial| *initial) {
        // Envoy reports versions for assignments that a cluster is still warming on, so they are always sent.
        initial if watch.kind == Kind::Endpoints => {
            watch.holds_unknown_hosts = matches!(initial, Some(InitialVersions::Sotw(_)));
            retire_subscribed(watch, goal, cx, |recent, name| {
                Some(recent.of_name(Kind::Endpoints, name).next_back()?.entry.clone())
            });
            watch.pending.all = true;
        }
        None => watch.pending.all = true,
        Some(InitialVersions::Sotw(version)) => {
            // A version from before the proxy fell back to this snapshot belongs to another snapshot.
            let version = version.filter(|version| version.position.revision >= goal.min_revision);
            resume_sotw(watch, version, goal, cx);
        }
        Some(InitialVersions::Delta(versions)) => resume_delta(watch, &versions, goal, cx),
    }
    // Clusters warm on secrets and filters too, and no version shows whether they came before or after the cluster.
    watch.pending.all |= matches!(watch.kind, Kind::Secret | Kind::Extension);
    watch.compose(cx.caches);
    watch.sent = watch.desired.clone();
}

/// Marks recently removed listeners or scopes as pending, if a resumed delta proxy reports none. It may have rejected
/// its only response and still applied a part.
pub fn remove_unlisted(watch: &mut Watch, goal: &Target) {
    if watch.pending.all && matches!(watch.kind, Kind::Listener | Kind::ScopedRoute) {
        let removed = goal.snapshot.recent_changes().of_kind(watch.kind);
        let names: Vec<_> = removed.map(|retired| retired.entry.name().clone()).collect();
        watch.mark_pending(&names);
    }
}

/// Keeps the removed resources that the proxy still subscribes to by name.
fn retire_subscribed(
    watch: &mut Watch,
    goal: &Target,
    cx: &Context<'_>,
    find: impl Fn(&RecentChanges, &Name) -> Option<Entry>,
) {
    let recent = goal.snapshot.recent_changes();
    if recent.of_kind(watch.kind).next().is_none() {
        return;
    }
    for name in watch.subscription.clone().names.iter() {
        if let Some(entry) = find(recent, name).filter(|_| !watch.base.contains(name)) {
            watch.retire(entry, goal, false, cx);
        }
    }
}

fn resume_sotw(watch: &mut Watch, version: Option<Version>, goal: &Target, cx: &Context<'_>) {
    let kind = watch.kind;
    if kind != Kind::Cluster && retires(kind) {
        retire_subscribed(watch, goal, cx, |recent, name| {
            let seen = version.as_ref().map_or(0, |version| version.position.revision);
            recent.of_name(kind, name).next()?;
            let held = recent.of_name(kind, name).find(|retired| retired.was_current_at(seen));
            Some(held.map_or_else(|| Entry::unknown(name), |held| held.entry.without_body()))
        });
    }
    if kind != Kind::Cluster {
        let mut anything = Table::default();
        anything.insert(Entry::unknown(&WILDCARD.into()));
        watch.accepted = Arc::new(anything);
    }
    let Some(version) = version else {
        watch.holds_unknown_clusters = kind == Kind::Cluster && watch.subscription.wildcard;
        watch.pending.all = true;
        return;
    };
    let seen = version.position.revision;
    if kind == Kind::Cluster {
        rebuild_clusters(watch, &version, goal, cx);
    }
    watch.compose(cx.caches);

    let current = if watch.subscription.wildcard {
        let table = &watch.desired.table;
        requires_full_state(kind)
            && table.digest() == version.hash
            && table.revision <= seen
            && !table.has_ttl()
    } else if kind == Kind::Route {
        let routes = watch.subscription.entries(&watch.desired);
        let untouched = |route: &Entry| route.revision <= seen && route.content.ttl.is_none();
        digest(&routes) == version.hash && routes.iter().all(untouched)
    } else {
        false
    };
    watch.pending.all |= !current;
    if current {
        watch.mark_referenced(&referenced_since(kind, seen, &goal.snapshot), 0);
    }
}

/// Works out which clusters a state-of-the-world proxy has accepted. Leaving one out of the first response would delete
/// it while routes still use it.
fn rebuild_clusters(watch: &mut Watch, version: &Version, goal: &Target, cx: &Context<'_>) {
    let seen = version.position.revision;
    let mut accepted = Table::clone(&watch.base);
    if watch.base.revision > seen {
        let newer = watch.base.entries().filter(|entry| entry.revision > seen);
        newer.for_each(|entry| accepted.remove(entry.name()));
    }
    for retired in goal.snapshot.recent_changes().of_kind(Kind::Cluster) {
        let entry = &retired.entry;
        let was_retiring =
            retired.superseded <= seen && version.retiring.contains(&version::tag(entry));
        if retired.was_current_at(seen) || (was_retiring && !accepted.contains(entry.name())) {
            accepted.insert(entry.clone());
            if !watch.base.contains(entry.name()) {
                watch.retire(entry.clone(), goal, false, cx);
            }
        }
    }
    watch.accepted = Arc::new(accepted);
}

fn resume_delta(
    watch: &mut Watch,
    versions: &HashMap<Name, Option<Version>>,
    goal: &Target,
    cx: &Context<'_>,
) {
    let recent = goal.snapshot.recent_changes();
    let seen = versions.values().flatten().map(|version| version.position.revision).max();
    let on_this_snapshot = seen.is_some_and(|seen| seen >= goal.min_revision);
    watch.shown_revision = seen.unwrap_or(0);
    watch.compose(cx.caches);

    let mut accepted = Table::clone(&watch.base);
    for entry in watch.subscription.entries(&watch.desired) {
        let initial = versions.get(entry.name());
        let untouched = is_untouched(&entry, initial.and_then(Option::as_ref));
        if untouched && on_this_snapshot && entry.content.ttl.is_none() {
            continue;
        }
        watch.pending.names.insert(entry.name().clone());
        match initial {
            Some(_) => accepted.insert(Entry::unknown(entry.name())),
            None => accepted.remove(entry.name()),
        }
    }

    for (name, version) in versions {
        if watch.base.contains(name) || !watch.subscription.covers(name) {
            continue;
        }
        if retires(watch.kind) {
            let last = recent.of_name(watch.kind, name).next_back().map(|retired| &retired.entry);
            let held = last.filter(|last| is_untouched(last, version.as_ref()));
            let entry = held.map_or_else(|| Entry::unknown(name), Entry::without_body);
            accepted.insert(entry.clone());
            watch.retire(entry, goal, false, cx);
        } else {
            watch.pending.names.insert(name.clone());
        }
    }
    watch.accepted = Arc::new(accepted);

    // The proxy may have applied these from a response that it rejected, and then it does not report them.
    let removed = recent.of_kind(watch.kind);
    let removed = removed.filter(|retired| seen.is_some_and(|seen| retired.superseded > seen));
    let names = removed.map(|retired| retired.entry.name()).chain(watch.subscription.names.iter());
    let unlisted = names.filter(|name| !versions.contains_key(*name) && !watch.base.contains(name));
    let is_answered_glob = |name: &Name| members(name, &watch.desired).next().is_some();
    let absent: Vec<Name> = unlisted.filter(|name| !is_answered_glob(name)).cloned().collect();
    watch.mark_pending(&absent);
    watch.mark_referenced(&referenced_since(watch.kind, watch.shown_revision, &goal.snapshot), 0);
}

/// The kinds that are delivered in the same phase as `kind`, and before it.
fn preceding(kind: Kind) -> impl Iterator<Item = Kind> {
    let is_route = |kind| phase(kind) == Phase::Routes;
    Kind::ALL.into_iter().filter(move |other| is_route(kind) && is_route(*other) && *other < kind)
}

/// The last revision that changed a kind which can refer to `kind`. A response carries at least this revision, which
/// tells the next replica whether the proxy got it before or after that change.
pub fn referrers_revision(kind: Kind, snapshot: &Snapshot) -> u64 {
    preceding(kind).map(|other| snapshot.table(other).revision).max().unwrap_or(0)
}

/// The resources that a proxy may have subscribed to again since it accepted `kind` at revision `seen`.
fn referenced_since(kind: Kind, seen: u64, snapshot: &Snapshot) -> References {
    let mut references = References::default();
    for other in preceding(kind) {
        let table = snapshot.table(other);
        let is_resent = references.covers_all(other)
            || (other == Kind::Route && references.of(other).next().is_some());
        if is_resent || table.revision > seen {
            let new = table.entries().filter(|entry| is_resent || entry.revision > seen);
            new.for_each(|entry| references.add(other, &entry));
        }
    }
    references
}

/// The revision at which the snapshot lost its last listener, scope or virtual host. In delta no resource of that kind
/// is left to carry the revision, so clusters do. This keeps a stale replica from bringing back what was removed.
pub fn emptied_revision(snapshot: &Snapshot) -> u64 {
    let tables =
        [Kind::Listener, Kind::ScopedRoute, Kind::VirtualHost].map(|kind| snapshot.table(kind));
    tables.iter().filter(|table| table.is_empty()).map(|table| table.revision).max().unwrap_or(0)
}
