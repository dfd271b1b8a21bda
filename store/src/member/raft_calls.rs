//! Raft's own calls, on the receiving side. `raft::network` sends them.

use std::{path::PathBuf, sync::Arc, time::Instant};

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use prost::Message;

use super::{disk_space::DiskGuard, install::CheckpointReceiver, read::read_index};
use crate::{
    Config, advice,
    disk::log::Log,
    format::{self as pb, NEWEST_VERSION, Reason, Refusal, Reply},
    health::Health,
    peer::Peers,
    raft::Raft,
    raft_types::Types,
};

pub struct RaftCalls {
    pub config: Arc<Config>,
    pub path: PathBuf,
    pub health: Arc<Health>,
    pub log: Arc<Log>,
    pub peers: Arc<Peers>,
    pub raft: Raft,
    pub disk: Arc<DiskGuard>,
    pub receiver: Arc<CheckpointReceiver>,
}

impl RaftCalls {
    pub async fn vote(&self, request: pb::VoteRequest) -> Result<Reply, Refusal> {
        self.raft.vote(self.vote_request(request)).await.map(voted).map_err(Refusal::failed)
    }

    pub async fn pre_vote(&self, request: pb::VoteRequest) -> Result<Reply, Refusal> {
        self.raft.pre_vote(self.vote_request(request)).await.map(voted).map_err(Refusal::failed)
    }

    pub async fn transfer_leader(&self, transfer: pb::TransferLeader) -> Result<Reply, Refusal> {
        let pb::TransferLeader { vote, to, last } = transfer;
        let request = TransferLeaderRequest::new(vote.into(), to, last.map(Into::into));
        let response = self.raft.handle_transfer_leader(request).await.map_err(Refusal::failed)?;
        response.map_err(Refusal::failed)?;
        Ok(Reply::Done(pb::Empty {}))
    }

    pub async fn read_index(&self) -> Result<u64, Refusal> {
        read_index(&self.raft).await
    }

    /// A candidate that the leader has chosen need not wait for that leader's lease to end.
    fn vote_request(&self, request: pb::VoteRequest) -> VoteRequest<Types> {
        let leader = self.log.vote().filter(|_| request.transfer);
        VoteRequest {
            vote: request.vote.into(),
            last_log_id: request.last.map(Into::into),
            leadership_transfer_from: leader.map(Into::into),
        }
    }

    pub async fn append(&self, append: pb::Append) -> Result<pb::Appended, Refusal> {
        if !append.entries.is_empty() {
            self.disk.check_follower_log()?;
            self.disk.check_replicated(append.encoded_len() as u64)?;
        }
        if let Some(entry) = append.entries.iter().find(|entry| entry.format > NEWEST_VERSION) {
            let detail = format!(
                "it can apply up to cluster version {NEWEST_VERSION}, and was sent version {}",
                entry.format
            );
            return Err(Refusal::new(Reason::NewerFormat, detail));
        }
        let entries = append.entries.into_iter().map(|mut entry| {
            if let Some(pb::Payload::Proposal(proposal)) = &mut entry.payload {
                proposal.command = detach_if_small(std::mem::take(&mut proposal.command));
            }
            entry.into_raft()
        });
        let request = AppendEntriesRequest {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: entries.collect::<Result<_, _>>().map_err(Refusal::failed)?,
            leader_commit: append.committed.map(Into::into),
        };
        // Contact is noted on arrival: the reply may wait for a long sync, by which time the leader has disconnected.
        let is_current = self.log.vote().is_none_or(|ours| ours.term <= append.vote.term);
        if append.has_quorum
            && is_current
            && !self.disk.is_stalled()
            && self.receiver.key_problem().is_none()
        {
            self.peers.contact.note(Instant::now());
        }
        match self.raft.append_entries(request).await.map_err(Refusal::failed)? {
            Ok(_) => Ok(pb::Appended::default()),
            Err(AppendError::HigherVote(vote)) => {
                Ok(pb::Appended { conflict: false, higher_vote: Some(vote.into()) })
            }
            Err(AppendError::Conflict { .. })
                if append.previous.map(|id| id.index) > append.confirmed =>
            {
                Ok(pb::Appended { conflict: true, higher_vote: None })
            }
            Err(AppendError::Conflict { .. }) => {
                let reason = format!(
                    "the data folder {:?} lacks log entries that this member had confirmed, so it is an older copy or \
                     its disk lost synced data: start the member with the folder that it last ran with, or {}",
                    self.path,
                    advice::replace(&self.config.name)
                );
                self.health.fail(&reason);
                Err(Refusal::failed(reason))
            }
        }
    }
}

/// A small command stays in the log's memory for long, and must not hold on to the whole buffer that it came in.
pub fn detach_if_small(command: Bytes) -> Bytes {
    if command.len() < 64 << 10 { Bytes::copy_from_slice(&command) } else { command }
}

fn voted(response: VoteResponse<Types>) -> Reply {
    let last = response.last_log_id.map(Into::into);
    Reply::Voted(pb::VoteResponse {
        vote: response.vote.into(),
        last,
        granted: response.vote_granted,
    })
}
