//! Receiving a checkpoint from the leader.

use std::sync::Arc;

use parking_lot::Mutex;

use super::node::Node;
use crate::{
    OpenError,
    disk::checkpoint::Checkpoint,
    format::{self as pb, Refusal, Reply},
    raft::machine::Snapshot,
};

/// A checkpoint that has partly arrived.
struct Incoming {
    transfer: u64,
    received: u64,
    checkpoint: Checkpoint,
}

pub struct CheckpointReceiver {
    node: Arc<Node>,
    /// A new transfer replaces the one under way.
    incoming: tokio::sync::Mutex<Option<Incoming>>,
    /// The leader whose checkpoint this member cannot decrypt, and why.
    undecryptable: Mutex<Option<(pb::Vote, String)>>,
}

impl CheckpointReceiver {
    pub fn new(node: Arc<Node>) -> Arc<Self> {
        Arc::new(Self { node, incoming: Default::default(), undecryptable: Mutex::default() })
    }

    /// Why this member cannot decrypt the checkpoint of its current leader, and so cannot catch up.
    pub fn key_problem(&self) -> Option<String> {
        let (leader, why) = self.undecryptable.lock().clone()?;
        self.node.machine.log.vote().is_none_or(|ours| ours.term <= leader.term).then_some(why)
    }

    /// Deletes the temporary file of a transfer that is under way.
    pub async fn discard(&self) {
        *self.incoming.lock().await = None;
    }

    pub async fn receive(&self, chunk: pb::Chunk) -> Result<Reply, Refusal> {
        let pb::Chunk { vote, transfer, offset, data, last, size } = chunk;
        if let Some(ours) = self.node.machine.log.vote().filter(|ours| ours.term > vote.term) {
            return Ok(Reply::Installed(ours));
        }
        if let Some((_, why)) =
            self.undecryptable.lock().clone().filter(|(leader, _)| *leader == vote)
        {
            return Err(Refusal::denied(why));
        }
        let mut incoming = self.incoming.lock().await;
        incoming.take_if(|_| offset == 0);
        let remaining = size.saturating_sub(offset);
        self.node.disk.check_replicated(remaining).inspect_err(|_| *incoming = None)?;
        if data.is_empty() && !last {
            return Ok(Reply::Done(()));
        }
        let earlier =
            incoming.take_if(|earlier| (earlier.transfer, earlier.received) == (transfer, offset));
        if offset > 0 && earlier.is_none() {
            return Err(Refusal::failed("a piece of a checkpoint came out of order"));
        }
        let node = self.node.clone();
        let received = offset + data.len() as u64;
        let stored = tokio::task::spawn_blocking(move || {
            let mut checkpoint = match earlier {
                Some(earlier) => earlier.checkpoint,
                None => node.machine.checkpoints.temporary()?,
            };
            checkpoint.append(&data)?;
            // The file is verified here, because an error while Raft installs it would stop the member.
            let mut head = None;
            if last {
                let reader = checkpoint.reader()?;
                head = Some(reader.head.clone());
                reader.verify_keys(&node.folder.disk.keys)?;
            }
            Ok((checkpoint, head))
        });
        let stored = stored.await.map_err(Refusal::failed)?;
        let (checkpoint, head) = stored.map_err(|error| self.refuse(error, vote, size))?;
        let Some(head) = head else {
            *incoming = Some(Incoming { transfer, received, checkpoint });
            return Ok(Reply::Done(()));
        };
        drop(incoming);
        let revision = head.revision;
        tracing::info!(bytes = received, revision, "installing a checkpoint from the leader");
        let meta = head.to_raft().map_err(Refusal::failed)?;
        let snapshot = Snapshot { meta, snapshot: checkpoint };
        let response = self.node.raft.install_full_snapshot(vote.into(), snapshot).await;
        Ok(Reply::Installed(response.map_err(Refusal::failed)?.vote.into()))
    }

    fn refuse(&self, error: OpenError, leader: pb::Vote, size: u64) -> Refusal {
        if error.is_out_of_space() {
            self.node.disk.stall(size);
            return self.node.disk.disk_full();
        }
        if let OpenError::Key { key, problem, .. } = &error {
            // The fault may be the leader's, so this member keeps serving, and can follow the next leader.
            let why = format!("the leader's checkpoint is encrypted with key {key:?}, {problem}");
            tracing::error!(reason = %why, "this member cannot catch up");
            *self.undecryptable.lock() = Some((leader, why.clone()));
            return Refusal::denied(why);
        }
        Refusal::failed(error)
    }
}
