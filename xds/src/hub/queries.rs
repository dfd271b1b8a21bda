//! Queries on the open streams. They are computed on demand, so that pushes do not pay for them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chancery_proto::Kind;

use super::handle::StreamHandle;
use super::open_streams::OpenStreams;
use crate::model::{Target, World};
use crate::process::rank;
use crate::status::{Delivery, ProxyStatus, SyncState, Verdict};
use crate::stream::{Stream, report};
use crate::time::Micros;
use crate::wire::Node;
use crate::wire::methods::Mode;

/// The open streams, as seen against one world at one time. [`Hub`](crate::Hub) documents the public queries.
pub struct Queries<'a> {
    pub streams: &'a OpenStreams,
    pub world: Arc<World>,
    pub now: Micros,
}

impl Queries<'_> {
    /// Visits each stream whose node is known, or only those that are served `snapshot`.
    fn visit(
        &self,
        snapshot: Option<&str>,
        mut visit: impl FnMut(&StreamHandle, &Stream, &Node, Option<Target>),
    ) {
        for handle in
            snapshot.map_or_else(|| self.streams.all(), |name| self.streams.named(&name.into()))
        {
            let stream = handle.stream.lock();
            let Some(node) = stream.node() else { continue };
            let target = handle.target(&self.world, node);
            if snapshot.is_none()
                || snapshot == target.as_ref().map(|target| &*target.snapshot.name)
            {
                visit(&handle, &stream, node, target);
            }
        }
    }

    pub fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus> {
        let mut proxies = BTreeMap::<_, ProxyStatus>::new();
        self.visit(snapshot, |handle, stream, node, target| {
            let status = report::status(stream, node, target.as_ref(), self.now);
            let status = ProxyStatus {
                process: handle.process(),
                address: handle.address.to_string(),
                connected_ms: handle.connected_ms,
                certificate_expires_ms: handle.certificate_expires_ms,
                ..status
            };
            match proxies.entry((node.id.clone(), rank(handle.process()))) {
                Entry::Vacant(vacant) => drop(vacant.insert(status)),
                Entry::Occupied(known) => known.into_mut().merge(status),
            }
        });
        proxies.into_values().collect()
    }

    pub fn audience(&self, snapshot: &str) -> Vec<(String, u64)> {
        let reached = self.streams.named(&snapshot.into()).into_iter().filter_map(|handle| {
            let id = handle.stream.lock().node()?.id.clone();
            (id == snapshot || !self.world.snapshots.contains_key(id.as_str()))
                .then(|| (id, handle.process()))
        });
        reached.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn delivery(
        &self,
        snapshot: Option<&str>,
        service: Option<&str>,
        revision: u64,
    ) -> Delivery {
        let seen = self.world.revision >= revision;
        let mut verdicts = BTreeMap::<(String, u64), Verdict>::new();
        self.visit(snapshot, |handle, stream, node, target| {
            let Some(target) = target else { return };
            let verdict = if seen {
                report::verdict(stream, &target, revision, self.now)
            } else {
                Verdict::Pending
            };
            let is_unconcerned = |service: &str| {
                !stream.subscribes_to_endpoints(service)
                    || target.snapshot.table(Kind::Endpoints).contains(service)
                    || (snapshot.is_none() && target.own_live.contains(service))
            };
            if verdict == Verdict::Accepted && service.is_some_and(is_unconcerned) {
                return;
            }
            let worst =
                verdicts.entry((node.id.clone(), handle.process())).or_insert(Verdict::Accepted);
            if verdict > *worst {
                *worst = verdict;
            }
        });
        let proxies = verdicts.into_iter().map(|((id, process), verdict)| (id, process, verdict));
        Delivery { seen, proxies: proxies.collect() }
    }

    pub fn stream_counts(&self) -> Vec<(Mode, SyncState, usize)> {
        let mut counts = [[0; SyncState::ALL.len()]; 2];
        self.visit(None, |_, stream, _, target| {
            counts[stream.mode() as usize]
                [report::state(stream, target.as_ref(), self.now) as usize] += 1;
        });
        let of = move |mode: Mode| {
            SyncState::ALL.map(|state| (mode, state, counts[mode as usize][state as usize]))
        };
        [Mode::Sotw, Mode::Delta].into_iter().flat_map(of).collect()
    }

    pub fn has_accepted(&self, id: &str, snapshot: &str, version: u64) -> bool {
        self.streams.named(&id.into()).iter().any(|handle| {
            let stream = handle.stream.lock();
            let node = stream.node().filter(|node| node.id == id);
            node.and_then(|node| handle.target(&self.world, node)).is_some_and(|target| {
                (&*target.snapshot.name, target.snapshot.version) == (snapshot, version)
                    && report::state(&stream, Some(&target), self.now) == SyncState::Synced
            })
        })
    }

    pub fn missing_snapshots(&self, prefix: &str) -> Vec<String> {
        let mut names = self.streams.names_with_prefix(prefix);
        // A proxy has two names, and the other one may select a snapshot.
        let waits = |handle: &Arc<StreamHandle>| {
            let stream = handle.stream.lock();
            stream.node().is_some_and(|node| self.world.target(node).is_none())
        };
        names.retain(|name| {
            !self.world.snapshots.contains_key(name) && self.streams.named(name).iter().any(waits)
        });
        names.iter().map(ToString::to_string).collect()
    }
}
