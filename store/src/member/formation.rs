//! How a data folder comes to belong to a cluster.
//!
//! A member without a cluster takes no part in Raft. It sends a hello to the other founders, and a cluster that exists
//! admits it. If none of them has a cluster, the first by name founds one. All must answer, since one that is silent
//! may hold the data.
//!
//! With `--join`, a member's id is derived from its data folder's instance id. So a wiped folder can never have an old
//! id, and a request that is repeated after a crash or a lost reply finds the member that the first one added.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::errors::RaftError;

use super::{directory::majority, node::Node};
use crate::{
    advice,
    disk::{blocking, folder::random_id},
    format::{self as pb, Admission, Call, ClusterIdentity, MemberInfo, Reason, Reply},
    peer::{CallError, Lane},
};

const HELLO_DEADLINE: Duration = Duration::from_secs(2);
const ROUND_PAUSE: Duration = Duration::from_millis(50);
const JOIN_PAUSE: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// What one round of hellos found.
#[derive(Default)]
struct Round {
    /// The members without a cluster, with their folders' instance ids.
    unbound: BTreeMap<u64, String>,
    /// For each member whose settings differ from ours, how they do.
    mismatches: Vec<String>,
    silent: Vec<String>,
    admitted_to: Option<ClusterIdentity>,
}

/// Returns when the folder is bound and, if it is a founder's, the log has its first entry.
pub async fn run(node: Arc<Node>) -> Result<(), String> {
    let mut is_founder = false;
    if node.peers.cluster.get().is_none() {
        let cluster;
        (cluster, is_founder) = match node.config.join.is_empty() {
            true => find_cluster(&node).await?,
            false => (join(&node).await?, false),
        };
        let (folder, bound) = (node.folder.clone(), cluster.clone());
        blocking(move || folder.bind(&bound)).await.map_err(|error| error.to_string())?;
        tracing::info!(cluster = %cluster.id, founder = is_founder, "this member now belongs to a cluster");
        node.peers.cluster.get_or_init(|| cluster);
    }
    let may_start_log =
        |cluster: &ClusterIdentity| !cluster.restored && cluster.founder(node.id).is_some();
    if node.peers.cluster.get().is_some_and(may_start_log) {
        start_log(&node, is_founder).await?;
    }
    Ok(())
}

async fn find_cluster(node: &Node) -> Result<(ClusterIdentity, bool), String> {
    let (founders, others) = (node.config.founders(), node.directory.others());
    let (started, mut reported) = (Instant::now(), Instant::now());
    loop {
        let mut round = send_hellos(node, &others).await?;
        if let Some(cluster) = round.admitted_to {
            return Ok((cluster, false));
        }
        if founders.len() - round.mismatches.len() < majority(founders.len()) {
            return Err(round.mismatches.join("; "));
        }
        if round.unbound.len() == others.len() && others.iter().all(|other| other.id > node.id) {
            round.unbound.insert(node.id, node.folder.identity.instance.clone());
            let with_instance = |founder: MemberInfo| MemberInfo {
                instance: round.unbound.remove(&founder.id).unwrap_or_default(),
                ..founder
            };
            let founders = founders.into_iter().map(with_instance).collect();
            return Ok((ClusterIdentity { id: random_id(), founders, restored: false }, true));
        }
        if reported.elapsed() >= REPORT_INTERVAL {
            reported = Instant::now();
            tracing::warn!(silent = ?round.silent, differing = ?round.mismatches, "a new cluster needs all of --initial-cluster");
        }
        let pause = if started.elapsed() < REPORT_INTERVAL { ROUND_PAUSE } else { 5 * ROUND_PAUSE };
        tokio::time::sleep(pause).await;
    }
}

async fn send_hellos(node: &Node, founders: &[MemberInfo]) -> Result<Round, String> {
    let instance = node.folder.identity.instance.clone();
    let hello = pb::Hello { member: node.id, instance, founders: node.config.founders() };
    let mut replies = FuturesUnordered::new();
    for founder in founders {
        let reply =
            node.peers.call(founder, Lane::Control, Call::Hello(hello.clone()), HELLO_DEADLINE);
        replies.push(async move { (founder, reply.await) });
    }
    let refused = |why| format!("cannot use the data folder {:?}: {why}", node.folder.path);
    let mut round = Round::default();
    while let Some((founder, reply)) = replies.next().await {
        let reply = match reply {
            Ok(Reply::Hello(reply)) => reply,
            Err(CallError::Refused(Reason::Denied, why)) => {
                return Err(format!("this member cannot join: {why}"));
            }
            Err(CallError::Refused(Reason::OtherKeys, why)) => {
                round.mismatches.push(format!("this member is refused by {why}"));
                continue;
            }
            other => {
                round.silent.extend(other.err().map(|error| error.to_string()));
                continue;
            }
        };
        match reply.admission() {
            Admission::NoCluster => drop(round.unbound.insert(founder.id, reply.instance)),
            Admission::OtherFounders => round.mismatches.push(format!(
                "this member's --initial-cluster differs from that of the member at {}: give all members of a \
                 cluster the same list, and no address of another cluster",
                founder.addr
            )),
            Admission::Pending => {}
            Admission::Admitted => {
                return Ok(Round { admitted_to: reply.cluster, ..Round::default() });
            }
            Admission::IdTaken => return Err(refused(advice::wiped(&node.config.name))),
            Admission::Removed => return Err(refused(advice::removed(&node.config.name))),
        }
    }
    Ok(round)
}

