//! Chooses the version that a stream delivers next, its goal, and updates the watches to it.

use std::collections::HashSet;
use std::sync::Arc;

use chancery_proto::Kind;

use super::state::Stream;
use super::{resend, secrets};
use crate::admission::Lane;
use crate::model::{LiveEndpoints, Phase, RegionPreference, Snapshot, Table, phase};
use crate::names::combine;
use crate::response::Caches;
use crate::watch::{Context, PushCause, rebase, resume};
use crate::wire::Mode;

/// When clusters change faster than a proxy accepts them, its routes are put off at most this many times in a row.
const MAX_DEFERRALS: u8 = 2;

/// Adopts the latest target if the stream may, and returns whether the watches were updated.
pub fn follow(stream: &mut Stream, cx: &Context<'_>) -> bool {
    let Some(latest) = &stream.latest else { return false };
    let old = stream.goal.as_ref().map(|goal| &goal.snapshot);
    let other_snapshot = old.is_some_and(|old| old.name != latest.snapshot.name);
    let other_version = old.is_none_or(|old| !Arc::ptr_eq(old, &latest.snapshot));
    let adopted = may_adopt_latest(stream, other_version);
    if adopted {
        (stream.goal, stream.full_turn) = (stream.latest.clone(), None);
        if other_snapshot {
            stream.accepted_version = None;
        }
    }
    let (Some(goal), Some(latest)) = (&stream.goal, &stream.latest) else { return false };
    let moved = std::mem::take(&mut stream.retargeted) | adopted;
    let (mut has_retiring, mut resumed) = (false, Vec::new());
    let watches = stream.watches.iter_mut().enumerate();
    for (index, watch) in watches.filter(|(_, watch)| moved || !watch.started) {
        let mut base = match phase(watch.kind) {
            Phase::Dependencies if !Arc::ptr_eq(&goal.snapshot, &latest.snapshot) => {
                let from =
                    if watch.started { &watch.base } else { goal.snapshot.table(watch.kind) };
                ahead_of_goal(watch.kind, from, &goal.snapshot, &latest.snapshot, cx.caches)
            }
            _ => goal.snapshot.table(watch.kind).clone(),
        };
        if watch.kind == Kind::Secret {
            base = secrets::with_live(base, goal, latest, cx.caches);
        }
        if watch.kind == Kind::Endpoints {
            let source = if goal.snapshot.name == latest.snapshot.name { latest } else { goal };
            let (own, shared) = (source.own_live.clone(), source.shared_live.clone());
            let locality = stream.node.as_ref().map_or([""; 3], |node| node.locality());
            let preference = region_preference(locality, &goal.snapshot, cx.caches);
            let for_grpc = stream.node.as_ref().is_some_and(|node| node.is_grpc());
            let live_names = goal.snapshot.assignments.live.clone();
            watch.desired.live =
                Some(LiveEndpoints { own, shared, live_names, preference, for_grpc });
        }
        if watch.started {
            has_retiring |= rebase(watch, base, goal, adopted && other_snapshot, cx);
        } else {
            resume::start(watch, base, goal, cx);
            if stream.resumed && stream.mode == Mode::Delta {
                resume::remove_unlisted(watch, goal);
            }
            has_retiring |= !watch.retiring.is_empty();
            resumed.extend((!watch.pending.all).then_some(index));
        }
    }
    resumed.into_iter().for_each(|index| resend::resend_references_in_flight(stream, index));
    if has_retiring || (adopted && other_version) {
        stream.schedule_sweep(cx.now.at);
    }
    moved
}

/// Whether `latest` becomes the goal now. A full push needs a turn in the full lane, whose time the watches note.
fn may_adopt_latest(stream: &mut Stream, other_version: bool) -> bool {
    let (Some(goal), Some(latest)) = (&stream.goal, &stream.latest) else { return true };
    if !other_version || !goal.snapshot.needs_full_push(&latest.snapshot) {
        stream.full_turn = None;
        return other_version || stream.retargeted;
    }
    let Some(at) = stream.full_turn else { return false };
    if !goal.snapshot.has_same(&latest.snapshot, Kind::Cluster) && !may_switch_clusters(stream) {
        return false;
    }
    for watch in &mut stream.watches {
        watch.cause.get_or_insert(PushCause { lane: Lane::Full, at });
    }
    stream.routes_blocked = None;
    true
}

fn may_switch_clusters(stream: &mut Stream) -> bool {
    if stream.watch(Kind::Cluster).is_some_and(|clusters| clusters.is_in_flight()) {
        return false;
    }
    if resend::may_have_warming_listeners(stream) && !stream.routes_need_rejected_clusters() {
        return false;
    }
    let routes_due =
        stream.watches.iter().any(|watch| phase(watch.kind) == Phase::Routes && !watch.is_idle());
    if !routes_due || stream.routes_need_rejected_clusters() {
        stream.deferrals = 0;
        return true;
    }
    let may_defer = stream.deferrals < MAX_DEFERRALS;
    stream.deferrals += u8::from(may_defer);
    may_defer
}

/// Returns `None` if the locality makes no difference, so that proxies of all localities share their responses.
fn region_preference(
    locality: chancery_proto::Locality<'_>,
    snapshot: &Snapshot,
    caches: &Caches,
) -> Option<Arc<RegionPreference>> {
    let (names, rules) = (&snapshot.assignments.regional, &snapshot.assignments.rules);
    let build = || RegionPreference::new(locality, names.clone(), rules.clone());
    (!rules.is_empty() || (!locality[0].is_empty() && !names.is_empty()))
        .then(|| caches.regions.intern(RegionPreference::id_of(locality, names, rules), build))
}

/// Returns `from` with those of the latest version's endpoints, secrets or runtime layers that may go ahead of the
/// goal.
///
/// One that belongs to a changing cluster waits for that cluster, because new hosts under an old protocol fail
/// requests. Removals wait too.
fn ahead_of_goal(
    kind: Kind,
    from: &Arc<Table>,
    goal: &Snapshot,
    latest: &Snapshot,
    caches: &Caches,
) -> Arc<Table> {
    let to = latest.table(kind);
    if goal.name != latest.name || from.id() == to.id() {
        return from.clone();
    }
    let (old_clusters, new_clusters) = (goal.table(Kind::Cluster), latest.table(Kind::Cluster));
    let id = combine([from.id(), to.id(), old_clusters.id(), new_clusters.id()]);
    caches.tables.intern(id, || {
        let changes = old_clusters.changes(new_clusters);
        let changed: Vec<_> =
            changes.flat_map(|change| change.old.into_iter().chain(change.new)).collect();
        let waiting: HashSet<_> =
            changed.iter().flat_map(|cluster| cluster.content.references_to(kind)).collect();
        let ahead = from.changes(to).filter(|change| !waiting.contains(change.name));
        let mut table = Table::clone(from);
        for entry in ahead.filter_map(|change| change.new) {
            table.revision = table.revision.max(entry.revision);
            table.insert(entry);
        }
        table
    })
}
