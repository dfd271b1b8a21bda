//! Decides when a watch sends a response, and which resources go into it.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;

use super::resume::{emptied_revision, referrers_revision};
use super::state::{Context, InFlight, PushCause, Watch};
use crate::model::{Entry, Phase, ResourceSet, Table, Target, phase, requires_full_state};
use crate::names::Name;
use crate::response::{EncodedResponse, PendingNames, ResponseSpec, ResponseSummary, heartbeat};
use crate::time::{MILLISECOND, Micros, SECOND, micros};
use crate::version::{self, Version};
use crate::wire::Mode;

const MIN_ACK_TIMEOUT: Micros = 500 * MILLISECOND;
const MAX_ACK_TIMEOUT: Micros = 4 * SECOND;
const MAX_IN_FLIGHT: usize = 8;
const MIN_HEARTBEAT: Micros = 100 * MILLISECOND;

pub struct Response {
    pub kind: Kind,
    pub frame: Bytes,
    pub cause: Option<PushCause>,
}

/// Sends the responses of a stream's watches during one poll.
pub struct Sender<'a> {
    pub mode: Mode,
    pub goal: &'a Target,
    pub cx: &'a Context<'a>,
    pub out: &'a mut Vec<Response>,
}

impl Sender<'_> {
    /// Sends what the proxy lacks, unless the watch must wait. Returns the summary of the response.
    pub fn advance(&mut self, watch: &mut Watch) -> Option<Arc<ResponseSummary>> {
        let mut summary = None;
        if !watch.is_idle() {
            let is_due = next_send_at(watch).is_some_and(|at| at <= self.cx.now.at);
            if watch.holds_unknown_clusters || !is_due {
                return None;
            }
            summary = self.send_changes(watch);
        }
        watch.sent_revision = self.goal.revision();
        watch.cause = None;
        if watch.is_settled() && !Arc::ptr_eq(&watch.accepted, &watch.sent.table) {
            watch.accepted = watch.sent.table.clone();
        }
        summary
    }

    fn send_changes(&mut self, watch: &mut Watch) -> Option<Arc<ResponseSummary>> {
        let mut pending = std::mem::take(&mut watch.pending);
        // Envoy stops at the first bad assignment or secret, so one that it rejected is resent apart from the others.
        let mut separate_retry = PendingNames::default();
        let is_dependency = phase(watch.kind) == Phase::Dependencies;
        if is_dependency {
            let uncertain = watch.uncertain().filter(|name| pending.names.remove(name));
            separate_retry.names = uncertain.cloned().collect();
        }
        let mut encoded = self.build_response(watch, &watch.desired, &pending);
        let hash_in = |resources: &ResourceSet, name| resources.get(name).map(|entry| entry.hash());
        let moves = |name| hash_in(&watch.sent, name) != hash_in(&watch.desired, name);
        let may_be_fixed = watch.uncertain().any(moves);
        watch.retain_uncertain(|watch, name| match watch.desired.get(name) {
            Some(entry) => entry.content.body.is_some(),
            None => self.mode == Mode::Delta || requires_full_state(watch.kind),
        });

        // Rejected resources are retried only when something changes. Resending after each NACK would loop.
        if !is_dependency && watch.rejection.is_some() && (may_be_fixed || encoded.is_some()) {
            pending.names.extend(watch.uncertain().cloned());
            encoded = self.build_response(watch, &watch.desired, &pending);
        } else if may_be_fixed {
            separate_retry.names.extend(watch.uncertain().cloned());
        }
        if let Some(encoded) = encoded.as_ref().filter(|_| !separate_retry.is_empty()) {
            encoded.summary.names.iter().for_each(|name| _ = separate_retry.names.remove(name));
        }

        watch.sent = watch.desired.clone();
        watch.has_new_names = false;
        if let Some(encoded) = &encoded {
            self.emit(watch, encoded);
        }
        if !separate_retry.is_empty()
            && let Some(retry) = self.build_response(watch, &watch.sent, &separate_retry)
        {
            self.emit(watch, &retry);
        }
        encoded.map(|encoded| encoded.summary.clone())
    }

    /// Sends those of `names` that are pending, while the watch's other changes have to wait.
    pub fn send_ahead<'a>(&mut self, watch: &mut Watch, names: impl Iterator<Item = &'a Name>) {
        if std::mem::take(&mut watch.pending.all) {
            watch.pending.names.extend(watch.subscription.names.iter().cloned());
        }
        let names = names.filter(|name| watch.pending.names.remove(name)).cloned().collect();
        let pending = PendingNames { all: false, names };
        if pending.is_empty() {
            return;
        }
        let mut table = Table::clone(&watch.sent.table);
        let entries = pending.names.iter().filter_map(|name| watch.desired.get(name));
        entries.for_each(|entry| table.insert(entry));
        let to = ResourceSet { table: Arc::new(table), live: None };
        let encoded = self.build_response(watch, &to, &pending);
        watch.sent = to;
        if let Some(encoded) = encoded {
            self.emit(watch, &encoded);
        }
    }

    /// Renews the TTLs whenever a third of the shortest has passed.
    pub fn send_heartbeat(&mut self, watch: &mut Watch) {
        if !watch.sent.table.has_ttl() || watch.last_nonce == 0 {
            watch.heartbeat_at = None;
            return;
        }
        let table = watch.sent.table.clone();
        let entries: Vec<Entry> =
            table.with_ttl().filter(|entry| watch.subscription.covers(entry.name())).collect();
        let period =
            entries.iter().filter_map(|entry| entry.content.ttl).min().map(|ttl| micros(ttl) / 3);
        let next = period.map(|period| self.cx.now.at.saturating_add(period.max(MIN_HEARTBEAT)));
        let due = watch.heartbeat_at.is_some_and(|at| at <= self.cx.now.at);
        let earlier = watch.heartbeat_at.filter(|_| !due);
        watch.heartbeat_at = next.map(|next| earlier.map_or(next, |at| at.min(next)));
        if !due || entries.is_empty() {
            return;
        }

        // In state of the world Envoy ignores heartbeats, so the bodies are sent again.
        if self.mode == Mode::Delta && watch.is_settled() {
            let version = Version::new(self.goal.epoch, watch.shown_revision, 0);
            let encoded = heartbeat(watch.kind, version, &entries, self.cx.caches);
            self.emit(watch, &encoded);
        } else if watch.in_flight.is_empty() || phase(watch.kind) == Phase::Dependencies {
            let accepted =
                entries.iter().map(|entry| entry.name()).filter(|name| !watch.is_uncertain(name));
            let pending = PendingNames { all: false, names: accepted.cloned().collect() };
            if let Some(encoded) = self.build_response(watch, &watch.sent, &pending) {
                self.emit(watch, &encoded);
            }
        }
    }

    fn build_response(
        &self,
        watch: &Watch,
        to: &ResourceSet,
        pending: &PendingNames,
    ) -> Option<Arc<EncodedResponse>> {
        let at_least = match (self.mode, watch.kind) {
            (Mode::Delta, Kind::Cluster) => emptied_revision(&self.goal.snapshot),
            // A version that stops naming a live secret takes that secret's revision away.
            (_, Kind::Secret) => self.goal.snapshot.revision,
            (_, kind) => referrers_revision(kind, &self.goal.snapshot),
        };
        let revision = to.revision().max(self.goal.min_revision).max(at_least);
        let retiring_tags = match (self.mode, watch.kind) {
            (Mode::Sotw, Kind::Cluster) => {
                version::tags(watch.retiring.values().map(|retiring| &retiring.entry))
            }
            _ => Vec::new(),
        };
        let spec = ResponseSpec {
            kind: watch.kind,
            mode: self.mode,
            epoch: self.goal.epoch,
            revision,
            subscription: &watch.subscription,
            from: &watch.sent,
            to,
            pending,
            holds_unknown_hosts: watch.holds_unknown_hosts,
            restamp: self.mode == Mode::Delta && revision > watch.shown_revision,
            retiring: &retiring_tags,
        };
        spec.get_or_build(self.cx.caches, watch.last_nonce)
    }

    fn emit(&mut self, watch: &mut Watch, encoded: &EncodedResponse) {
        if watch.in_flight.len() == MAX_IN_FLIGHT {
            let forgotten = watch.in_flight.remove(0);
            watch.in_flight[0].prior_revision =
                watch.in_flight[0].prior_revision.min(forgotten.prior_revision);
        }
        let cause = watch.cause.take();
        watch.in_flight.reserve_exact(1);
        watch.in_flight.push(InFlight {
            summary: encoded.summary.clone(),
            table: watch.sent.table.clone(),
            prior_revision: watch.sent_revision,
            sent_at: self.cx.now.at,
            cause,
        });
        watch.last_response.sent_at = self.cx.now.at;
        watch.last_response.version = self.goal.snapshot.version.try_into().unwrap_or(u32::MAX);
        watch.last_nonce = encoded.summary.nonce;
        watch.shown_revision = watch.shown_revision.max(encoded.summary.version.position.revision);
        self.out.push(Response { kind: watch.kind, frame: encoded.frame.clone(), cause });
    }
}

pub fn deadlines(watch: &Watch) -> [Option<Micros>; 2] {
    [watch.heartbeat_at, next_send_at(watch).filter(|at| *at > 0 && !watch.is_sent())]
}

/// When the next response may be sent; `None` if it must wait for an answer.
///
/// Only one response of a kind is in flight, because a warming Envoy answers two with one request, which has the
/// first's error and the second's nonce. Waiting also merges changes, which a slow proxy would have to queue.
fn next_send_at(watch: &Watch) -> Option<Micros> {
    let Some(last) = watch.in_flight.last().filter(|_| !watch.has_new_names) else {
        return Some(0);
    };
    let at = if watch.pending.is_empty() { last.sent_at + ack_timeout(watch) } else { 0 };
    (phase(watch.kind) == Phase::Dependencies).then_some(at)
}

/// After this long without an answer, a proxy is sent its next endpoints, secrets or runtime layers anyway. A proxy that
/// is slow to answer gets longer, because more responses would only queue up and slow it further.
fn ack_timeout(watch: &Watch) -> Micros {
    let last_took = Micros::from(watch.last_response.answered_after_ms) * MILLISECOND;
    (4 * last_took).clamp(MIN_ACK_TIMEOUT, MAX_ACK_TIMEOUT)
}
