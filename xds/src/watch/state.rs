//! One resource type on one stream: what was sent, what was accepted, and what is still to be answered.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chancery_proto::Kind;

use super::context::{Cause, Context};
use super::placeholder;
use crate::model::{Entry, Holding, Table, Target};
use crate::names::{Name, Names, combine};
use crate::response::{Named, Owed, Shared, Summary};
use crate::subscription::Subscription;
use crate::time::{Micros, SECOND};
use crate::version::Version;
use crate::wire::Request;

/// A request that matched the old route just before the switch may pick its cluster a little later, on a retry or
/// after a slow filter. It also gives a reconnecting proxy time to ask for its routes.
pub const LINGER: Micros = SECOND;

pub struct Channel {
    pub kind: Kind,
    pub subscription: Arc<Subscription>,
    /// Identifies the names of the last request; `None` before the first.
    pub requested: Option<u64>,
    /// The client has named something, so an empty list no longer means a wildcard.
    pub explicit: bool,

    /// What the proxy brought from an earlier stream, until there is a target to compare it with.
    pub claim: Option<Box<Claim>>,
    pub started: bool,

    /// The target's resources.
    pub base: Arc<Table>,
    /// Removed from the target, but perhaps still in use on this proxy.
    pub kept: BTreeMap<Name, Kept>,
    /// `base` and `kept` together.
    pub desired: Holding,
    /// What the proxy holds once it has accepted every response, and has been sent what is `owed`.
    pub sent: Holding,
    pub accepted: Arc<Table>,
    pub owed: Owed,
    /// Some of `owed` may be a new subscription, which is answered even with a response outstanding.
    pub asked: bool,
    /// The proxy may have hosts for names that we do not know, and a blank answer would take them away.
    pub holds_unknown_hosts: bool,
    /// The same for clusters, until stand-ins have been made for them. Nothing is sent before that.
    pub holds_unknown_clusters: bool,

    pub(super) flights: Vec<Flight>,
    pub(super) last_nonce: u64,
    pub rejection: Option<Box<Rejection>>,
    /// The store revision that `sent` carries out.
    pub reached: u64,
    /// The latest revision that a delta client's versions show.
    pub shown: u64,
    pub cause: Option<Cause>,
    pub(super) beat_at: Option<Micros>,
}

impl Channel {
    pub fn new(kind: Kind, claim: Option<Claim>) -> Channel {
        Channel {
            kind,
            subscription: Arc::default(),
            requested: None,
            explicit: false,
            claim: claim.map(Box::new),
            started: false,
            base: Table::empty(),
            kept: BTreeMap::new(),
            desired: Holding::nothing(),
            sent: Holding::nothing(),
            accepted: Table::empty(),
            owed: Owed::default(),
            asked: false,
            holds_unknown_hosts: false,
            holds_unknown_clusters: false,
            flights: Vec::new(),
            last_nonce: 0,
            rejection: None,
            reached: 0,
            shown: 0,
            cause: None,
            beat_at: None,
        }
    }

    /// Whether nothing remains to be sent.
    pub fn is_idle(&self) -> bool {
        self.owed.is_empty() && self.is_sent()
    }

    pub(super) fn is_sent(&self) -> bool {
        self.sent.id() == self.desired.id()
    }

    pub fn is_in_flight(&self) -> bool {
        !self.flights.is_empty()
    }

