//! Builds the response that takes a proxy from what it holds to what it should hold.
//!
//! A response depends only on its [`ResponseSpec`], so streams with equal specs share it, including its nonce.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;

use super::cache::Caches;
use super::encoded::{EncodedResponse, References, ResponseSummary, delta_frame};
use crate::model::{Entry, ResourceSet, requires_full_state};
use crate::names::{Name, NameSet, combine};
use crate::subscription::{Subscription, members};
use crate::version::Version;
use crate::wire::Mode;
use crate::wire::response::{self, Resource};

/// The names that must be answered even if their resources have not changed.
#[derive(Clone, Debug, Default)]
pub struct PendingNames {
    pub all: bool,
    pub names: NameSet,
}

impl PendingNames {
    pub fn is_empty(&self) -> bool {
        !self.all && self.names.is_empty()
    }
}

pub struct ResponseSpec<'a> {
    pub kind: Kind,
    pub mode: Mode,
    pub epoch: u64,
    /// The store revision that the response delivers.
    pub revision: u64,
    pub subscription: &'a Subscription,
    pub from: &'a ResourceSet,
    pub to: &'a ResourceSet,
    pub pending: &'a PendingNames,
    pub holds_unknown_hosts: bool,
    /// The delta client holds no version with `revision` yet, so one resource must be stamped with it.
    pub restamp: bool,
    pub retiring: &'a [u32],
}

#[derive(Default)]
struct Difference {
    send: BTreeMap<Name, Entry>,
    missing: BTreeSet<Name>,
}

