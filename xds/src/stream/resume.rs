//! Picks a proxy up from what it says it holds.
//!
//! Its claims are wrong after a NACK, since Envoy applies part of what it rejects. So a resource is skipped only if
//! its hash matches and no later revision has touched it, or anything that names it.

use std::collections::HashMap;
use std::sync::Arc;

use chancery_proto::{Kind, canonical_name};

use super::resend::named_since;
use super::watch::Channel;
use super::{Context, Standing, StreamError};
use crate::model::{Entry, Past, Snapshot, Table, Target, is_listed_whole, retires};
use crate::names::Name;
use crate::response::digest;
use crate::subscription::{WILDCARD, members};
use crate::version::{self, Version};
use crate::wire::{Mode, Request};

/// A version is `None` where it is another server's or another cluster's.
pub enum Claim {
    Whole(Option<Version>),
    Each(HashMap<Name, Option<Version>>),
}

impl Claim {
    /// `None` if the proxy holds nothing of this kind.
    pub fn read(
        mode: Mode,
        request: &Request<'_>,
        standing: Standing,
    ) -> Result<Option<Claim>, StreamError> {
        let ours = |text| match Version::parse(text) {
            Some(version) if standing.is_behind(&version) => Err(StreamError::Behind),
            version => Ok(version.filter(|version| {
                version.position <= standing.position
                    && version.position.epoch == standing.position.epoch
            })),
        };
        Ok(match mode {
            Mode::Sotw if !request.version.is_empty() => Some(Claim::Whole(ours(request.version)?)),
            Mode::Delta if request.claim_count() > 0 => {
                let each = request.claims().map(|claim| {
                    let (name, version) = claim?;
                    Ok((Name::from(canonical_name(name)), ours(version)?))
                });
                Some(Claim::Each(each.collect::<Result<_, StreamError>>()?))
            }
            _ => None,
        })
    }
}

fn is_untouched(entry: &Entry, claimed: Option<&Version>) -> bool {
    claimed.is_some_and(|claimed| {
        claimed.hash == entry.hash() && claimed.position.revision >= entry.revision
    })
}

/// When the snapshot lost its last listener, scope or virtual host. In delta nothing of that kind is left to show it,
/// so clusters carry this revision, and a stale replica does not bring back what was removed.
pub fn emptied_at(snapshot: &Snapshot) -> u64 {
    let tables =
        [Kind::Listener, Kind::ScopedRoute, Kind::VirtualHost].map(|it| snapshot.table(it));
    tables.iter().filter(|table| table.is_empty()).map(|table| table.revision).max().unwrap_or(0)
}

impl Channel {
    /// Owes one resource, if the versions of a delta proxy do not show `revision` yet. Returns whether it does.
    pub fn owe_stamp(&mut self, revision: u64) -> bool {
        if self.shown >= revision || self.rejection.is_some() || self.is_in_flight() {
            return false;
        }
        let fit = |it: &&Entry| it.content.ttl.is_none() && self.subscription.covers(it.name());
        let name = self.base.entries().find(fit).map(|entry| entry.name().clone());
        self.owe(name.as_slice());
        name.is_some()
    }

    /// Takes the first target, and works out what the proxy is owed of it.
    pub fn start(&mut self, base: Arc<Table>, goal: &Target, cx: &Context<'_>) {
        self.started = true;
        self.base = base;
        match self.claim.take().map(|claim| *claim) {
            // Envoy claims assignments that a cluster is still warming on, so they are always answered.
            claim if self.kind == Kind::Endpoints => {
                self.holds_unknown_hosts = matches!(claim, Some(Claim::Whole(_)));
                self.keep_subscribed(goal, cx, |past, name| {
                    past.of_name(Kind::Endpoints, name).next_back().map(|it| it.entry.clone())
                });
                self.owed.everything = true;
            }
            None => self.owed.everything = true,
            Some(Claim::Whole(version)) => {
                // From before the proxy fell back to this snapshot, a version describes another one.
                let version = version.filter(|version| version.position.revision >= goal.floor);
                self.resume_whole(version, goal, cx);
            }
            Some(Claim::Each(claims)) => self.resume_each(&claims, goal, cx),
        }
        // Clusters warm on these too, and no version shows whether they came after the cluster or before.
        self.owed.everything |= matches!(self.kind, Kind::Secret | Kind::Extension);
        self.compose(cx.shared);
        self.sent = self.desired.clone();
    }

    /// A returning delta proxy that claims no listener or scope may have rejected its only response, and taken a part.
    pub fn recall_unclaimed(&mut self, goal: &Target) {
        if self.owed.everything && matches!(self.kind, Kind::Listener | Kind::ScopedRoute) {
            let removed = goal.snapshot.past().of_kind(self.kind);
            self.owe(&removed.map(|retired| retired.entry.name().clone()).collect::<Vec<_>>());
        }
    }

