//! Chooses the version that a stream works toward, and points its channels at it.

use std::collections::HashSet;
use std::sync::Arc;

use chancery_proto::Kind;

use super::resend;
use super::state::Stream;
use crate::admission::Lane;
use crate::model::{Live, Regional, Snapshot, Step, Table, step};
use crate::names::combine;
use crate::response::Shared;
use crate::watch::{Cause, Context, rebase, resume};
use crate::wire::methods::Mode;

/// Clusters that change faster than a proxy accepts them may push its routes back this many times in a row.
const MAX_DEFERRALS: u8 = 2;

/// Returns whether the channels were pointed at something new.
pub fn follow(stream: &mut Stream, cx: &Context<'_>) -> bool {
    let adopted = adopt_latest(stream);
    let (Some(goal), Some(latest)) = (&stream.goal, &stream.latest) else { return false };
    let moved = std::mem::take(&mut stream.retargeted) | adopted.is_some();
    let (mut retiring, mut resumed) = (false, Vec::new());
    let channels = stream.channels.iter_mut().enumerate();
    for (index, channel) in channels.filter(|(_, channel)| moved || !channel.started) {
        let base = match step(channel.kind) {
            Step::Leaves if !Arc::ptr_eq(&goal.snapshot, &latest.snapshot) => {
                let from =
                    if channel.started { &channel.base } else { goal.snapshot.table(channel.kind) };
                ahead_of_goal(channel.kind, from, &goal.snapshot, &latest.snapshot, cx.shared)
            }
            _ => goal.snapshot.table(channel.kind).clone(),
        };
        if channel.kind == Kind::Endpoints {
            let source = if goal.snapshot.name == latest.snapshot.name { latest } else { goal };
            let (own, shared) = (source.own_live.clone(), source.shared_live.clone());
            let region = stream.node.as_ref().map_or("", |node| node.region());
            let regional = regional(region, &goal.snapshot, cx.shared);
            let agent = stream.node.as_ref().map_or("", |node| &node.user_agent_name);
            let (wanted, for_grpc) = (goal.snapshot.wanted.clone(), agent.starts_with("gRPC"));
            channel.desired.live = Some(Live { own, shared, wanted, regional, for_grpc });
        }
        if channel.started {
            retiring |= rebase(
                channel,
                base,
                goal,
                adopted.is_some_and(|adopted| adopted.other_snapshot),
                cx,
            );
        } else {
            resume::start(channel, base, goal, cx);
            if stream.resumed && stream.mode == Mode::Delta {
                resume::recall_unclaimed(channel, goal);
            }
            retiring |= !channel.kept.is_empty();
            resumed.extend((!channel.owed.everything).then_some(index));
        }
    }
    resumed.into_iter().for_each(|index| resend::owe_named_in_flight(stream, index));
    if retiring || adopted.is_some_and(|adopted| adopted.other_version) {
        stream.look_at_retiring(cx.now.at);
    }
    moved
}

fn adopt_latest(stream: &mut Stream) -> Option<Adopted> {
    let latest = stream.latest.as_ref()?;
    let Some(goal) = &stream.goal else {
        (stream.goal, stream.granted) = (Some(latest.clone()), None);
        return Some(Adopted { other_snapshot: false, other_version: true });
    };
    let other_version = !Arc::ptr_eq(&goal.snapshot, &latest.snapshot);
    let adopted =
        Adopted { other_snapshot: goal.snapshot.name != latest.snapshot.name, other_version };
    if other_version && goal.snapshot.needs_full_push(&latest.snapshot) {
        let at = stream.granted?;
        if !goal.snapshot.has_same(&latest.snapshot, Kind::Cluster) && !may_leave_clusters(stream) {
            return None;
        }
        for channel in &mut stream.channels {
            channel.cause.get_or_insert(Cause { lane: Lane::Full, at });
        }
        stream.blocked = None;
    } else if !other_version && !stream.retargeted {
        stream.granted = None;
        return None;
    }
    if adopted.other_snapshot {
        stream.accepted_version = None;
    }
    stream.granted = None;
    stream.goal.clone_from(&stream.latest);
    Some(adopted)
}

fn may_leave_clusters(stream: &mut Stream) -> bool {
    if stream.channel(Kind::Cluster).is_some_and(|clusters| clusters.is_in_flight()) {
        return false;
    }
    if resend::may_have_warming_listeners(stream) && !stream.routes_need_rejected_clusters() {
        return false;
    }
    let routes_due = stream
        .channels
        .iter()
        .any(|channel| step(channel.kind) == Step::Routes && !channel.is_idle());
    if !routes_due || stream.routes_need_rejected_clusters() {
        stream.deferrals = 0;
        return true;
    }
    let may_defer = stream.deferrals < MAX_DEFERRALS;
    stream.deferrals += u8::from(may_defer);
    may_defer
}

#[derive(Clone, Copy)]
struct Adopted {
    other_snapshot: bool,
    other_version: bool,
}

/// `None` where the region makes no difference, so that proxies of all regions share their responses.
fn regional(region: &str, snapshot: &Snapshot, shared: &Shared) -> Option<Arc<Regional>> {
    let names = &snapshot.regional;
    (!region.is_empty() && !names.is_empty()).then(|| {
        shared
            .regions
            .intern(Regional::id_of(region, names), || Regional::new(region, names.clone()))
    })
}

/// `from`, with those of the latest version's endpoints, secrets or runtime layers that need not wait for the rest.
///
/// One that belongs to a cluster which changes on the way there follows that cluster: new hosts under an old
/// protocol fail requests. Removals wait too.
fn ahead_of_goal(
    kind: Kind,
    from: &Arc<Table>,
    goal: &Snapshot,
    latest: &Snapshot,
    shared: &Shared,
) -> Arc<Table> {
    let to = latest.table(kind);
    if goal.name != latest.name || from.id() == to.id() {
        return from.clone();
    }
    let (old_clusters, new_clusters) = (goal.table(Kind::Cluster), latest.table(Kind::Cluster));
    shared.tables.intern(
        combine([from.id(), to.id(), old_clusters.id(), new_clusters.id()]),
        || {
            let changed = old_clusters
                .changes(new_clusters)
                .flat_map(|change| change.old.into_iter().chain(change.new));
            let waiting: HashSet<_> =
                changed.flat_map(|cluster| cluster.content.references_to(kind)).collect();
            let mut table = Table::clone(from);
            for entry in from
                .changes(to)
                .filter(|change| !waiting.contains(change.name))
                .filter_map(|change| change.new)
            {
                table.revision = table.revision.max(entry.revision);
                table.insert(entry.clone());
            }
            table
        },
    )
}
