//! Probing the voters, to learn whether this member still belongs to the cluster and whether it is cut off.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::{directory::majority, node::Node};
use crate::{
    OpenError, advice,
    disk::blocking,
    format::{Call, Reason},
    peer::{CallError, Lane},
};

const TICK: Duration = Duration::from_millis(250);
/// The voters are called at this pace, so that connections are open, and addresses and clocks known.
const WARM_INTERVAL: Duration = Duration::from_secs(2);
/// For this long a new cluster of one stops if another cluster's leader calls it. It outlasts an election and a
/// reconnect.
const WIPE_DETECTION_WINDOW: Duration = Duration::from_secs(20);
/// A removed member waits this long before it stops, so that it can answer the request that removed it.
const REMOVAL_GRACE: Duration = Duration::from_millis(500);

pub struct Liveness {
    node: Arc<Node>,
    /// Set when another member says that this one was removed.
    is_reported_removed: AtomicBool,
    /// Set when this member turns out to have founded a cluster in place of the one that it belonged to.
    is_wiped: AtomicBool,
}

impl Liveness {
    pub fn new(node: Arc<Node>) -> Arc<Liveness> {
        Arc::new(Liveness { node, is_reported_removed: false.into(), is_wiped: false.into() })
    }

    pub async fn run(self: Arc<Self>) -> Result<(), String> {
        let mut warmed = Instant::now();
        loop {
            let is_removed = self.node.machine.state().is_removed(self.node.id)
                || self.is_reported_removed.load(Relaxed);
            if is_removed || self.is_wiped.load(Relaxed) {
                self.leave(is_removed).await;
                return Ok(());
            }
            let is_due = warmed.elapsed() >= WARM_INTERVAL;
            if self.node.peers.cluster.get().is_some() && (is_due || !self.node.leader.in_touch()) {
                warmed = Instant::now();
                let this = self.clone();
                // Rounds overlap, but each ends by the deadline of its probes.
                tokio::spawn(async move { this.probe_voters().await });
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn probe_voters(&self) {
        let node = &self.node;
        let (started, voters) = (Instant::now(), node.directory.voters());
        let mut targets = voters.clone();
        if !node.leader.in_touch() {
            // The voters that this member remembers may all be gone.
            targets.extend(node.config.join_targets());
        }
        targets.retain(|target| target.id != node.id);
        let warm = |target| node.peers.call(target, Lane::Bulk, Call::Status(()), TICK * 4);
        let warming = join_all(targets.iter().filter(|_| node.leader.in_touch()).map(warm));
        let (answers, _) = tokio::join!(node.peers.probe_all(&targets), warming);
        let (mut silent, mut refusals) = (0, Vec::new());
        for (target, answer) in targets.iter().zip(answers) {
            match answer {
                Err(CallError::Refused(Reason::Removed, _)) => {
                    return self.is_reported_removed.store(true, Relaxed);
                }
                Err(CallError::Refused(Reason::Duplicate, why)) => {
                    return node.health.fail(format!(
                        "the data folder {:?} is a copy of a running member's ({why}): to add a member, start it \
                         with a name of its own, --join and an empty --data-dir",
                        node.folder.path
                    ));
                }
                // A --join address is not a voter.
                _ if target.id == 0 => {}
                Err(CallError::Refused(Reason::OtherCluster | Reason::NewerFormat, why)) => {
                    refusals.push(why)
                }
                // A member that is still being admitted will count soon.
                Ok(_) | Err(CallError::Refused(Reason::NoCluster, _)) => {}
                Err(_) => silent += 1,
            }
        }
        let needed = majority(voters.len());
        if voters.len() - refusals.len() < needed && !node.leader.in_touch() {
            node.health.fail(format!(
                "the data folder {:?} belongs to cluster {}, but a majority of the members refuse it ({}): check \
                 --data-dir and the addresses in --initial-cluster. Keep this folder: it may be the last copy of its \
                 cluster's data, which `chancery backup --data-dir` reads",
                node.folder.path,
                node.peers.cluster_id(),
                refusals.join("; ")
            ));
        } else if voters.len() - refusals.len() - silent < needed {
            node.leader.note_failed_round(started);
        }
    }

    /// A member that started alone has nobody to ask whether it has run before, so with a wiped folder it founds a new
    /// cluster. Only a call from the old cluster's leader shows the mistake.
    pub fn note_foreign_leader(&self, to: u64) {
        let is_new_cluster = self.node.folder.identity.cluster.is_none()
            && self.node.leader.started.elapsed() < WIPE_DETECTION_WINDOW;
        if is_new_cluster && to == self.node.id && self.node.directory.all().len() == 1 {
            self.is_wiped.store(true, Relaxed);
        }
    }

    async fn leave(&self, is_removed: bool) {
        let (folder, cluster) = (self.node.folder.clone(), self.node.peers.cluster.get().cloned());
        if let Err(error) = blocking(move || folder.mark_unusable(cluster, is_removed)).await {
            tracing::warn!(%error, "cannot note in the data folder that it is of no more use");
        }
        let (path, name) = (self.node.folder.path.clone(), self.node.config.name.clone());
        if is_removed {
            tokio::time::sleep(REMOVAL_GRACE).await;
            self.node.health.fail(advice::removed(&name));
        } else {
            self.node.health.fail(OpenError::Wiped { path, name });
        }
    }
}

/// Whether a majority of the voters answer this member.
pub async fn reaches_majority(node: &Node) -> bool {
    let (voters, answers) = (node.directory.voters(), FuturesUnordered::new());
    for target in &voters {
        answers.push(async move { target.id == node.id || node.peers.probe(target).await.is_ok() });
    }
    let needed = majority(voters.len());
    answers.filter(|has_answered| ready(*has_answered)).take(needed).count().await == needed
}
