//! Answering other members.

use std::{io::Write, sync::Arc, time::Instant};

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse,
};

use super::{Member, failure, refusal};
use crate::{
    OpenError,
    disk::checkpoint::Checkpoint,
    format::{self as pb, Call, FORMAT, Reason, Refusal, Reply},
    raft::{self, Types, blocking},
};

/// A checkpoint on its way in. There is at most one: a new transfer replaces it.
pub struct Incoming {
    transfer: u64,
    received: u64,
    checkpoint: Checkpoint,
}

impl Member {
    pub(super) async fn take_call(self: Arc<Member>, request: pb::Request) -> Reply {
        self.dispatch(request).await.unwrap_or_else(Reply::Refused)
    }

    async fn dispatch(self: &Arc<Member>, request: pb::Request) -> Result<Reply, Refusal> {
        let pb::Request { format, cluster, to, call } = request;
        let call = call.filter(|_| format <= FORMAT).ok_or_else(|| {
            refusal(
                Reason::NewerFormat,
                format!("it speaks up to format {FORMAT}, and was called in format {format}"),
            )
        })?;
        if !matches!(call, Call::Hello(_)) {
            self.check_addressee(&cluster, to)?;
        }
        Ok(match call {
            Call::Hello(hello) => Reply::Greeting(self.answer_hello(to, hello)),
            Call::Append(append) => Reply::Appended(self.append(append).await?),
            Call::Vote(ballot) => {
                voted(self.raft.vote(vote_request(ballot)).await.map_err(failure)?)
            }
            Call::PreVote(ballot) => {
                voted(self.raft.pre_vote(vote_request(ballot)).await.map_err(failure)?)
            }
            Call::TransferLeader(it) => {
                let request =
                    TransferLeaderRequest::new(it.vote.into(), it.to, it.last.map(Into::into));
                self.raft
                    .handle_transfer_leader(request)
                    .await
                    .map_err(failure)?
                    .map_err(failure)?;
                Reply::Done(pb::Empty {})
            }
            Call::Checkpoint(chunk) => self.receive(chunk).await?,
            Call::Propose(command) => Reply::Applied(self.propose(compact(command)).await?),
            Call::ReadIndex(_) => Reply::ReadIndex(self.read_index().await?),
            Call::Status(_) => Reply::Status(self.own_status()),
            Call::Ask(question) => {
                Reply::Answer(self.handle(&question.topic, question.body).await.map_err(failure)?)
            }
        })
    }

    /// Raft itself would follow any leader with a higher term, of whatever cluster.
    fn check_addressee(&self, cluster: &str, to: u64) -> Result<(), Refusal> {
        match self.peers.cluster() {
            "" => Err(refusal(Reason::NoCluster, "it has not joined the cluster yet")),
            ours if ours != cluster => {
                Err(refusal(Reason::OtherCluster, format!("it belongs to cluster {ours}")))
            }
            _ if to != self.id => {
                Err(refusal(Reason::OtherMember, format!("that is member {:?}", self.config.name)))
            }
            _ => Ok(()),
        }
    }

    async fn append(&self, append: pb::Append) -> Result<pb::Appended, Refusal> {
        let entries = append.entries.into_iter().map(|mut entry| {
            if let Some(pb::Payload::Proposal(proposal)) = &mut entry.payload {
                proposal.command = compact(std::mem::take(&mut proposal.command));
            }
            entry.into_raft()
        });
        let request = AppendEntriesRequest {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: entries.collect::<Result<_, _>>().map_err(failure)?,
            leader_commit: append.committed.map(Into::into),
        };
        // Noted on arrival: the reply may wait for a long sync, by which time the leader has hung up.
        let is_current = self.machine.log.vote().is_none_or(|ours| ours.term <= append.vote.term);
        if append.has_quorum && is_current {
            self.peers.contact.note(Instant::now());
        }
        match self.raft.append_entries(request).await.map_err(failure)? {
            AppendEntriesResponse::Success => Ok(pb::Appended::default()),
            AppendEntriesResponse::HigherVote(it) => {
                Ok(pb::Appended { conflict: false, higher_vote: Some(it.into()) })
            }
            AppendEntriesResponse::Conflict
                if append.previous.map(|id| id.index) > append.confirmed =>
            {
                Ok(pb::Appended { conflict: true, higher_vote: None })
            }
            AppendEntriesResponse::Conflict => {
                let reason = format!(
                    "the data folder {:?} lacks log entries that this member had confirmed, so it is an older copy or \
                     its disk lost synced data: start the member with the folder that it last ran with, or keep it \
                     stopped; the other members hold the data",
                    self.folder.path
                );
                self.health.fail(&reason);
                Err(failure(reason))
            }
            AppendEntriesResponse::PartialSuccess(_) => {
                Err(failure("only some entries were appended"))
            }
        }
    }

    async fn receive(&self, chunk: pb::Chunk) -> Result<Reply, Refusal> {
        let pb::Chunk { vote, transfer, offset, data, last } = chunk;
        if let Some(ours) = self.machine.log.vote().filter(|ours| ours.term > vote.term) {
            return Ok(Reply::Installed(ours));
        }
        let mut slot = self.incoming.lock().await;
        let earlier =
            slot.take_if(|it| offset == 0 || (it.transfer, it.received) == (transfer, offset));
        if offset > 0 && earlier.is_none() {
            return Err(failure("a piece of a checkpoint came out of order"));
        }
        let (machine, received) = (self.machine.clone(), offset + data.len() as u64);
        let stored = blocking(move || {
            let mut checkpoint = match earlier.filter(|_| offset > 0) {
                Some(earlier) => earlier.checkpoint,
                None => machine.checkpoints.temporary()?,
            };
            checkpoint.file.write_all(&data).map_err(OpenError::io(&checkpoint.path))?;
            // Checked here, because an error while installing would stop the member.
            let head = last.then(|| checkpoint.verify()).transpose()?;
            Ok((checkpoint, head))
        });
        match stored.await.map_err(failure)? {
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

/// A small command stays in the log's memory for long, and must not hold on to the whole buffer that it came in.
fn compact(command: Bytes) -> Bytes {
    if command.len() < 64 << 10 { Bytes::copy_from_slice(&command) } else { command }
}

fn vote_request(ballot: pb::Ballot) -> VoteRequest<Types> {
    VoteRequest {
        vote: ballot.vote.into(),
        last_log_id: ballot.last.map(Into::into),
        leadership_transfer: ballot.transfer,
    }
}

fn voted(response: VoteResponse<Types>) -> Reply {
    let last = response.last_log_id.map(Into::into);
    Reply::Voted(pb::Voted { vote: response.vote.into(), last, granted: response.vote_granted })
}
