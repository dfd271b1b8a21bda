//! Joining a cluster that exists.
//!
//! A joining member's id is derived from its data folder's instance id. So a wiped folder can never have an old id,
//! and a request that is repeated after a crash or a lost reply finds the member that the first one added.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::node::Node;
use crate::{
    format::{self as pb, Call, Reason, Reply},
    peer::{CallError, Lane},
};

const ROUND_PAUSE: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Asks until this member is admitted or denied.
pub async fn join(node: &Node) -> Result<pb::ClusterIdentity, String> {
    let (targets, within) = (node.config.join_targets(), 2 * node.config.write_deadline);
    let instance = node.folder.identity.instance.clone();
    let join = Call::Join(pb::MemberInfo { instance, ..node.directory.own() });
    let mut reported: Option<Instant> = None;
    loop {
        let mut replies = FuturesUnordered::new();
        for target in &targets {
            replies.push(node.peers.call(target, Lane::Control, join.clone(), within));
        }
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
        tokio::time::sleep(ROUND_PAUSE).await;
    }
}

/// Fails if `--join` names another cluster than the one that the data folder belongs to.
///
/// A used folder restarts whatever `--join` says, but the operator would expect this member to serve the other
/// cluster's data. The addresses that it did join through are not checked: anyone may have them by now.
pub async fn check_addresses(node: Arc<Node>) -> Result<(), String> {
    let (identity, targets) = (&node.folder.identity, node.config.join_targets());
    if identity.cluster.is_none() || identity.joined_through == node.config.join {
        return Ok(());
    }
    while !targets.is_empty() {
        let mut other_clusters = Vec::new();
        for answer in join_all(targets.iter().map(|target| node.peers.probe(target))).await {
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
        tokio::time::sleep(4 * ROUND_PAUSE).await;
    }
    Ok(())
}
