//! Chooses the version that a stream works toward, and points its channels at it.

use std::collections::HashSet;
use std::sync::Arc;

use chancery_proto::Kind;

use super::{Cause, Context, Stream};
use crate::admission::Lane;
use crate::cache::Shared;
use crate::model::{Live, Regional, Snapshot, Step, Table, Target, step};
use crate::names::combine;
use crate::time::Micros;
use crate::wire::Mode;

/// Clusters that change faster than a proxy accepts them may push its routes back this many times in a row.
const MAX_DEFERRALS: u8 = 2;

impl Stream {
    /// Says what the proxy should hold now. With no snapshot for it, it keeps what it was last given.
    pub fn retarget(&mut self, target: Option<Target>) {
        if target.is_some() {
            self.latest = target;
            self.retargeted = true;
        }
    }

    /// Tells the stream that its turn has come in `lane`, for a commit made at `at`. Call it after `retarget`.
    pub fn admit(&mut self, lane: Lane, at: Micros) {
        match lane {
            Lane::Full => _ = self.granted.get_or_insert(at),
            Lane::Partial => {
                for channel in
                    self.channels.iter_mut().filter(|channel| step(channel.kind) == Step::Leaves)
                {
                    channel.cause.get_or_insert(Cause { lane, at });
                }
            }
        }
    }

    /// Returns whether the channels were pointed at something new.
    pub(super) fn follow(&mut self, cx: &Context<'_>) -> bool {
        let adopted = self.adopt_latest();
        let (Some(goal), Some(latest)) = (&self.goal, &self.latest) else { return false };
        let moved = std::mem::take(&mut self.retargeted) | adopted.is_some();
        let (mut retiring, mut resumed) = (false, Vec::new());
        let channels = self.channels.iter_mut().enumerate();
        for (index, channel) in channels.filter(|(_, channel)| moved || !channel.started) {
            let base = match step(channel.kind) {
                Step::Leaves if !Arc::ptr_eq(&goal.snapshot, &latest.snapshot) => {
                    let from = if channel.started {
                        &channel.base
                    } else {
                        goal.snapshot.table(channel.kind)
                    };
                    ahead_of_goal(channel.kind, from, &goal.snapshot, &latest.snapshot, cx.shared)
                }
                _ => goal.snapshot.table(channel.kind).clone(),
            };
            if channel.kind == Kind::Endpoints {
                let source = if goal.snapshot.name == latest.snapshot.name { latest } else { goal };
                let (own, shared) = (source.own_live.clone(), source.shared_live.clone());
                let region = self.node.as_ref().map_or("", |node| node.region());
                let regional = regional(region, &goal.snapshot, cx.shared);
                let agent = self.node.as_ref().map_or("", |node| &node.user_agent_name);
                let (wanted, for_grpc) = (goal.snapshot.wanted.clone(), agent.starts_with("gRPC"));
                channel.desired.live = Some(Live { own, shared, wanted, regional, for_grpc });
            }
            if channel.started {
                retiring |= channel.rebase(
                    base,
                    goal,
                    adopted.is_some_and(|adopted| adopted.other_snapshot),
                    cx,
                );
            } else {
                channel.start(base, goal, cx);
                if self.resumed && self.mode == Mode::Delta {
                    channel.recall_unclaimed(goal);
                }
                retiring |= !channel.kept.is_empty();
                resumed.extend((!channel.owed.everything).then_some(index));
            }
        }
        resumed.into_iter().for_each(|index| self.owe_named_in_flight(index));
        if retiring || adopted.is_some_and(|adopted| adopted.other_version) {
            self.look_at_retiring(cx.now.at);
        }
        moved
    }

    fn adopt_latest(&mut self) -> Option<Adopted> {
        let latest = self.latest.as_ref()?;
        let Some(goal) = &self.goal else {
            (self.goal, self.granted) = (Some(latest.clone()), None);
            return Some(Adopted { other_snapshot: false, other_version: true });
        };
        let other_version = !Arc::ptr_eq(&goal.snapshot, &latest.snapshot);
        let adopted =
            Adopted { other_snapshot: goal.snapshot.name != latest.snapshot.name, other_version };
        if other_version && goal.snapshot.needs_full_push(&latest.snapshot) {
            let at = self.granted?;
            if !goal.snapshot.has_same(&latest.snapshot, Kind::Cluster)
                && !self.may_leave_clusters()
            {
                return None;
            }
            for channel in &mut self.channels {
                channel.cause.get_or_insert(Cause { lane: Lane::Full, at });
            }
            self.blocked = None;
        } else if !other_version && !self.retargeted {
            self.granted = None;
            return None;
        }
        if adopted.other_snapshot {
            self.accepted_version = None;
        }
        self.granted = None;
        self.goal.clone_from(&self.latest);
        Some(adopted)
    }

    fn may_leave_clusters(&mut self) -> bool {
        if self.channel(Kind::Cluster).is_some_and(|clusters| clusters.is_in_flight()) {
            return false;
        }
        if self.may_have_warming_listeners() && !self.routes_need_rejected_clusters() {
            return false;
        }
        let routes_due = self
            .channels
            .iter()
            .any(|channel| step(channel.kind) == Step::Routes && !channel.is_idle());
        if !routes_due || self.routes_need_rejected_clusters() {
            self.deferrals = 0;
            return true;
        }
        let may_defer = self.deferrals < MAX_DEFERRALS;
        self.deferrals += u8::from(may_defer);
        may_defer
    }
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