/// Any member may write the first entry, since it is the same for all. The others leave it to the member that
/// founded the cluster for a while, to avoid a contested election.
async fn start_log(node: &Node, is_founder: bool) -> Result<(), String> {
    let (started, others) = (Instant::now(), node.directory.others());
    while node.machine.log.bounds().1.is_none() {
        if started.elapsed() > 3 * node.config.election_timeout
            || is_founder && majority_has_joined(node, &others).await
        {
            let keyed = |member| MemberInfo { instance: String::new(), ..member }.keyed();
            let members: BTreeMap<_, _> = node.directory.all().into_iter().map(keyed).collect();
            return match node.raft.initialize(members).await {
                Err(RaftError::Fatal(error)) => Err(error.to_string()),
                // Raft refuses only if another member was first.
                Ok(()) | Err(RaftError::APIError(_)) => Ok(()),
            };
        }
        tokio::time::sleep(ROUND_PAUSE / 2).await;
    }
    Ok(())
}

async fn majority_has_joined(node: &Node, others: &[MemberInfo]) -> bool {
    let replies = node.peers.probe_all(others).await;
    replies.iter().flatten().count() + 1 >= majority(others.len() + 1)
}

/// Asks until this member is admitted or denied.
async fn join(node: &Node) -> Result<ClusterIdentity, String> {
    let (targets, within) = (node.config.join_targets(), 2 * node.config.write_deadline);
    let instance = node.folder.identity.instance.clone();
    let join = Call::Join(MemberInfo { instance, ..node.directory.own() });
    let mut reported: Option<Instant> = None;
    loop {
        let ask = |target| node.peers.call(target, Lane::Control, join.clone(), within);
        let mut replies: FuturesUnordered<_> = targets.iter().map(ask).collect();
        let mut errors = Vec::new();
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(Reply::Hello(pb::HelloReply { cluster: Some(cluster), .. })) => {
                    return Ok(cluster);
                }
                Ok(_) => errors.push(CallError::unexpected().to_string()),
                Err(CallError::Refused(Reason::Denied | Reason::NewerFormat, why)) => {
                    let path = &node.folder.path;
                    return Err(format!("cannot join with the data folder {path:?}: {why}"));
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        if reported.is_none_or(|when| when.elapsed() >= REPORT_INTERVAL) {
            reported = Some(Instant::now());
            tracing::warn!(
                ?errors,
                "cannot join yet: --join must name a member that reaches a majority"
            );
        }
        tokio::time::sleep(JOIN_PAUSE).await;
    }
}

/// Fails if `--join` names another cluster than the one that the data folder belongs to.
///
/// A used folder restarts whatever `--join` says, but the operator would expect this member to serve the other
/// cluster's data. The addresses that it did join through are not checked: anyone may have them by now.
pub async fn check_join_addresses(node: Arc<Node>) -> Result<(), String> {
    let (identity, targets) = (&node.folder.identity, node.config.join_targets());
    if identity.cluster.is_none() || identity.joined_through == node.config.join {
        return Ok(());
    }
    while !targets.is_empty() {
        let mut other_clusters = Vec::new();
        for answer in node.peers.probe_all(&targets).await {
            match answer {
                Err(CallError::Refused(Reason::OtherCluster, why)) => other_clusters.push(why),
                Err(CallError::Refused(Reason::OtherMember | Reason::Removed, _)) => {
                    return Ok(());
                }
                _ => {}
            }
        }
        if !other_clusters.is_empty() {
            return Err(format!(
                "the data folder {:?} belongs to cluster {}, but --join names another ({}): to join that one, \
                 remove this member there if it is listed, then start it with --join and another, empty \
                 --data-dir. Keep this folder while its cluster may need it",
                node.folder.path,
                node.peers.cluster_id(),
                other_clusters.join("; ")
            ));
        }
        tokio::time::sleep(4 * JOIN_PAUSE).await;
    }
    Ok(())
}
