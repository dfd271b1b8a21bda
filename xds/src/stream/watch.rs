//! One resource type on one stream: what was sent, what was accepted, and what is still to be answered.

use std::collections::BTreeMap;
use std::sync::Arc;

use chancery_proto::Kind;

use super::resend::named_at;
use super::resume::{Claim, emptied_at};
use super::retire::Kept;
use super::{Cause, Context, Response};
use crate::cache::Shared;
use crate::model::{Entry, Holding, Step, Table, Target, is_listed_whole, step};
use crate::names::{Name, Names, combine};
use crate::response::{self, Named, Order, Owed, Plan, Summary};
use crate::subscription::Subscription;
use crate::time::{MILLISECOND, Micros, micros};
use crate::version;
use crate::wire::{Mode, Request};

/// A proxy that does not answer still gets its endpoints this often.
const LEAF_PATIENCE: Micros = 500 * MILLISECOND;
const MAX_FLIGHTS: usize = 8;
const MIN_HEARTBEAT: Micros = 100 * MILLISECOND;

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

    flights: Vec<Flight>,
    last_nonce: u64,
    pub rejection: Option<Box<Rejection>>,
    /// The store revision that `sent` carries out.
    pub reached: u64,
    /// The latest revision that a delta client's versions show.
    pub shown: u64,
    pub cause: Option<Cause>,
    beat_at: Option<Micros>,
}

struct Flight {
    summary: Arc<Summary>,
    table: Arc<Table>,
    /// The revision that stands judged for as long as this is unanswered.
    before: u64,
    sent_at: Micros,
    cause: Option<Cause>,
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

