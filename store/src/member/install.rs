//! Receiving a checkpoint from the leader.

use super::{Member, failure, reconfigure::denied};
use crate::{
    OpenError,
    disk::checkpoint::Checkpoint,
    format::{self as pb, Refusal, Reply},
    raft,
};

/// A checkpoint on its way in. There is at most one: a new transfer replaces it.
pub struct Incoming {
    transfer: u64,
    received: u64,
    checkpoint: Checkpoint,
}

impl Member {
    /// Why this member cannot catch up with the leader that it follows.
    pub(super) fn why_locked_out(&self) -> Option<String> {
        let (leader, why) = self.locked_out.lock().clone()?;
        self.machine.log.vote().is_none_or(|ours| ours.term <= leader.term).then_some(why)
    }

    fn cannot_receive(&self, error: OpenError, leader: pb::Vote, size: u64) -> Refusal {
        if error.is_no_room() {
            *self.starved.lock() = Some(size);
            return self.disk_full();
        }
        if let OpenError::Key { key, problem, .. } = &error {
            // The fault may be the leader's, so this member serves on, and can follow the next.
            let why = format!("the leader's checkpoint is encrypted with key {key:?}, {problem}");
            tracing::error!(reason = %why, "this member cannot catch up");
            *self.locked_out.lock() = Some((leader, why.clone()));
            return denied(why);
        }
        failure(error)
    }

    pub(super) async fn receive(&self, chunk: pb::Chunk) -> Result<Reply, Refusal> {
        let pb::Chunk { vote, transfer, offset, data, last, size } = chunk;
        if let Some(ours) = self.machine.log.vote().filter(|ours| ours.term > vote.term) {
            return Ok(Reply::Installed(ours));
        }
        if let Some((_, why)) = self.locked_out.lock().clone().filter(|(leader, _)| *leader == vote)
        {
            return Err(denied(why));
        }
        let mut slot = self.incoming.lock().await;
        slot.take_if(|_| offset == 0);
        self.check_room_to_follow(size.saturating_sub(offset)).inspect_err(|_| *slot = None)?;
        if data.is_empty() && !last {
            return Ok(Reply::Done(pb::Empty {}));
        }
        let earlier = slot.take_if(|it| (it.transfer, it.received) == (transfer, offset));
        if offset > 0 && earlier.is_none() {
            return Err(failure("a piece of a checkpoint came out of order"));
        }
        let (machine, received) = (self.machine.clone(), offset + data.len() as u64);
        let keys = self.folder.disk.keys.clone();
        let stored = tokio::task::spawn_blocking(move || {
            let mut checkpoint = match earlier {
                Some(earlier) => earlier.checkpoint,
                None => machine.checkpoints.temporary()?,
            };
            checkpoint.append(&data)?;
            // Checked here, because an error while installing would stop the member.
            let mut head = None;
            if last {
                let reader = checkpoint.reader()?;
                head = Some(reader.head.clone());
                reader.verify_keys(&keys)?;
            }
            Ok((checkpoint, head))
        });
        match stored
            .await
            .map_err(failure)?
            .map_err(|error| self.cannot_receive(error, vote, size))?
        {
            (checkpoint, None) => {
                *slot = Some(Incoming { transfer, received, checkpoint });
                Ok(Reply::Done(pb::Empty {}))
            }
            (snapshot, Some(head)) => {
                drop(slot);
                tracing::info!(
                    bytes = received,
                    revision = head.revision,
                    "installing a checkpoint from the leader"
                );
                let checkpoint =
                    raft::Checkpoint { meta: head.to_raft().map_err(failure)?, snapshot };
                let response = self
                    .raft
                    .install_full_snapshot(vote.into(), checkpoint)
                    .await
                    .map_err(failure)?;
                Ok(Reply::Installed(response.vote.into()))
            }
        }
    }
}
