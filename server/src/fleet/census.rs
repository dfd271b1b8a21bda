//! How many proxies are in each state, over all replicas.

use std::collections::BTreeMap;

use chancery_api::proxies::{Counts, ProxyCounts};
use chancery_xds::{ProxyStatus, SyncState, process, proxy_key};

use super::absence::AbsenceTracker;
use crate::peers::{Absent, CensusRequest, Filter, Peers, ProxyGroup, processes};

/// A proxy without a state was lately connected, and is looking for a replica or is on one that does not answer.
fn add(counts: &mut Counts, state: Option<SyncState>) {
    *match state {
        Some(SyncState::Synced) => &mut counts.synced,
        Some(SyncState::Pending) => &mut counts.pending,
        Some(SyncState::Rejected) => &mut counts.rejected,
        Some(SyncState::Waiting) => &mut counts.waiting,
        None => &mut counts.unknown,
    } += 1;
}

/// Versions are counted only when the filter names a snapshot.
pub async fn take(peers: &Peers, absences: &AbsenceTracker, filter: Filter) -> ProxyCounts {
    let (members, request) = (peers.members(), CensusRequest { filter });
    let replies = peers.call_each(&members, &request).await;
    let filter = &request.filter;
    let is_wanted = |member: &String| filter.replica.as_ref().is_none_or(|only| only == member);

    let (mut found, mut silent) = (Vec::new(), Vec::new());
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
        |(id, process, ..)| (*id, *process),
        |kept, part| kept.3 = if part.3.state > kept.3.state { part.3 } else { kept.3 },
    );
    let (mut all, mut versions) = (Counts::default(), BTreeMap::new());
    let [mut snapshots, mut regions, mut replicas] = [(); 3].map(|()| BTreeMap::new());
    let mut count = |member: &String, snapshot: Option<&String>, region: &String, state| {
        add(&mut all, state);
        add(regions.entry(region.clone()).or_default(), state);
        add(replicas.entry(member.clone()).or_default(), state);
        if let Some(snapshot) = snapshot {
            add(snapshots.entry(snapshot.clone()).or_default(), state);
        }
    };
    for (.., member, ProxyGroup { snapshot, version, region, state }) in found {
        count(member, snapshot.as_ref(), region, Some(*state));
        if let Some(version) = version.filter(|_| filter.snapshot.is_some()) {
            add(versions.entry(version.to_string()).or_default(), Some(*state));
        }
    }

    let absences = absences.find(filter.snapshot.as_deref(), None, &silent).await;
    for absent in absences.proxies.into_iter().filter(|proxy| !proxy.closed) {
        let Absent { id, cluster, snapshot, region, replica, .. } = absent;
        let proxy = ProxyStatus { id, cluster, snapshot, region, ..ProxyStatus::default() };
        if is_wanted(&replica) && filter.passes(&proxy) {
            count(&replica, proxy.snapshot.as_ref(), &proxy.region, None);
        }
    }
    let had = |member: String| (member.clone(), absences.last_had.get(&member).copied());
    let last_had: BTreeMap<_, _> = silent.into_iter().filter(is_wanted).map(had).collect();
    let unreachable = last_had.keys().cloned().collect();
    ProxyCounts { all, snapshots, versions, regions, replicas, unreachable, last_had }
}
