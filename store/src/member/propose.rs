//! The leader's part of a write: proposals enter the log in batches.
//!
//! A sync and a round trip cost the same for one entry as for many. So the next batch collects while one is being
//! committed. A write that finds no batch under way does not wait.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use openraft::{
    errors::ClientWriteError,
    raft::{WriteOption, WriteResult},
};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

use super::{directory::majority, leader::RETRY_PAUSE, node::Node};
use crate::{
    Config,
    format::{self as pb, MemberInfo, Reason, Refusal},
    raft_types::Types,
};

const MAX_BATCH: usize = 1024;
/// The longest that a batch holds the next back. Otherwise a distant or lost quorum would delay a write twice.
const MAX_BATCH_WAIT: Duration = Duration::from_millis(10);
/// Commands up to this size (endpoints, freezes, deletions) pass while larger ones wait for a checkpoint.
const SMALL_BYTES: u64 = 16 << 10;

type Queued = (Bytes, oneshot::Sender<WriteResult<Types>>);

/// How much of the log the large proposals in flight may take.
fn large_budget_kib(config: &Config) -> u32 {
    u32::try_from(config.log_limit() / 4 / 1024).unwrap_or(u32::MAX >> 3)
}

pub struct Proposer {
    node: Arc<Node>,
    queue: mpsc::Sender<Queued>,
    /// One permit for each KiB of a large proposal, held until the proposal is applied.
    large_budget: Semaphore,
}

impl Proposer {
    pub fn start(node: Arc<Node>) -> Arc<Proposer> {
        let (queue, queued) = mpsc::channel(MAX_BATCH);
        node.supervise("proposals", append_batches(node.clone(), queued));
        let large_budget = Semaphore::new(large_budget_kib(&node.config) as usize);
        Arc::new(Proposer { node, queue, large_budget })
    }

    pub async fn propose(&self, command: Bytes) -> Result<pb::Applied, Refusal> {
        self.node.disk.check_write(command.len())?;
        self.check_quorum_has_space()?;
        let _permit = self.wait_for_log_space(command.len() as u64).await?;
        let (reply, result) = oneshot::channel();
        self.queue.send((command, reply)).await.map_err(|_| Refusal::failed("Raft has stopped"))?;
        match result.await.map_err(|_| Refusal::failed("Raft has stopped"))? {
            Ok(done) => Ok(pb::Applied { index: done.log_id.index, outcome: done.response }),
            // Raft gives this error only before it appends the entry. An entry that is dropped later gets another.
            Err(ClientWriteError::ForwardToLeader(_)) => {
                Err(Refusal::new(Reason::NotLeader, "the last leader no longer leads a majority"))
            }
            Err(error) => Err(Refusal::failed(error)),
        }
    }

    /// An entry that no majority can store would stay in doubt for as long as their disks are full.
    fn check_quorum_has_space(&self) -> Result<(), Refusal> {
        let Node { id, machine, peers, leader, .. } = &*self.node;
        let state = machine.state();
        if !peers.book.lock().any_full_disk() {
            return Ok(());
        }
        let voters = state.membership.voting_members();
        let (full, rest): (Vec<&MemberInfo>, Vec<_>) =
            voters.iter().partition(|voter| peers.book.lock().has_full_disk(voter.id));
        let able =
            rest.iter().filter(|voter| voter.id == *id || leader.is_replicating_to(voter.id));
        if full.is_empty() || able.count() >= majority(voters.len()) {
            return Ok(());
        }
        let names: Vec<_> = full.iter().map(|voter| &voter.name).collect();
        let detail =
            format!("no majority can store it, as the disk is full at {names:?}: make room there");
        Err(Refusal::new(Reason::DiskFull, detail))
    }

    async fn wait_for_log_space(&self, bytes: u64) -> Result<SemaphorePermit<'_>, Refusal> {
        let (limit, is_small) = (self.node.config.log_limit(), bytes <= SMALL_BYTES);
        let fits = || match self.node.machine.log.bytes(0..u64::MAX) {
            held if is_small => held < limit / 2 * 3,
            // Below five eighths of the limit a checkpoint may not be due, so the wait might never end.
            held => held + bytes <= limit || held < limit / 8 * 5,
        };
        let budget_kib = large_budget_kib(&self.node.config);
        let kib = if is_small { 0 } else { (bytes / 1024).min(budget_kib.into()) };
        let wait = async {
            let permit = self.large_budget.acquire_many(kib as u32).await.ok()?;
            while !fits() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Some(permit)
        };
        let permit = tokio::time::timeout(self.node.config.leader_wait, wait).await;
        permit.ok().flatten().ok_or_else(|| self.node.disk.log_full())
    }
}

async fn append_batches(node: Arc<Node>, mut queue: mpsc::Receiver<Queued>) -> Result<(), String> {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let wanted = batch.drain(..).filter(|(_, reply)| !reply.is_closed());
        let (commands, replies): (Vec<_>, Vec<_>) = wanted.unzip();
        let stamp = stamp(&node);
        let proposals =
            commands.into_iter().map(move |command| pb::Proposal { command, ..stamp.clone() });
        // If Raft has stopped, dropping the replies tells the writers.
        let appending = node.raft.client_write_many(proposals, WriteOption::default());
        let Ok(mut results) = appending.await else { continue };
        let answering = tokio::spawn(async move {
            for reply in replies {
                let Some(Ok(result)) = results.next().await else { return };
                let _ = reply.send(result);
            }
        });
        let _ = tokio::time::timeout(MAX_BATCH_WAIT, answering).await;
    }
    Ok(())
}

/// A proposal without its command: the leader's time, quotas and cluster version.
///
/// In cluster version 1 the later fields stay empty. A member of that version would drop them, and its log must
/// equal ours.
pub fn stamp(node: &Node) -> pb::Proposal {
    let (clock, quota_bytes) = (&node.machine.clock, node.config.quota_bytes);
    let stamp = pb::Proposal { time_ms: clock.now_ms(), quota_bytes, ..Default::default() };
    match node.directory.common_version() {
        1 => stamp,
        version => pb::Proposal {
            version,
            memory_quota_bytes: node.config.memory_quota(),
            steady_ms: clock.steady_ms(),
            ..stamp
        },
    }
}
