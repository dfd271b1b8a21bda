//! Reports how far one stream's proxy is in sync.

use chancery_proto::Kind;

use super::secrets;
use super::state::Stream;
use crate::model::{Entry, Target};
use crate::names::{Name, NameSet};
use crate::status::{ProxyStatus, SyncState, TypeStatus, Verdict};
use crate::time::Micros;
use crate::version::Version;
use crate::watch::Watch;
use crate::wire::Node;

/// One resource as CSDS shows it.
pub struct ResourceReport {
    pub kind: Kind,
    pub name: Name,
    /// `None` if the proxy asks for something that does not exist.
    pub sent: Option<(Entry, Version)>,
    pub state: SyncState,
    pub error: Option<String>,
}

/// Whether the proxy has accepted `revision`. `target` is what it should hold now.
pub fn verdict(stream: &Stream, target: &Target, revision: u64, now: Micros) -> Verdict {
    if let Some(fallback) = stream.fallback_from(target) {
        return Verdict::Rejected(fallback.error.clone());
    }
    // A staged version reaches a proxy at the revision that opened the proxy's wave.
    let side = target.snapshot.side;
    let revision = match revision > 0 && revision == side.staged_revision {
        true if side.is_last_good => return Verdict::Pending,
        true => target.snapshot.revision,
        false => revision,
    };
    // A stream is not told of revisions that change nothing for it.
    let needed = revision.min(target.revision());
    let has_answered = |watch: &&Watch| watch.started && watch.answered_revision() >= needed;
    let mut answered = stream.watches.iter().filter(has_answered);
    if let Some(rejection) = answered.find_map(|watch| watch.rejection.as_ref()) {
        return Verdict::Rejected(rejection.error.clone());
    }
    let accepted = stream.watches.iter().all(|watch| has_answered(&watch))
        && !has_yet_to_subscribe(stream, target, now);
    if accepted { Verdict::Accepted } else { Verdict::Pending }
}

/// Whether the proxy has accepted `revision` of the live assignments `names`, whatever it does with the rest of its
/// configuration. `None` if it uses none of them.
pub fn endpoints_verdict<'a>(
    stream: &Stream,
    target: &Target,
    mut names: impl Iterator<Item = &'a str> + Clone,
    revision: u64,
    now: Micros,
) -> Option<Verdict> {
    let watch = stream.watch(Kind::Endpoints);
    let Some(watch) =
        watch.filter(|watch| names.clone().any(|name| watch.subscription.covers(name)))
    else {
        // It may yet ask, or have rejected the cluster that would.
        let is_named = names.any(|name| target.snapshot.assignments.live.contains(name));
        return is_named
            .then(|| verdict(stream, target, revision, now))
            .filter(|it| *it != Verdict::Accepted);
    };
    let is_on_its_way = |name: &str| {
        watch.pending.names.contains(name)
            || watch.unanswered().any(|sent| sent.names.iter().any(|it| **it == *name))
    };
    // Live endpoints go ahead of a version that the proxy is slow to take, and then no revision is answered in full.
    let live_revision = revision.min(target.own_live.revision.max(target.shared_live.revision));
    let is_sent = watch.sent.revision() >= live_revision && !watch.pending.all;
    let has_answered = watch.answered_revision() >= revision.min(target.revision())
        || (is_sent && !names.clone().any(is_on_its_way));
    let rejection = watch.rejection.as_ref().filter(|_| names.any(|name| watch.is_uncertain(name)));
    Some(match rejection {
        _ if !(watch.started && has_answered) => Verdict::Pending,
        Some(rejection) => Verdict::Rejected(rejection.error.clone()),
        None => Verdict::Accepted,
    })
}

/// Whether the proxy came with no configuration, at a time when `target` was already its version.
pub fn started_afresh(stream: &Stream, target: &Target, verdict: &Verdict) -> bool {
    // The first requests may be for types that the snapshot lacks, and those carry no version either way.
    let could_have_version =
        |kind| stream.watch(kind).is_some() && !target.snapshot.table(kind).is_empty();
    let is_known = could_have_version(Kind::Listener)
        || (could_have_version(Kind::Cluster) && *verdict != Verdict::Pending);
    !stream.resumed && is_known && stream.freshness.position.revision >= target.snapshot.revision
}

