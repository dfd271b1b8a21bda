//! Picks a proxy up from what it says it holds.
//!
//! Its claims are wrong after a NACK, since Envoy applies part of what it rejects. So a resource is skipped only if
//! its hash matches and no later revision has touched it, or anything that names it.

use std::collections::HashMap;
use std::sync::Arc;

use chancery_proto::Kind;

use super::context::Context;
use super::revisions::named_since;
use super::state::{Channel, Claim};
use crate::model::{Entry, Past, Table, Target, is_listed_whole, retires};
use crate::names::{Name, WILDCARD};
use crate::response::digest;
use crate::subscription::members;
use crate::version::{self, Version};

fn is_untouched(entry: &Entry, claimed: Option<&Version>) -> bool {
    claimed.is_some_and(|claimed| {
        claimed.hash == entry.hash() && claimed.position.revision >= entry.revision
    })
}

/// Takes the first target, and works out what the proxy is owed of it.
pub fn start(channel: &mut Channel, base: Arc<Table>, goal: &Target, cx: &Context<'_>) {
    channel.started = true;
    channel.base = base;
    match channel.claim.take().map(|claim| *claim) {
        // Envoy claims assignments that a cluster is still warming on, so they are always answered.
        claim if channel.kind == Kind::Endpoints => {
            channel.holds_unknown_hosts = matches!(claim, Some(Claim::Whole(_)));
            keep_subscribed(channel, goal, cx, |past, name| {
                past.of_name(Kind::Endpoints, name).next_back().map(|it| it.entry.clone())
            });
            channel.owed.everything = true;
        }
        None => channel.owed.everything = true,
        Some(Claim::Whole(version)) => {
            // From before the proxy fell back to this snapshot, a version describes another one.
            let version = version.filter(|version| version.position.revision >= goal.floor);
            resume_whole(channel, version, goal, cx);
        }
        Some(Claim::Each(claims)) => resume_each(channel, &claims, goal, cx),
    }
    // Clusters warm on these too, and no version shows whether they came after the cluster or before.
    channel.owed.everything |= matches!(channel.kind, Kind::Secret | Kind::Extension);
    channel.compose(cx.shared);
    channel.sent = channel.desired.clone();
}

/// A returning delta proxy that claims no listener or scope may have rejected its only response, and taken a part.
pub fn recall_unclaimed(channel: &mut Channel, goal: &Target) {
    if channel.owed.everything && matches!(channel.kind, Kind::Listener | Kind::ScopedRoute) {
        let removed = goal.snapshot.past().of_kind(channel.kind);
        channel.owe(&removed.map(|retired| retired.entry.name().clone()).collect::<Vec<_>>());
    }
}

/// Keeps the removed resources that the proxy still asks for by name.
fn keep_subscribed(
    channel: &mut Channel,
    goal: &Target,
    cx: &Context<'_>,
    find: impl Fn(&Past, &Name) -> Option<Entry>,
) {
    let past = goal.snapshot.past();
    if past.of_kind(channel.kind).next().is_none() {
        return;
    }
    for name in channel.subscription.clone().names.iter() {
        if let Some(entry) = find(past, name).filter(|_| !channel.base.contains(name)) {
            channel.keep(entry, goal, false, cx);
        }
    }
}

fn resume_whole(channel: &mut Channel, version: Option<Version>, goal: &Target, cx: &Context<'_>) {
    let kind = channel.kind;
    if kind != Kind::Cluster && retires(kind) {
        keep_subscribed(channel, goal, cx, |past, name| {
            let seen = version.as_ref().map_or(0, |version| version.position.revision);
            past.of_name(kind, name).next()?;
            let held = past.of_name(kind, name).find(|retired| retired.was_current_at(seen));
            Some(held.map_or_else(|| Entry::unknown(name), |held| held.entry.without_body()))
        });
    }
    if kind != Kind::Cluster {
        let mut anything = Table::default();
        anything.insert(Entry::unknown(&WILDCARD.into()));
        channel.accepted = Arc::new(anything);
    }
    let Some(version) = version else {
        channel.holds_unknown_clusters = kind == Kind::Cluster && channel.subscription.wildcard;
        channel.owed.everything = true;
        return;
    };
    let seen = version.position.revision;
    if kind == Kind::Cluster {
        recall_clusters(channel, &version, goal, cx);
    }
    channel.compose(cx.shared);

    let current = if channel.subscription.wildcard {
        let table = &channel.desired.table;
        is_listed_whole(kind)
            && table.digest() == version.hash
            && table.revision <= seen
            && !table.has_ttl()
    } else if kind == Kind::Route {
        let routes = channel.subscription.entries(&channel.desired);
        let untouched = |route: &Entry| route.revision <= seen && route.content.ttl.is_none();
        digest(&routes) == version.hash && routes.iter().all(untouched)
    } else {
        false
    };
    channel.owed.everything |= !current;
    if current {
        channel.owe_again(&named_since(kind, seen, &goal.snapshot), 0);
    }
}