    fn is_sent(&self) -> bool {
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

    /// Sends those of `names` that are owed, while the channel's other changes have to wait.
    pub fn send_ahead<'a>(
        &mut self,
        names: impl Iterator<Item = &'a Name>,
        mode: Mode,
        goal: &Target,
        cx: &Context<'_>,
        out: &mut Vec<Response>,
    ) {
        if std::mem::take(&mut self.owed.everything) {
            self.owed.names.extend(self.subscription.names.iter().cloned());
        }
        let names = names.filter(|name| self.owed.names.remove(name)).cloned().collect();
        let owed = Owed { everything: false, names };
        if owed.is_empty() {
            return;
        }
        let mut table = Table::clone(&self.sent.table);
        owed.names.iter().filter_map(|name| self.desired.get(name)).for_each(|it| table.insert(it));
        let to = Holding { table: Arc::new(table), live: None };
        let plan = self.plan(mode, goal, &to, &owed, cx.shared);
        self.sent = to;
        if let Some(plan) = plan {
            self.launch(&plan, cx, out);
        }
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
        let error = request.error().filter(|error| !super::placeholder::explains(error));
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

    /// When the next response may go. One of a kind is outstanding: two sent to a warming Envoy get one reply, with
    /// the first's error on the second's nonce, and changes are better merged here than queued in a slow proxy.
    fn opens_at(&self) -> Option<Micros> {
        let Some(last) = self.flights.last().filter(|_| !self.asked) else { return Some(0) };
        let at = if self.owed.is_empty() { last.sent_at + LEAF_PATIENCE } else { 0 };
        (step(self.kind) == Step::Leaves).then_some(at)
    }

    pub fn deadlines(&self) -> [Option<Micros>; 2] {
        [self.beat_at, self.opens_at().filter(|at| *at > 0 && !self.is_sent())]
    }

    /// Sends what the proxy lacks, if the flow allows, and says what that was.
    pub fn advance(
        &mut self,
        mode: Mode,
        goal: &Target,
        cx: &Context<'_>,
        out: &mut Vec<Response>,
    ) -> Option<Arc<Summary>> {
        let mut summary = None;
        if !self.is_idle() {
            if self.holds_unknown_clusters || self.opens_at().is_none_or(|at| at > cx.now.at) {
                return None;
            }
            summary = self.send_changes(mode, goal, cx, out);
        }
        self.reached = goal.revision();
        self.cause = None;
        if self.flights.is_empty()
            && self.rejection.is_none()
            && !Arc::ptr_eq(&self.accepted, &self.sent.table)
        {
            self.accepted = self.sent.table.clone();
        }
        summary
    }

    fn send_changes(
        &mut self,
        mode: Mode,
        goal: &Target,
        cx: &Context<'_>,
        out: &mut Vec<Response>,
    ) -> Option<Arc<Summary>> {
        let mut owed = std::mem::take(&mut self.owed);
        // Envoy stops at the first bad assignment or secret, so one that is still bad must not ride with good ones.
        let mut retry_apart = Owed::default();
        if let Some(rejection) = self.rejection.as_ref().filter(|_| step(self.kind) == Step::Leaves)
        {
            let doubted = rejection.doubt.iter().filter(|name| owed.names.remove(name));
            retry_apart.names = doubted.cloned().collect();
        }
        let mut plan = self.plan(mode, goal, &self.desired, &owed, cx.shared);
        let moves = |name| {
            self.sent.get(name).map(|it| it.hash()) != self.desired.get(name).map(|it| it.hash())
        };
        let may_be_mended =
            self.rejection.as_ref().is_some_and(|rejection| rejection.doubt.iter().any(moves));
        self.forget_doubts(|channel, name| match channel.desired.get(name) {
            Some(entry) => entry.content.body.is_some(),
            None => mode == Mode::Delta || is_listed_whole(channel.kind),
        });

        // What was rejected is tried again when something changes, and only then: resending on a NACK would loop.
        match &self.rejection {
            Some(rejection)
                if step(self.kind) != Step::Leaves && (may_be_mended || plan.is_some()) =>
            {
                owed.names.extend(rejection.doubt.iter().cloned());
                plan = self.plan(mode, goal, &self.desired, &owed, cx.shared);
            }
            Some(rejection) if may_be_mended => {
                retry_apart.names.extend(rejection.doubt.iter().cloned())
            }
            _ => {}
        }
        if let Some(plan) = plan.as_ref().filter(|_| !retry_apart.is_empty()) {
            plan.summary.names.iter().for_each(|name| _ = retry_apart.names.remove(name));
        }

        self.sent = self.desired.clone();
        self.asked = false;
        if let Some(plan) = &plan {
            self.launch(plan, cx, out);
        }
        if !retry_apart.is_empty()
            && let Some(retry) = self.plan(mode, goal, &self.sent, &retry_apart, cx.shared)
        {
            self.launch(&retry, cx, out);
        }
        plan.map(|plan| plan.summary.clone())
    }

    fn plan(
        &self,
        mode: Mode,
        goal: &Target,
        to: &Holding,
        owed: &Owed,
        shared: &Shared,
    ) -> Option<Arc<Plan>> {
        let at_least = match (mode, self.kind) {
            (Mode::Delta, Kind::Cluster) => emptied_at(&goal.snapshot),
            (_, kind) => named_at(kind, &goal.snapshot),
        };
        let revision = to.revision().max(goal.floor).max(at_least);
        let retiring = match (mode, self.kind) {
            (Mode::Sotw, Kind::Cluster) => {
                version::tags(self.kept.values().map(|kept| &kept.entry))
            }
            _ => Vec::new(),
        };
        let order = Order {
            kind: self.kind,
            mode,
            epoch: goal.epoch,
            revision,
            subscription: &self.subscription,
            from: &self.sent,
            to,
            owed,
            holds_unknown_hosts: self.holds_unknown_hosts,
            restamp: mode == Mode::Delta && revision > self.shown,
            retiring: &retiring,
        };
        order.plan(shared, self.last_nonce)
    }

    fn launch(&mut self, plan: &Plan, cx: &Context<'_>, out: &mut Vec<Response>) {
        if self.flights.len() == MAX_FLIGHTS {
            let forgotten = self.flights.remove(0);
            self.flights[0].before = self.flights[0].before.min(forgotten.before);
        }
        let cause = self.cause.take();
        let (summary, table) = (plan.summary.clone(), self.sent.table.clone());
        self.flights.reserve_exact(1);
        self.flights.push(Flight {
            summary,
            table,
            before: self.reached,
            sent_at: cx.now.at,
            cause,
        });
        self.last_nonce = plan.summary.nonce;
        self.shown = self.shown.max(plan.summary.version.position.revision);
        out.push(Response { kind: self.kind, frame: plan.frame.clone(), cause });
    }

    /// Renews TTLs three times in the shortest of them.
    pub fn beat(&mut self, mode: Mode, goal: &Target, cx: &Context<'_>, out: &mut Vec<Response>) {
        if !self.sent.table.has_ttl() || self.last_nonce == 0 {
            self.beat_at = None;
            return;
        }
        let table = self.sent.table.clone();
        let entries: Vec<&Entry> =
            table.with_ttl().filter(|entry| self.subscription.covers(entry.name())).collect();
        let period =
            entries.iter().filter_map(|entry| entry.content.ttl).min().map(|ttl| micros(ttl) / 3);
        let next = period.map(|period| cx.now.at.saturating_add(period.max(MIN_HEARTBEAT)));
        let due = self.beat_at.is_some_and(|at| at <= cx.now.at);
        self.beat_at =
            if due { next } else { next.map(|next| self.beat_at.map_or(next, |at| at.min(next))) };
        if !due || entries.is_empty() {
            return;
        }

        // In state of the world Envoy drops a heartbeat before it looks at the TTL, so there the body is sent again.
        if mode == Mode::Delta && self.flights.is_empty() && self.rejection.is_none() {
            let plan = response::heartbeat(self.kind, goal.epoch, self.shown, &entries, cx.shared);
            self.launch(&plan, cx, out);
        } else if self.flights.is_empty() || step(self.kind) == Step::Leaves {
            let sound =
                entries.iter().map(|entry| entry.name()).filter(|name| !self.is_in_doubt(name));
            let owed = Owed { everything: false, names: sound.cloned().collect() };
            if let Some(plan) = self.plan(mode, goal, &self.sent, &owed, cx.shared) {
                self.launch(&plan, cx, out);
            }
        }
    }
}