    /// Keeps the removed resources that the proxy still asks for by name.
    fn keep_subscribed(
        &mut self,
        goal: &Target,
        cx: &Context<'_>,
        find: impl Fn(&Past, &Name) -> Option<Entry>,
    ) {
        let past = goal.snapshot.past();
        if past.of_kind(self.kind).next().is_none() {
            return;
        }
        for name in self.subscription.clone().names.iter() {
            if let Some(entry) = find(past, name).filter(|_| !self.base.contains(name)) {
                self.keep(entry, goal, false, cx);
            }
        }
    }

    fn resume_whole(&mut self, version: Option<Version>, goal: &Target, cx: &Context<'_>) {
        let kind = self.kind;
        if kind != Kind::Cluster && retires(kind) {
            self.keep_subscribed(goal, cx, |past, name| {
                let seen = version.as_ref().map_or(0, |version| version.position.revision);
                past.of_name(kind, name).next()?;
                let held = past.of_name(kind, name).find(|retired| retired.was_current_at(seen));
                Some(held.map_or_else(|| Entry::unknown(name), |held| held.entry.without_body()))
            });
        }
        if kind != Kind::Cluster {
            let mut anything = Table::default();
            anything.insert(Entry::unknown(&WILDCARD.into()));
            self.accepted = Arc::new(anything);
        }
        let Some(version) = version else {
            self.holds_unknown_clusters = kind == Kind::Cluster && self.subscription.wildcard;
            self.owed.everything = true;
            return;
        };
        let seen = version.position.revision;
        if kind == Kind::Cluster {
            self.recall_clusters(&version, goal, cx);
        }
        self.compose(cx.shared);

        let current = if self.subscription.wildcard {
            let table = &self.desired.table;
            is_listed_whole(kind)
                && table.digest() == version.hash
                && table.revision <= seen
                && !table.has_ttl()
        } else if kind == Kind::Route {
            let routes = self.subscription.entries(&self.desired);
            let untouched = |route: &Entry| route.revision <= seen && route.content.ttl.is_none();
            digest(&routes) == version.hash && routes.iter().all(untouched)
        } else {
            false
        };
        self.owed.everything |= !current;
        if current {
            self.owe_again(&named_since(kind, seen, &goal.snapshot), 0);
        }
    }

    /// Rebuilds the clusters that a state-of-the-world proxy accepted. Leaving one out of the first response would
    /// delete it under the routes that still use it.
    fn recall_clusters(&mut self, version: &Version, goal: &Target, cx: &Context<'_>) {
        let seen = version.position.revision;
        let mut accepted = Table::clone(&self.base);
        if self.base.revision > seen {
            self.base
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
                if !self.base.contains(entry.name()) {
                    self.keep(entry.clone(), goal, false, cx);
                }
            }
        }
        self.accepted = Arc::new(accepted);
    }

    fn resume_each(
        &mut self,
        claims: &HashMap<Name, Option<Version>>,
        goal: &Target,
        cx: &Context<'_>,
    ) {
        let past = goal.snapshot.past();
        let seen = claims.values().flatten().map(|version| version.position.revision).max();
        let on_this_snapshot = seen.is_some_and(|seen| seen >= goal.floor);
        self.shown = seen.unwrap_or(0);
        self.compose(cx.shared);

        let mut accepted = Table::clone(&self.base);
        for entry in self.subscription.entries(&self.desired) {
            let claim = claims.get(entry.name());
            let untouched = is_untouched(&entry, claim.and_then(Option::as_ref));
            if untouched && on_this_snapshot && entry.content.ttl.is_none() {
                continue;
            }
            self.owed.names.insert(entry.name().clone());
            match claim {
                Some(_) => accepted.insert(Entry::unknown(entry.name())),
                None => accepted.remove(entry.name()),
            }
        }

        for (name, version) in claims {
            if self.base.contains(name) || !self.subscription.covers(name) {
                continue;
            }
            if retires(self.kind) {
                let last = past.of_name(self.kind, name).next_back().map(|retired| &retired.entry);
                let held = last.filter(|last| is_untouched(last, version.as_ref()));
                let entry = held.map_or_else(|| Entry::unknown(name), Entry::without_body);
                accepted.insert(entry.clone());
                self.keep(entry, goal, false, cx);
            } else {
                self.owed.names.insert(name.clone());
            }
        }
        self.accepted = Arc::new(accepted);

        // The proxy may have taken these from a response that it rejected, and then it does not claim them.
        let since_seen = past
            .of_kind(self.kind)
            .filter(|retired| seen.is_some_and(|seen| retired.superseded > seen));
        let unclaimed =
            since_seen.map(|retired| retired.entry.name()).chain(self.subscription.names.iter());
        let unclaimed =
            unclaimed.filter(|name| !claims.contains_key(*name) && !self.base.contains(name));
        let is_answered_glob = |name: &Name| members(name, &self.desired).next().is_some();
        let absent: Vec<Name> = unclaimed.filter(|name| !is_answered_glob(name)).cloned().collect();
        self.owe(&absent);
        self.owe_again(&named_since(self.kind, self.shown, &goal.snapshot), 0);
    }
}