/// Rebuilds the clusters that a state-of-the-world proxy accepted. Leaving one out of the first response would
/// delete it under the routes that still use it.
fn recall_clusters(channel: &mut Channel, version: &Version, goal: &Target, cx: &Context<'_>) {
    let seen = version.position.revision;
    let mut accepted = Table::clone(&channel.base);
    if channel.base.revision > seen {
        channel
            .base
            .entries()
            .filter(|entry| entry.revision > seen)
            .for_each(|entry| accepted.remove(entry.name()));
    }
    for retired in goal.snapshot.past().of_kind(Kind::Cluster) {
        let entry = &retired.entry;
        let was_retiring =
            retired.superseded <= seen && version.retiring.contains(&version::tag(entry));
        if retired.was_current_at(seen) || (was_retiring && !accepted.contains(entry.name())) {
            accepted.insert(entry.clone());
            if !channel.base.contains(entry.name()) {
                channel.keep(entry.clone(), goal, false, cx);
            }
        }
    }
    channel.accepted = Arc::new(accepted);
}

fn resume_each(
    channel: &mut Channel,
    claims: &HashMap<Name, Option<Version>>,
    goal: &Target,
    cx: &Context<'_>,
) {
    let past = goal.snapshot.past();
    let seen = claims.values().flatten().map(|version| version.position.revision).max();
    let on_this_snapshot = seen.is_some_and(|seen| seen >= goal.floor);
    channel.shown = seen.unwrap_or(0);
    channel.compose(cx.shared);

    let mut accepted = Table::clone(&channel.base);
    for entry in channel.subscription.entries(&channel.desired) {
        let claim = claims.get(entry.name());
        let untouched = is_untouched(&entry, claim.and_then(Option::as_ref));
        if untouched && on_this_snapshot && entry.content.ttl.is_none() {
            continue;
        }
        channel.owed.names.insert(entry.name().clone());
        match claim {
            Some(_) => accepted.insert(Entry::unknown(entry.name())),
            None => accepted.remove(entry.name()),
        }
    }

    for (name, version) in claims {
        if channel.base.contains(name) || !channel.subscription.covers(name) {
            continue;
        }
        if retires(channel.kind) {
            let last = past.of_name(channel.kind, name).next_back().map(|retired| &retired.entry);
            let held = last.filter(|last| is_untouched(last, version.as_ref()));
            let entry = held.map_or_else(|| Entry::unknown(name), Entry::without_body);
            accepted.insert(entry.clone());
            channel.keep(entry, goal, false, cx);
        } else {
            channel.owed.names.insert(name.clone());
        }
    }
    channel.accepted = Arc::new(accepted);

    // The proxy may have taken these from a response that it rejected, and then it does not claim them.
    let since_seen = past
        .of_kind(channel.kind)
        .filter(|retired| seen.is_some_and(|seen| retired.superseded > seen));
    let unclaimed =
        since_seen.map(|retired| retired.entry.name()).chain(channel.subscription.names.iter());
    let unclaimed =
        unclaimed.filter(|name| !claims.contains_key(*name) && !channel.base.contains(name));
    let is_answered_glob = |name: &Name| members(name, &channel.desired).next().is_some();
    let absent: Vec<Name> = unclaimed.filter(|name| !is_answered_glob(name)).cloned().collect();
    channel.owe(&absent);
    channel.owe_again(&named_since(channel.kind, channel.shown, &goal.snapshot), 0);
}
