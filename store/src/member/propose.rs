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

use super::{Member, failure, now_ms, refusal};
use crate::{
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

impl Member {
    pub(super) async fn propose(&self, command: Bytes) -> Result<pb::Applied, pb::Refusal> {
        self.check_room_of_quorum(command.len())?;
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
            let (time_ms, quota_bytes) = (now_ms(), self.config.quota_bytes);
            // A release of version 1 drops the field, and its log must equal ours.
            let version = Some(self.common_version()).filter(|it| *it > 1).unwrap_or_default();
            let proposals = commands.into_iter().map(|command| pb::Proposal {
                time_ms,
                quota_bytes,
                command,
                version,
                key_id: String::new(),
            });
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
