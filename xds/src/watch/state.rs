//! The state of a watch: what is subscribed to, what was sent, and what the proxy has accepted or rejected.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chancery_proto::Kind;

use super::placeholder;
use crate::admission::Lane;
use crate::model::{Entry, ResourceSet, Table, Target};
use crate::names::{Name, NameSet, combine};
use crate::response::{Caches, PendingNames, References, ResponseSummary};
use crate::subscription::Subscription;
use crate::time::{Micros, Now, SECOND, age_ms};
use crate::version::Version;
use crate::wire::Request;

/// How long a removed resource stays after the proxy has accepted the change. A request that matched the old route may
/// pick its cluster a little later, on a retry or after a slow filter. A reconnecting proxy also needs time to ask for
/// its routes.
pub const MIN_GRACE: Micros = SECOND;

pub struct Context<'a> {
    pub caches: &'a Caches,
    pub now: Now,
    pub retire_after: Micros,
}

/// The lane and time of the oldest commit that a response delivers, for the latency metrics.
#[derive(Clone, Copy, Debug)]
pub struct PushCause {
    pub lane: Lane,
    pub at: Micros,
}

pub struct Watch {
    pub kind: Kind,
    pub subscription: Arc<Subscription>,
    /// A fingerprint of the names in the last request; `None` before the first.
    pub last_request_id: Option<u64>,
    /// The client has named something, so an empty list no longer means a wildcard.
    pub has_explicit_names: bool,

    /// The versions that the proxy brought from an earlier stream. They are kept until there is a goal to compare them
    /// with.
    pub initial: Option<Box<InitialVersions>>,
    pub started: bool,

    /// The goal's resources.
    pub base: Arc<Table>,
    /// Resources that the goal has removed, and that the proxy may still use.
    pub retiring: BTreeMap<Name, Retiring>,
    /// `base` and `retiring` together.
    pub desired: ResourceSet,
    /// What the proxy will hold once it has been sent `pending` and has accepted every response.
    pub sent: ResourceSet,
    /// The resources as of the last ACK.
    pub accepted: Arc<Table>,
    pub pending: PendingNames,
    /// `pending` may include a new subscription, which is answered even while a response is in flight.
    pub has_new_names: bool,
    /// The proxy may have hosts under names that the server does not know. An empty assignment would remove them.
    pub holds_unknown_hosts: bool,
    /// The proxy may have clusters that the server does not know. Nothing is sent until they have placeholders.
    pub holds_unknown_clusters: bool,

    pub(super) in_flight: Vec<InFlight>,
    pub(super) last_nonce: u64,
    pub last_response: LastResponse,
    /// Kept outside `last_response`, whose size it would raise by half.
    pub last_answer_was_nack: bool,
    pub rejection: Option<Box<Rejection>>,
    /// The store revision that `sent` delivers.
    pub sent_revision: u64,
    /// The latest revision among the versions that a delta client holds.
    pub shown_revision: u64,
    pub cause: Option<PushCause>,
    pub(super) heartbeat_at: Option<Micros>,
}

impl Watch {
    pub fn new(kind: Kind, initial: Option<InitialVersions>) -> Watch {
        Watch {
            kind,
            subscription: Arc::default(),
            last_request_id: None,
            has_explicit_names: false,
            initial: initial.map(Box::new),
            started: false,
            base: Table::empty(),
            retiring: BTreeMap::new(),
            desired: ResourceSet::empty(),
            sent: ResourceSet::empty(),
            accepted: Table::empty(),
            pending: PendingNames::default(),
            has_new_names: false,
            holds_unknown_hosts: false,
            holds_unknown_clusters: false,
            in_flight: Vec::new(),
            last_nonce: 0,
            last_response: LastResponse::default(),
            last_answer_was_nack: false,
            rejection: None,
            sent_revision: 0,
            shown_revision: 0,
            cause: None,
            heartbeat_at: None,
        }
    }