    /// The names in responses that are unanswered.
    pub fn in_flight(&self) -> impl Iterator<Item = &Name> {
        self.unanswered().flat_map(|summary| &summary.names)
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &Arc<Summary>> {
        self.flights.iter().map(|flight| &flight.summary)
    }

    /// The latest store revision whose every response the proxy has answered.
    pub fn judged(&self) -> u64 {
        self.flights.iter().map(|flight| flight.before).fold(self.reached, u64::min)
    }

    pub fn is_in_doubt(&self, name: &str) -> bool {
        self.rejection.as_ref().is_some_and(|rejection| rejection.doubt.contains(name))
    }

    pub fn owe(&mut self, names: &[Name]) {
        self.owed.names.extend(names.iter().filter(|name| self.subscription.covers(name)).cloned());
    }

    /// Owes its part of `named`, and returns whether there is any. Until the proxy has answered that, no revision past
    /// `judged` is live on it.
    pub fn owe_again(&mut self, named: &Named, judged: u64) -> bool {
        let mut owes = named.covers_all(self.kind);
        self.owed.everything |= owes;
        for name in named.of(self.kind).filter(|name| self.subscription.covers(name)) {
            self.owed.names.insert(name.clone());
            owes = true;
        }
        if owes {
            (self.asked, self.reached) = (true, self.reached.min(judged));
        }
        owes
    }

    /// The last resort for an Envoy that will not ask for clusters until an assignment that we do not know arrives.
    pub fn answer_unknown_names(&mut self) {
        if std::mem::take(&mut self.holds_unknown_hosts) {
            let unknown =
                self.subscription.names.iter().filter(|name| self.desired.get(name).is_none());
            self.owed.names.extend(unknown.cloned());
        }
    }

    /// Recomputes `desired` after `base` or `kept` has changed.
    pub fn compose(&mut self, shared: &Shared) {
        if self.kept.is_empty() {
            self.desired.table = self.base.clone();
            return;
        }
        let kept = || self.kept.values().map(|kept| &kept.entry);
        let id =
            combine([self.base.id(), kept().fold(0, |sum, entry| sum.wrapping_add(entry.id()))]);
        self.desired.table = shared.tables.intern(id, || {
            let mut table = Table::clone(&self.base);
            kept().for_each(|entry| table.insert(entry.clone()));
            table
        });
    }

    /// Matches a request to the response that it answers, if any. A stale or missing nonce answers nothing.
    pub fn settle(&mut self, request: &Request<'_>) -> Option<Reply> {
        let nonce: u64 = request.nonce.parse().ok()?;
        let index = self.flights.iter().position(|flight| flight.summary.nonce == nonce)?;
        let error = request.error().filter(|error| !placeholder::explains(error));
        let mut reply = Reply { error, cause: None, changed_something: false };
        // Envoy can answer several responses at once, and then the verdict covers them all.
        for flight in self.flights.drain(..=index) {
            let names = &flight.summary.names;
            reply.cause = reply.cause.or(flight.cause);
            reply.changed_something |= !names.is_empty();
            if let Some(error) = &reply.error {
                let mut doubt =
                    self.rejection.take().map(|earlier| earlier.doubt).unwrap_or_default();
                doubt.extend(names.iter().cloned());
                self.rejection = Some(Box::new(Rejection { error: error.clone(), doubt }));
                self.shown = 0;
                continue;
            }
            if let Some(rejection) = &mut self.rejection {
                names.iter().for_each(|name| _ = rejection.doubt.remove(name));
            }
            self.rejection.take_if(|rejection| rejection.doubt.is_empty());
            if self.rejection.is_none() {
                self.accepted = flight.table;
            }
        }
        Some(reply)
    }

    pub fn forget_doubts(&mut self, still: impl Fn(&Channel, &Name) -> bool) {
        let Some(mut rejection) = self.rejection.take() else { return };
        let had_doubts = !rejection.doubt.is_empty();
        rejection.doubt =
            rejection.doubt.iter().filter(|name| still(self, name)).cloned().collect();
        self.rejection = (!had_doubts || !rejection.doubt.is_empty()).then_some(rejection);
    }

    pub fn keep(&mut self, entry: Entry, goal: &Target, other_snapshot: bool, cx: &Context<'_>) {
        let name = entry.name().clone();
        if self.kind == Kind::Endpoints && goal.snapshot.wanted.contains(&name) {
            return;
        }
        let unexplained =
            other_snapshot || goal.snapshot.past().of_name(self.kind, &name).next().is_none();
        let (since, overdue_at) =
            (cx.now.at, cx.now.at.saturating_add(cx.retire_after.max(LINGER)));
        self.kept.insert(
            name,
            Kept {
                entry,
                revision: goal.revision(),
                since,
                unexplained,
                free_at: None,
                overdue_at,
            },
        );
    }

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
}

pub(super) struct Flight {
    pub summary: Arc<Summary>,
    pub table: Arc<Table>,
    /// The revision that stands judged for as long as this is unanswered.
    pub before: u64,
    pub sent_at: Micros,
    pub cause: Option<Cause>,
}

pub struct Kept {
    pub entry: Entry,
    /// The proxy must have accepted this revision before the resource can go.
    pub revision: u64,
    pub since: Micros,
    /// The snapshot's past does not say which draining listeners use it.
    pub unexplained: bool,
    /// Known once the proxy has accepted `revision`.
    pub free_at: Option<Micros>,
    /// When to stop waiting for that, and keep it only while something that the proxy holds names it.
    pub overdue_at: Micros,
}

/// A version is `None` where it is another server's or another cluster's.
pub enum Claim {
    Whole(Option<Version>),
    Each(HashMap<Name, Option<Version>>),
}

pub struct Rejection {
    pub error: String,
    /// Envoy applies part of what it rejects, so for these names nothing is known until they are sent again.
    pub doubt: Names,
}

pub struct Reply {
    pub error: Option<String>,
    pub cause: Option<Cause>,
    pub changed_something: bool,
}
