//! Reads the state of the open streams. Nothing here is kept up to date in advance, so pushes do not pay for it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use chancery_proto::Kind;

use super::{Hub, Link};
use crate::admission::Lane;
use crate::model::{Target, World};
use crate::process::rank;
use crate::status::{Delivery, ProxyStatus, SyncState, Verdict};
use crate::stream::Stream;
use crate::wire::{Mode, Node};

impl Hub {
    /// Visits each stream that has said who it is, or only those served from `snapshot`.
    fn visit(
        &self,
        world: &World,
        snapshot: Option<&str>,
        mut visit: impl FnMut(&Link, &Stream, &Node, Option<Target>),
    ) {
        for link in snapshot.map_or_else(|| self.links(), |name| self.links_named(&name.into())) {
            let stream = link.stream.lock();
            let Some(node) = stream.node() else { continue };
            let target = link.target(world, node);
            if snapshot.is_none()
                || snapshot == target.as_ref().map(|target| &*target.snapshot.name)
            {
                visit(&link, &stream, node, target);
            }
        }
    }

    /// This replica's proxies, by id and the rank of the process. The streams of one process count once, in the worst of their states.
    pub fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus> {
        let now = self.clock.at();
        let mut proxies = BTreeMap::<_, ProxyStatus>::new();
        self.visit(&self.world(), snapshot, |link, stream, node, target| {
            let status = stream.status(node, target.as_ref(), now);
            let status = ProxyStatus {
                process: link.process(),
                address: link.address.to_string(),
                connected_ms: link.connected_ms,
                certificate_expires_ms: link.certificate_expires_ms,
                ..status
            };
            match proxies.entry((node.id.clone(), rank(link.process()))) {
                Entry::Vacant(vacant) => drop(vacant.insert(status)),
                Entry::Occupied(known) => known.into_mut().merge(status),
            }
        });
        proxies.into_values().collect()
    }

    /// The ids and processes that a write to `snapshot` would reach, whether or not it exists yet.
    pub fn audience(&self, snapshot: &str) -> Vec<(String, u64)> {
        let world = self.world();
        let reached = self.links_named(&snapshot.into()).into_iter().filter_map(|link| {
            let id = link.stream.lock().node()?.id.clone();
            (id == snapshot || !world.snapshots.contains_key(id.as_str()))
                .then(|| (id, link.process()))
        });
        reached.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Where the proxies of `snapshot`, or of all, stand with store revision `revision` or a later one. With a
    /// `service`, that revision wrote its live endpoints, and those that are not served these are left out.
    pub fn delivery(
        &self,
        snapshot: Option<&str>,
        service: Option<&str>,
        revision: u64,
    ) -> Delivery {
        let (world, now) = (self.world(), self.clock.at());
        let seen = world.revision >= revision;
        let mut verdicts = BTreeMap::<(String, u64), Verdict>::new();
        self.visit(&world, snapshot, |link, stream, node, target| {
            let Some(target) = target else { return };
            let verdict =
                if seen { stream.verdict(&target, revision, now) } else { Verdict::Pending };
            let is_unconcerned = |service: &str| {
                !stream.asks_for_hosts_of(service)
                    || target.snapshot.table(Kind::Endpoints).contains(service)
                    || (snapshot.is_none() && target.own_live.contains(service))
            };
            if verdict == Verdict::Accepted && service.is_some_and(is_unconcerned) {
                return;
            }
            let worst =
                verdicts.entry((node.id.clone(), link.process())).or_insert(Verdict::Accepted);
            if verdict > *worst {
                *worst = verdict;
            }
        });
        let proxies = verdicts.into_iter().map(|((id, process), verdict)| (id, process, verdict));
        Delivery { seen, proxies: proxies.collect() }
    }

    pub(crate) fn census(&self) -> impl Iterator<Item = (Mode, SyncState, usize)> + use<> {
        let now = self.clock.at();
        let mut counts = [[0; SyncState::ALL.len()]; 2];
        self.visit(&self.world(), None, |_, stream, _, target| {
            counts[stream.mode() as usize][stream.state(target.as_ref(), now) as usize] += 1;
        });
        let of = move |mode: Mode| {
            SyncState::ALL.map(|state| (mode, state, counts[mode as usize][state as usize]))
        };
        [Mode::Sotw, Mode::Delta].into_iter().flat_map(of)
    }

    pub(crate) fn queue_depths(&self) -> [(&'static str, usize); 3] {
        [
            ("admission", self.seats.load(Relaxed).saturating_sub(self.links.read().all.len())),
            (Lane::Partial.label(), self.backlog(Lane::Partial) + self.deferred.load(Relaxed)),
            (Lane::Full.label(), self.backlog(Lane::Full) + self.full_queued.load(Relaxed)),
        ]
    }
}