    /// Whether nothing remains to be sent.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.is_sent()
    }

    pub(super) fn is_sent(&self) -> bool {
        self.sent.id() == self.desired.id()
    }

    pub fn is_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether the proxy has accepted every response.
    pub(super) fn is_settled(&self) -> bool {
        self.in_flight.is_empty() && self.rejection.is_none()
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &Arc<ResponseSummary>> {
        self.in_flight.iter().map(|response| &response.summary)
    }

    /// The latest store revision for which the proxy has answered every response.
    pub fn answered_revision(&self) -> u64 {
        let revisions = self.in_flight.iter().map(|response| response.prior_revision);
        revisions.fold(self.sent_revision, u64::min)
    }

    pub fn uncertain(&self) -> impl Iterator<Item = &Name> {
        self.rejection.iter().flat_map(|rejection| rejection.uncertain.iter())
    }

    pub fn is_uncertain(&self, name: &str) -> bool {
        self.rejection.as_ref().is_some_and(|rejection| rejection.uncertain.contains(name))
    }

    pub fn mark_pending(&mut self, names: &[Name]) {
        let subscribed = names.iter().filter(|name| self.subscription.covers(name));
        self.pending.names.extend(subscribed.cloned());
    }

    /// Marks the subscribed names among `references` as pending, and returns whether there are any. Until the proxy has
    /// answered them, it counts as having accepted no revision after `answered_revision`.
    pub fn mark_referenced(&mut self, references: &References, answered_revision: u64) -> bool {
        let mut marked = references.covers_all(self.kind);
        self.pending.all |= marked;
        for name in references.of(self.kind).filter(|name| self.subscription.covers(name)) {
            self.pending.names.insert(name.clone());
            marked = true;
        }
        if marked {
            (self.has_new_names, self.sent_revision) =
                (true, self.sent_revision.min(answered_revision));
        }
        marked
    }

    /// Answers unknown names with empty assignments. This is the last resort for an Envoy that does not ask for
    /// clusters until such an assignment arrives.
    pub fn answer_unknown_names(&mut self) {
        if std::mem::take(&mut self.holds_unknown_hosts) {
            let unknown =
                self.subscription.names.iter().filter(|name| self.desired.get(name).is_none());
            self.pending.names.extend(unknown.cloned());
        }
    }

    /// Recomputes `desired` after `base` or `retiring` has changed.
    pub fn compose(&mut self, caches: &Caches) {
        if self.retiring.is_empty() {
            self.desired.table = self.base.clone();
            return;
        }
        let retiring = || self.retiring.values().map(|retiring| &retiring.entry);
        let retiring_id = retiring().map(Entry::id).fold(0, u64::wrapping_add);
        self.desired.table = caches.tables.intern(combine([self.base.id(), retiring_id]), || {
            let mut table = Table::clone(&self.base);
            retiring().for_each(|entry| table.insert(entry.clone()));
            table
        });
    }

    /// Applies a request's ACK or NACK. Returns `None` if its nonce is stale or missing.
    pub fn apply_answer(&mut self, request: &Request<'_>, now: Micros) -> Option<Answer> {
        let nonce: u64 = request.nonce.parse().ok()?;
        let index = self.in_flight.iter().position(|response| response.summary.nonce == nonce)?;
        let error = request.error().filter(|error| !placeholder::rejects_only_placeholders(error));
        let took_ms = age_ms(self.in_flight[index].sent_at, now).try_into().unwrap_or(u32::MAX);
        (self.last_response.answered_after_ms, self.last_answer_was_nack) =
            (took_ms, error.is_some());
        let mut answer = Answer { error, cause: None, changed_something: false };
        // Envoy can answer several responses with one request, whose ACK or NACK then applies to all of them.
        for response in self.in_flight.drain(..=index) {
            let names = &response.summary.names;
            answer.cause = answer.cause.or(response.cause);
            answer.changed_something |= !names.is_empty();
            if let Some(error) = &answer.error {
                let mut uncertain =
                    self.rejection.take().map(|earlier| earlier.uncertain).unwrap_or_default();
                uncertain.extend(names.iter().cloned());
                self.rejection = Some(Box::new(Rejection { error: error.clone(), uncertain }));
                self.shown_revision = 0;
                continue;
            }
            if let Some(rejection) = &mut self.rejection {
                names.iter().for_each(|name| _ = rejection.uncertain.remove(name));
            }
            self.rejection.take_if(|rejection| rejection.uncertain.is_empty());
            if self.rejection.is_none() {
                self.accepted = response.table;
            }
        }
        Some(answer)
    }

    pub fn retain_uncertain(&mut self, keep: impl Fn(&Watch, &Name) -> bool) {
        let Some(mut rejection) = self.rejection.take() else { return };
        let had_uncertain = !rejection.uncertain.is_empty();
        rejection.uncertain =
            rejection.uncertain.iter().filter(|name| keep(self, name)).cloned().collect();
        self.rejection = (!had_uncertain || !rejection.uncertain.is_empty()).then_some(rejection);
    }

    /// Keeps `entry`, which the goal has removed. Call `compose` afterwards.
    pub fn retire(&mut self, entry: Entry, goal: &Target, other_snapshot: bool, cx: &Context<'_>) {
        let name = entry.name().clone();
        if self.kind == Kind::Endpoints && goal.snapshot.assignments.live.contains(&name) {
            return;
        }
        let drains_unknown = other_snapshot
            || goal.snapshot.recent_changes().of_name(self.kind, &name).next().is_none();
        let retiring = Retiring {
            entry,
            revision: goal.revision(),
            since: cx.now.at,
            drains_unknown,
            free_at: None,
            overdue_at: cx.now.at.saturating_add(cx.retire_after.max(MIN_GRACE)),
        };
        self.retiring.insert(name, retiring);
    }

    /// Marks one resource as pending, unless a delta client already holds a version with `revision`. Returns whether it
    /// marked one.
    pub fn mark_for_restamp(&mut self, revision: u64) -> bool {
        if self.shown_revision >= revision || !self.is_settled() {
            return false;
        }
        let can_restamp =
            |entry: &Entry| entry.content.ttl.is_none() && self.subscription.covers(entry.name());
        let name = self.base.entries().find(can_restamp).map(|entry| entry.name().clone());
        self.mark_pending(name.as_slice());
        name.is_some()
    }
}