impl ResponseSpec<'_> {
    /// Returns the cached response, or a fresh one if the cached nonce is not above the stream's last. `None` means
    /// that there is nothing to send.
    pub fn get_or_build(&self, caches: &Caches, last_nonce: u64) -> Option<Arc<EncodedResponse>> {
        let encoded = caches.response(self.key(), || self.build(caches))?;
        if encoded.summary.nonce > last_nonce {
            Some(encoded)
        } else {
            self.build(caches).map(Arc::new)
        }
    }

    fn key(&self) -> u64 {
        let flags =
            [self.mode == Mode::Delta, self.pending.all, self.holds_unknown_hosts, self.restamp];
        let flags =
            flags.into_iter().fold(self.kind as u64, |bits, flag| bits << 1 | u64::from(flag));
        let retiring = self.retiring.iter().fold(0, |sum, &tag| combine([sum, tag.into()]));
        let (from, to) = (self.from.id(), self.to.id());
        let (subscription, pending) = (self.subscription.id(), self.pending.names.id());
        combine([flags, self.epoch, self.revision, subscription, from, to, pending, retiring])
    }

    fn build(&self, caches: &Caches) -> Option<EncodedResponse> {
        let mut difference = self.difference();
        let empty_names = difference.missing.extract_if(.., |name| self.is_answered_empty(name));
        difference.send.extend(empty_names.map(|name| (name.clone(), Entry::empty(&name))));
        let states_absence = self.mode == Mode::Delta || requires_full_state(self.kind);
        if !states_absence {
            difference.missing.clear();
        }
        // A starting Envoy waits for an answer to a wildcard, even if nothing matches it.
        let first_answer = self.pending.all && self.subscription.wildcard;
        if difference.send.is_empty() && difference.missing.is_empty() && !first_answer {
            return None;
        }

        let mut references = References::default();
        difference.send.values().for_each(|entry| references.add(self.kind, entry));
        let mut summary = ResponseSummary {
            nonce: caches.next_nonce(),
            version: Version::new(self.epoch, self.revision, 0),
            names: difference.send.keys().chain(&difference.missing).cloned().collect(),
            references,
        };
        let frame = match self.mode {
            Mode::Sotw => self.encode_sotw(difference, &mut summary),
            Mode::Delta => self.encode_delta(difference, &mut summary),
        };
        Some(EncodedResponse { frame, summary: Arc::new(summary) })
    }

    /// State of the world cannot say that these kinds are missing, and Envoy would wait, so it gets an empty resource.
    fn is_answered_empty(&self, name: &str) -> bool {
        match (self.mode, self.kind) {
            (Mode::Sotw, Kind::Runtime) => true,
            (Mode::Sotw, Kind::Endpoints) => {
                self.pending.names.contains(name) || (self.pending.all && !self.holds_unknown_hosts)
            }
            _ => false,
        }
    }

    fn difference(&self) -> Difference {
        let mut difference = Difference::default();
        let mut put = |name: &Name, entry: Option<Entry>| match entry {
            Some(entry) if entry.content.body.is_none() => {}
            Some(entry) => drop(difference.send.insert(name.clone(), entry)),
            None => drop(difference.missing.insert(name.clone())),
        };
        for name in self.from.changed_names(self.to).filter(|name| self.subscription.covers(name)) {
            match (self.from.get(name), self.to.get(name)) {
                (None, None) => {}
                (Some(old), Some(new)) if !old.differs_from(&new) => {}
                (_, new) => put(name, new),
            }
        }
        if self.pending.all && self.subscription.wildcard {
            self.to.table.entries().for_each(|entry| put(entry.name(), Some(entry.clone())));
        }
        let subscribed = self.subscription.names.iter().filter(|_| self.pending.all);
        let pending = self.pending.names.iter().filter(|name| self.subscription.covers(name));
        for name in subscribed.chain(pending) {
            let members = members(name, self.to);
            if members.map(|entry| put(entry.name(), Some(entry.clone()))).count() == 0 {
                put(name, self.to.get(name));
            }
        }
        difference
    }

    fn encode_sotw(&self, difference: Difference, summary: &mut ResponseSummary) -> Bytes {
        let subscribed = self.subscription.entries(self.to);
        summary.version.hash = digest(&subscribed);
        summary.version.retiring = self.retiring.to_vec();
        let entries = if requires_full_state(self.kind) {
            subscribed
        } else {
            difference.send.into_values().collect()
        };
        let encode = |entry: &Entry| match entry.content.ttl {
            Some(_) => Some(entry.to_resource(self.kind, String::new()).wrapped()),
            None => entry.to_any(self.kind),
        };
        response::frame(&response::Sotw {
            version_info: summary.version.to_string(),
            resources: entries.iter().filter_map(encode).collect(),
            type_url: self.kind.type_url().to_owned(),
            nonce: summary.nonce.to_string(),
        })
    }

    fn encode_delta(&self, mut difference: Difference, summary: &mut ResponseSummary) -> Bytes {
        let asked_as = match self.kind {
            Kind::VirtualHost => self.resolve_aliases(&mut difference),
            _ => Vec::new(),
        };
        let restamped = self.choose_restamped(&mut difference);
        let mut resources = Vec::with_capacity(difference.send.len());
        for (name, entry) in &difference.send {
            let revision =
                if restamped.as_ref() == Some(name) { self.revision } else { entry.revision };
            let version = Version::new(self.epoch, revision, entry.hash());
            resources.push(entry.to_resource(self.kind, version.to_string()));
        }
        // Envoy holds an on-demand request until it gets a resource with that alias, with or without a body.
        let unresolved = |alias: &Name| Resource {
            name: alias.to_string(),
            aliases: vec![alias.to_string()],
            ..Resource::default()
        };
        resources.extend(asked_as.iter().map(unresolved));
        summary.version.hash = self.to.digest();
        let removed = difference.missing.iter().map(ToString::to_string).collect();
        delta_frame(self.kind, summary, resources, removed)
    }

    /// Replaces each requested alias with the virtual host that serves it. Returns the aliases that no host serves.
    fn resolve_aliases(&self, difference: &mut Difference) -> Vec<Name> {
        let is_alias =
            |name: &Name| self.subscription.names.contains(name) && !self.from.table.contains(name);
        let asked: Vec<Name> = difference.missing.extract_if(.., is_alias).collect();
        if asked.is_empty() {
            return asked;
        }
        let hosts = self.to.table.contents();
        let by_alias: HashMap<&str, &Name> = hosts
            .flat_map(|host| host.aliases.iter().map(move |alias| (alias.as_str(), &host.name)))
            .collect();
        let unresolved = asked.into_iter().filter(|alias| {
            let host = by_alias.get(&**alias).and_then(|name| self.to.table.get(name));
            let Some(host) = host else { return true };
            difference.send.insert(host.name().clone(), host);
            false
        });
        unresolved.collect()
    }

    /// Chooses a resource to stamp with `revision`. A delta client reports only its resources' versions, so the next
    /// replica learns the revision from that one. After a mere removal, the smallest remaining resource is resent for
    /// it.
    fn choose_restamped(&self, difference: &mut Difference) -> Option<Name> {
        if !self.restamp || difference.send.values().any(|entry| entry.revision >= self.revision) {
            return None;
        }
        let can_restamp =
            |entry: &Entry| entry.content.ttl.is_none() && entry.content.body.is_some();
        if let Some(entry) = difference.send.values().find(|entry| can_restamp(entry)) {
            return Some(entry.name().clone());
        }
        let was_held = |name: &&Name| self.subscription.wildcard || self.from.get(name).is_some();
        difference.missing.iter().find(was_held)?;
        let survivors = self.subscription.entries(self.to).into_iter().filter(can_restamp);
        let smallest = survivors.min_by_key(|entry| entry.content.body.as_ref().map(Bytes::len))?;
        let name = smallest.name().clone();
        difference.send.insert(name.clone(), smallest);
        Some(name)
    }
}

pub fn digest(entries: &[Entry]) -> u64 {
    entries.iter().fold(0, |sum, entry| sum.wrapping_add(entry.hash()))
}

/// Renews the TTLs of `entries`, which a delta client has accepted, without sending them again.
pub fn heartbeat(
    kind: Kind,
    version: Version,
    entries: &[Entry],
    caches: &Caches,
) -> EncodedResponse {
    let epoch = version.position.epoch;
    let summary =
        ResponseSummary { nonce: caches.next_nonce(), version, ..ResponseSummary::default() };
    let renew = |entry: &Entry| {
        entry.to_heartbeat(Version::new(epoch, entry.revision, entry.hash()).to_string())
    };
    let frame = delta_frame(kind, &summary, entries.iter().map(renew).collect(), Vec::new());
    EncodedResponse { frame, summary: Arc::new(summary) }
}
