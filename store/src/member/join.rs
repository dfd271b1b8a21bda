//! Joining a cluster that exists.
//!
//! A joining member's id is derived from its data folder's instance id. So a wiped folder can never have an old id,
//! and a request that is repeated after a crash or a lost reply finds the member that the first one added.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::directory::Directory;
use crate::{
    Config,
    disk::folder::Folder,
    format::{self as pb, Call, Reason, Reply},
    peer::{CallError, Lane, Peers},
};

const ROUND_PAUSE: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Joiner {
    pub config: Arc<Config>,
    pub folder: Arc<Folder>,
    pub peers: Arc<Peers>,
    pub directory: Arc<Directory>,
}

impl Joiner {
    /// Asks until this member is admitted or denied.
    pub async fn join(&self) -> Result<pb::ClusterIdentity, String> {
        let (targets, within) = (self.config.join_targets(), 2 * self.config.write_deadline);
        let own = pb::MemberInfo {
            instance: self.folder.identity.instance.clone(),
            ..self.directory.own()
        };
        let mut reported: Option<Instant> = None;
        loop {
            let mut replies = FuturesUnordered::new();
            for target in &targets {
                replies.push(self.peers.call(
                    target,
                    Lane::Control,
                    Call::Join(own.clone()),
                    within,
                ));
            }
            let mut errors = Vec::new();
            while let Some(reply) = replies.next().await {
                match reply {
                    Ok(Reply::Hello(pb::HelloReply { cluster: Some(cluster), .. })) => {
                        return Ok(cluster);
                    }
                    Ok(_) => errors.push(CallError::unexpected().to_string()),
                    Err(CallError::Refused(Reason::Denied | Reason::NewerFormat, why)) => {
                        return Err(format!(
                            "cannot join with the data folder {:?}: {why}",
                            self.folder.path
                        ));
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
    pub async fn check_addresses(self: Arc<Self>) -> Result<(), String> {
        let (identity, targets) = (&self.folder.identity, self.config.join_targets());
        if identity.cluster.is_none() || identity.joined_through == self.config.join {
            return Ok(());
        }
        while !targets.is_empty() {
            let mut other_clusters = Vec::new();
            for answer in join_all(targets.iter().map(|target| self.peers.probe(target))).await {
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
                    self.folder.path,
                    self.peers.cluster_id(),
                    other_clusters.join("; ")
                ));
            }
            tokio::time::sleep(4 * ROUND_PAUSE).await;
        }
        Ok(())
    }
}
