//! How many proxies are in each state, over all replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

use chancery_xds::{ProxyStatus, SyncState, process, proxy_key};

use super::absence::AbsenceTracker;
use crate::peers::{Absent, CensusRequest, Filter, Peers, ProxyGroup, processes};

/// Indexed by [`SyncState`], and by [`UNKNOWN`].
pub type Counts = [usize; UNKNOWN + 1];
/// Proxies that were lately connected, and are looking for a replica or are on one that does not answer.
pub const UNKNOWN: usize = SyncState::ALL.len();

#[derive(Debug, Default)]
pub struct Census {
    pub all: Counts,
    pub snapshots: BTreeMap<String, Counts>,
    /// By the last version accepted whole. Only when the filter names a snapshot.
    pub versions: BTreeMap<u64, Counts>,
    pub regions: BTreeMap<String, Counts>,
    pub replicas: BTreeMap<String, Counts>,
    /// Each with the streams that it held when it was last heard, if any member knows.
    pub unreachable: BTreeMap<String, Option<usize>>,
}

impl Census {
    fn count(&mut self, member: &str, snapshot: Option<&String>, region: &str, state: usize) {
        self.all[state] += 1;
        self.regions.entry(region.to_owned()).or_default()[state] += 1;
        self.replicas.entry(member.to_owned()).or_default()[state] += 1;
        if let Some(snapshot) = snapshot {
            self.snapshots.entry(snapshot.clone()).or_default()[state] += 1;
        }
    }
}

pub async fn take(peers: &Peers, absences: &Arc<AbsenceTracker>, filter: Filter) -> Census {
    let (members, request) = (peers.members(), CensusRequest { filter });
    let replies = peers.call_each(&members, &request).await;
    let filter = &request.filter;
    let is_wanted = |member: &String| filter.replica.as_ref().is_none_or(|only| only == member);

    let (mut census, mut found, mut silent) = (Census::default(), Vec::new(), Vec::new());
    for (member, reply) in members.iter().zip(&replies) {
        silent.extend(reply.is_none().then(|| member.clone()));
        for (group, proxies) in reply.iter().flatten().filter(|_| is_wanted(member)) {
            found.extend(proxies.iter().map(|(id, key)| {
                let is_process = process::family(*key) == process::family(proxy_key(id));
                (id.as_str(), if is_process { *key } else { 0 }, member, group)
            }));
        }
    }
    processes::dedup(
        &mut found,
        |it| (it.0, it.1),
        |kept, part| kept.3 = if part.3.state > kept.3.state { part.3 } else { kept.3 },
    );
    for (.., member, ProxyGroup { snapshot, version, region, state }) in found {
        census.count(member, snapshot.as_ref(), region, *state as usize);
        if let Some(version) = version.filter(|_| filter.snapshot.is_some()) {
            census.versions.entry(version).or_default()[*state as usize] += 1;
        }
    }

    let absences = absences.find(filter.snapshot.as_deref(), None, &silent).await;
    for absent in absences.proxies.into_iter().filter(|it| !it.closed) {
        let Absent { id, cluster, snapshot, region, replica, .. } = absent;
        let proxy = ProxyStatus { id, cluster, snapshot, region, ..ProxyStatus::default() };
        if is_wanted(&replica) && filter.passes(&proxy) {
            census.count(&replica, proxy.snapshot.as_ref(), &proxy.region, UNKNOWN);
        }
    }
    for member in silent.into_iter().filter(is_wanted) {
        census.unreachable.insert(member.clone(), absences.last_had.get(&member).copied());
    }
    census
}