/// Kept for each type and not in one list, so that endpoint churn does not push out the rest.
#[derive(Clone, Copy, Default)]
pub struct LastResponse {
    pub sent_at: Micros,
    /// The goal's version; 0 before the first response.
    pub version: u32,
    /// How long the last answer took, even if it was to an earlier response.
    pub answered_after_ms: u32,
}

pub(super) struct InFlight {
    pub summary: Arc<ResponseSummary>,
    pub table: Arc<Table>,
    /// The proxy counts as having answered at most this revision while the response is in flight.
    pub prior_revision: u64,
    pub sent_at: Micros,
    pub cause: Option<PushCause>,
}

pub struct Retiring {
    pub entry: Entry,
    /// The proxy must have accepted this revision before the resource is removed.
    pub revision: u64,
    pub since: Micros,
    /// The snapshot's recent changes do not say whether a draining listener uses the resource.
    pub drains_unknown: bool,
    /// The earliest time for the removal. It is set once the proxy has accepted `revision`.
    pub free_at: Option<Micros>,
    /// If `free_at` is still unset at this time, the resource stays only while something that the proxy holds refers to
    /// it.
    pub overdue_at: Micros,
}

/// The versions in a watch's first request. A version is `None` if it comes from another server or another epoch.
pub enum InitialVersions {
    Sotw(Option<Version>),
    Delta(HashMap<Name, Option<Version>>),
}

pub struct Rejection {
    pub error: String,
    /// Envoy applies part of a response that it rejects, so the state of these names is unknown until they are sent
    /// again.
    pub uncertain: NameSet,
}

pub struct Answer {
    pub error: Option<String>,
    pub cause: Option<PushCause>,
    pub changed_something: bool,
}