/// A starting Envoy asks for listeners only after its clusters are ready, and is not in sync in between.
pub fn has_yet_to_subscribe(stream: &Stream, target: &Target, now: Micros) -> bool {
    let missing = |kind| stream.watch(kind).is_none() && !target.snapshot.table(kind).is_empty();
    let starting =
        stream.is_envoy() && stream.only_kind.is_none() && now < stream.startup_deadline();
    stream.watches.is_empty()
        || (starting && missing(Kind::Listener))
        || stream.awaits_clusters(now) && stream.is_envoy()
}

fn type_state(stream: &Stream, watch: &Watch, target: Option<&Target>) -> SyncState {
    let Some(target) = target else { return SyncState::Waiting };
    let Some(goal) = &stream.goal else { return SyncState::Pending };
    let snapshot = match stream.fallback_from(target) {
        Some(fallback) if fallback.kind == watch.kind => return SyncState::Rejected,
        Some(fallback) => &fallback.served,
        None => &target.snapshot,
    };
    let live_is_current = watch.desired.live.as_ref().is_none_or(|live| {
        live.own.id() == target.own_live.id() && live.shared.id() == target.shared_live.id()
    });
    let digest = match watch.kind {
        Kind::Secret => secrets::digest(snapshot, &target.secrets),
        kind => snapshot.table(kind).digest(),
    };
    let is_current = watch.base.digest() == digest && live_is_current;
    let answered = watch.answered_revision() >= goal.revision();
    match &watch.rejection {
        _ if !(is_current && answered) => SyncState::Pending,
        Some(_) => SyncState::Rejected,
        None => SyncState::Synced,
    }
}

pub fn state(stream: &Stream, target: Option<&Target>, now: Micros) -> SyncState {
    let Some(target) = target else { return SyncState::Waiting };
    let is_starting = has_yet_to_subscribe(stream, target, now);
    let states = stream.watches.iter().map(|watch| type_state(stream, watch, Some(target)));
    states.fold(if is_starting { SyncState::Pending } else { SyncState::Synced }, SyncState::max)
}

/// The caller fills in the fields that only the transport knows.
pub fn status(stream: &Stream, node: &Node, target: Option<&Target>, now: Micros) -> ProxyStatus {
    let types = stream.watches.iter().map(|watch| {
        let state = type_state(stream, watch, target);
        let fallback = stream.fallback().filter(|fallback| fallback.kind == watch.kind);
        let error = fallback.map(|fallback| &fallback.error);
        let error = error.or(watch.rejection.as_ref().map(|rejection| &rejection.error));
        let error = error.filter(|_| state == SyncState::Rejected).cloned();
        (watch.kind.label().to_owned(), TypeStatus { state, error })
    });
    let types: std::collections::BTreeMap<_, _> = types.collect();
    ProxyStatus {
        id: node.id.clone(),
        cluster: node.cluster.clone(),
        snapshot: target.map(|target| target.snapshot.name.to_string()),
        version: target.and(stream.accepted_version),
        wave: target.and_then(|target| target.snapshot.side.wave),
        region: node.region().to_owned(),
        user_agent: node.user_agent_name.clone(),
        envoy_version: node.version(),
        protocol: stream.mode.to_string(),
        state: state(stream, target, now),
        error: types.values().find_map(|status| status.error.clone()),
        types,
        ..ProxyStatus::default()
    }
}

pub fn resources(stream: &Stream) -> Vec<ResourceReport> {
    let epoch = stream.goal.as_ref().map_or(0, |goal| goal.epoch);
    let mut reports = Vec::new();
    for watch in &stream.watches {
        let unanswered: NameSet = watch.unanswered().flat_map(|sent| sent.names.clone()).collect();
        let sent = watch.subscription.entries(&watch.sent).into_iter();
        let sent = sent.map(|entry| (entry.name().clone(), Some(entry)));
        let absent = watch.subscription.names.iter().filter(|name| watch.sent.get(name).is_none());
        for (name, entry) in sent.chain(absent.map(|name| (name.clone(), None))) {
            let rejection =
                watch.rejection.as_ref().filter(|rejection| rejection.uncertain.contains(&name));
            let is_due = watch.pending.all || entry != watch.desired.get(&name);
            let state = match rejection {
                _ if !watch.started => SyncState::Waiting,
                _ if is_due || unanswered.contains(&name) => SyncState::Pending,
                Some(_) => SyncState::Rejected,
                None => SyncState::Synced,
            };
            let sent = entry
                .map(|entry| (entry.clone(), Version::new(epoch, entry.revision, entry.hash())));
            let error = rejection.map(|rejection| rejection.error.clone());
            reports.push(ResourceReport { kind: watch.kind, name, sent, state, error });
        }
    }
    reports
}
