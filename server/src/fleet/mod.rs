//! The proxies of all replicas, and whether a change is live on them.
//!
//! This state changes far too often for the log, so a replica that is asked calls every member and
//! merges the replies. For a member that gives none it has the `ledger`, which remembers who was there.

mod absence;
mod census;
mod delivery;
mod diagnosis;
mod ledger;
mod listing;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chancery_api::delivery::Delivery;
use chancery_api::proxies::ProxyCounts;
use chancery_catalog::Scope;
use chancery_store::Store;
use chancery_xds::Hub;
use futures_util::future::join_all;

use self::absence::{AbsenceTracker, LocalLedger};
use self::delivery::DeliveryWaiter;
pub use self::delivery::Goal;
pub use self::diagnosis::{Diagnosed, Findings};
pub use self::listing::{Listing, Proxy};
use crate::peers::{
    AudienceRequest, DiagnosisRequest, Peers, Responder, RolloutPeers, StreamsRequest, processes,
};
pub use crate::peers::{Filter, Progress, Search};

/// Cheap to clone.
#[derive(Clone)]
pub struct Fleet {
    peers: Peers,
    pub(crate) absences: AbsenceTracker,
    deliveries: Arc<DeliveryWaiter>,
    pub(crate) rollouts: RolloutPeers,
}

impl Fleet {
    /// Also makes this replica answer the others' requests about the proxies of `hub`.
    pub fn new(store: Store, hub: Arc<Hub>) -> Fleet {
        let fleet = Fleet::over(Peers::new(store.clone()), store.name(), hub.clone());
        absence::register(&store, fleet.absences.local.clone());
        diagnosis::register(&store, fleet.absences.local.clone());
        fleet.rollouts.register(&store, hub.clone());
        Responder::new(hub).register(&store);
        fleet
    }

    fn over(peers: Peers, own_name: &str, hub: Arc<Hub>) -> Fleet {
        let local = Arc::new(LocalLedger::new(own_name, hub));
        let absences = AbsenceTracker { peers: peers.clone(), local };
        let deliveries = Arc::new(DeliveryWaiter::new(peers.clone(), absences.clone()));
        Fleet { rollouts: RolloutPeers::new(peers.clone()), peers, absences, deliveries }
    }

    /// One page of the proxies of all replicas.
    pub async fn proxies(&self, filter: Filter, after: Option<String>, limit: usize) -> Listing {
        listing::page(&self.peers, filter, after, limit).await
    }

    /// What the replicas know of one node id. Those that do not serve `revision` yet count as behind.
    pub async fn diagnose(&self, id: &str, scope: &Scope, revision: u64) -> Findings {
        let request = DiagnosisRequest { id: id.to_owned(), scope: scope.clone(), revision };
        diagnosis::gather(&self.peers, &request).await
    }

    /// How many proxies are in each state.
    pub async fn census(&self, filter: Filter) -> ProxyCounts {
        census::take(&self.peers, &self.absences, filter).await
    }

    /// Waits up to `wait`, or until `stop`, for the goal to be live, and reports how far it is.
    pub async fn delivery(
        &self,
        goal: Goal<'_>,
        wait: Duration,
        stop: impl Future<Output = ()>,
    ) -> Delivery {
        self.deliveries.wait(goal, wait, stop).await
    }

    /// How many proxies a write of the snapshot would reach. Those that are looking for a replica count.
    pub async fn count(&self, snapshot: &str) -> usize {
        let members = self.peers.members();
        let request = AudienceRequest { snapshot: snapshot.to_owned(), by_process: true };
        let replies = self.peers.call_each(&members, &request).await;
        let silent = members.iter().zip(&replies).filter(|(_, reply)| reply.is_none());
        let silent: Vec<_> = silent.map(|(member, _)| member.clone()).collect();
        let absent = self.absences.find(Some(snapshot), None, &silent).await.proxies;

        let replies = || replies.iter().flatten();
        let unnamed: usize = replies().map(|(all, named)| all.saturating_sub(named.len())).sum();
        let mut named: Vec<_> =
            replies().flat_map(|(_, named)| named).map(|label| processes::parse(label)).collect();
        processes::dedup(&mut named, |name| *name, |_, _| {});
        named.len() + unnamed + absent.iter().filter(|proxy| !proxy.closed).count()
    }

    /// How many xDS streams each member that answers holds.
    pub async fn streams(&self) -> HashMap<String, usize> {
        let ask = async |member: String| {
            Some((member.clone(), self.peers.call(&member, &StreamsRequest {}).await?))
        };
        join_all(self.peers.members().into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
