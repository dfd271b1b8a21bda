//! Compares what one stream's proxy holds with the newest version, and says what the stream waits for.

use chancery_proto::Kind;

use super::report;
use super::state::Stream;
use crate::diagnosis::{Diagnosis, Exchange, Standing};
use crate::model::{Phase, Snapshot, Target, phase};
use crate::names::NameSet;
use crate::status::{ProxyStatus, SyncState};
use crate::time::{Micros, age_ms};
use crate::watch::Watch;

/// `served` is what the proxy should hold, and the newest version of that snapshot. They differ during a rollout.
pub fn diagnose(
    stream: &Stream,
    status: ProxyStatus,
    served: Option<(&Target, &Snapshot)>,
    now: Micros,
) -> Diagnosis {
    let exchanges = stream.watches.iter().filter_map(|watch| last_exchange(watch, now));
    let mut found = Diagnosis { status, exchanges: exchanges.collect(), ..Diagnosis::default() };
    found.exchanges.sort_by_key(|exchange| std::cmp::Reverse(exchange.ago_ms));
    let Some((target, newest)) = served else {
        // After its snapshot is deleted, a proxy keeps what it has.
        for watch in &stream.watches {
            for entry in watch.subscription.entries(&watch.sent) {
                found.add(watch.kind.label(), Standing::Removed, entry.name());
            }
        }
        return found;
    };
    let fallback = stream.fallback_from(target);
    found.target_version = Some(fallback.map_or(&target.snapshot, |it| &it.served).version);
    found.newest = Some((newest.version, newest.revision));
    found.is_held_back = target.snapshot.side.is_last_good;
    found.has_fallen_back = fallback.is_some();
    found.waiting_for = waiting_for(stream, target, found.status.state, now);
    for watch in &stream.watches {
        let fell_back = fallback.is_some_and(|fallback| fallback.kind == watch.kind);
        let unsent = if fell_back { Standing::Rejected } else { Standing::Unsent };
        compare(watch, target, newest, unsent, &mut found);
    }
    for kind in Kind::ALL.into_iter().filter(|_| stream.is_aggregated()) {
        let watch = stream.watch(kind);
        for entry in newest.table(kind).entries() {
            if !watch.is_some_and(|watch| watch.subscription.covers(entry.name())) {
                found.add(kind.label(), Standing::Unrequested, entry.name());
            }
        }
    }
    found
}

/// `unsent` is the standing of a resource whose newest content is not what the proxy was last sent.
fn compare(
    watch: &Watch,
    target: &Target,
    newest: &Snapshot,
    unsent: Standing,
    found: &mut Diagnosis,
) {
    let (label, mut wanted) = (watch.kind.label(), watch.desired.clone());
    wanted.table = newest.table(watch.kind).clone();
    // A stream that cannot send has not followed the live endpoints either.
    if let Some(live) = wanted.live.as_mut().filter(|_| watch.kind == Kind::Endpoints) {
        (live.own, live.shared) = (target.own_live.clone(), target.shared_live.clone());
        live.live_names = newest.assignments.live.clone();
    }
    let unanswered: NameSet = watch.unanswered().flat_map(|sent| sent.names.clone()).collect();
    for entry in watch.subscription.entries(&wanted) {
        let name = entry.name();
        let standing = match watch.sent.get(name) {
            // The empty assignment that stands in for one which nobody has written.
            _ if entry.revision == 0 => Standing::Missing,
            Some(sent) if sent.hash() == entry.hash() => match () {
                () if watch.is_uncertain(name) => Standing::Rejected,
                () if unanswered.contains(name) => Standing::Unanswered,
                () if watch.pending.all || watch.pending.names.contains(name) => Standing::Unsent,
                () => Standing::Held,
            },
            _ => unsent,
        };
        found.add(label, standing, name);
    }
    for entry in watch.subscription.entries(&watch.sent) {
        if wanted.get(entry.name()).is_none() {
            found.add(label, Standing::Removed, entry.name());
        }
    }
    // Virtual hosts are also asked for by alias, and collections by a glob.
    for name in watch.subscription.names.iter().filter(|_| watch.kind != Kind::VirtualHost) {
        if !name.contains('*') && wanted.get(name).is_none() && watch.sent.get(name).is_none() {
            found.add(label, Standing::Missing, name);
        }
    }
}

fn last_exchange(watch: &Watch, now: Micros) -> Option<Exchange> {
    let last = watch.last_response;
    let answer = (!watch.last_answer_was_nack, last.answered_after_ms.into());
    (last.version > 0).then(|| Exchange {
        kind: watch.kind.label().to_owned(),
        version: last.version.into(),
        ago_ms: age_ms(last.sent_at, now),
        answer: (!watch.is_in_flight()).then_some(answer),
    })
}

/// Completes "the stream is waiting for".
fn waiting_for(stream: &Stream, target: &Target, state: SyncState, now: Micros) -> Option<String> {
    let unanswered = stream.watches.iter().find(|watch| watch.is_in_flight());
    let holds_routes =
        stream.watches.iter().any(|watch| phase(watch.kind) == Phase::Routes && !watch.is_idle());
    let rejects_clusters = stream.watch(Kind::Cluster).is_some_and(|it| it.rejection.is_some());
    let what = match unanswered.map(|watch| watch.kind) {
        Some(Kind::Cluster) if stream.is_envoy() => {
            "an answer about its clusters, which Envoy gives once they have their endpoints, secrets and first health checks"
        }
        Some(kind) => return Some(format!("an answer to the last {kind} response")),
        None if rejects_clusters && holds_routes => {
            "clusters that it accepts; listeners and routes that need the rejected ones are held back"
        }
        None if state == SyncState::Rejected => "a change to what it rejected, which is not resent",
        None if stream.watches.is_empty() => "a request for a type that is served",
        None if stream.awaits_clusters(now) && stream.is_envoy() => "its request for clusters",
        None if report::has_yet_to_subscribe(stream, target, now) => "its request for listeners",
        None if state == SyncState::Pending => "its turn to be sent the change",
        None if stream.watches.iter().any(|watch| !watch.retiring.is_empty()) => {
            "removed resources to fall out of use"
        }
        None => return None,
    };
    Some(what.to_owned())
}
