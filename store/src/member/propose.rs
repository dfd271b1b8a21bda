//! The leader's part of a write: proposals enter the log in groups.
//!
//! A sync and a round trip cost the same for one entry as for many. So while one group is being committed, the next
//! collects. A write that finds nothing under way does not wait.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use openraft::{
    errors::ClientWriteError,
    raft::{WriteOption, WriteResult},
};
use tokio::sync::{mpsc, oneshot};

use super::{Member, failure, refusal};
use crate::{
    Config,
    format::{self as pb, Reason},
    raft::Types,
};

const MAX_GROUP: usize = 1024;
/// The longest that a group holds the next back. A far or lost quorum must not add its delay a second time.
const MAX_HOLD: Duration = Duration::from_millis(10);

type Waiting = (Bytes, oneshot::Sender<WriteResult<Types>>);
pub(super) type Queue = mpsc::Sender<Waiting>;

pub(super) fn queue() -> (Queue, mpsc::Receiver<Waiting>) {
    mpsc::channel(MAX_GROUP)
}

/// How much of the log the large proposals under way may take.
pub(super) fn share_kib(config: &Config) -> u32 {
    u32::try_from(config.log_limit() / 4 / 1024).unwrap_or(u32::MAX >> 3)
}

impl Member {
    /// A proposal without its command. A release of version 1 drops the later fields, and its log must equal ours.
    pub(super) fn stamp(&self) -> pb::Proposal {
        let (clock, quota_bytes) = (&self.machine.clock, self.config.quota_bytes);
        let stamp = pb::Proposal { time_ms: clock.now_ms(), quota_bytes, ..Default::default() };
        match self.common_version() {
            1 => stamp,
            version => pb::Proposal {
                version,
                memory_quota_bytes: self.config.memory_quota(),
                steady_ms: clock.steady_ms(),
                ..stamp
            },
        }
    }

    pub(super) async fn propose(&self, command: Bytes) -> Result<pb::Applied, pb::Refusal> {
        self.check_room_of_quorum(command.len())?;
        let _share = self.wait_for_log(command.len() as u64).await?;
        let (reply, result) = oneshot::channel();
        self.proposals.send((command, reply)).await.map_err(|_| failure("Raft has stopped"))?;
        match result.await.map_err(|_| failure("Raft has stopped"))? {
            Ok(response) => {
                Ok(pb::Applied { index: response.log_id.index, outcome: response.response })
            }
            // Given only before the entry is appended. One that is dropped later has an error of its own.
            Err(ClientWriteError::ForwardToLeader(_)) => {
                Err(refusal(Reason::NotLeader, "the last leader no longer leads a majority"))
            }
            Err(error) => Err(failure(error)),
        }
    }

    pub(super) async fn serve_proposals(
        self: Arc<Self>,
        mut waiting: mpsc::Receiver<Waiting>,
    ) -> Result<(), String> {
        let mut group = Vec::new();
        while waiting.recv_many(&mut group, MAX_GROUP).await > 0 {
            let wanted = group.drain(..).filter(|(_, reply)| !reply.is_closed());
            let (commands, replies): (Vec<_>, Vec<_>) = wanted.unzip();
            let stamp = self.stamp();
            let proposals =
                commands.into_iter().map(move |command| pb::Proposal { command, ..stamp.clone() });
            // If Raft has stopped, dropping the replies tells the writers.
            let Ok(mut results) =
                self.raft.client_write_many(proposals, WriteOption::default()).await
            else {
                continue;
            };
            let answering = tokio::spawn(async move {
                for reply in replies {
                    let Some(Ok(result)) = results.next().await else { return };
                    let _ = reply.send(result);
                }
            });
            let _ = tokio::time::timeout(MAX_HOLD, answering).await;
        }
        Ok(())
    }
}
