//! Answering other members.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use prost::Message;

use super::{Member, failure, liveness, refusal};
use crate::{
    config::check_address,
    format::{self as pb, Call, NEWEST_VERSION, Reason, Refusal, Reply, WIRE_FORMAT},
    raft::Types,
};

impl Member {
    pub(super) async fn take_call(self: Arc<Member>, request: pb::Request) -> pb::Response {
        // In the caller's own format, so that it can read why it is refused.
        let format = request.format.min(WIRE_FORMAT);
        let reply = Some(self.dispatch(request).await.unwrap_or_else(Reply::Refused));
        pb::Response {
            format,
            reply,
            disk_full: self.has_full_disk(),
            newest_version: NEWEST_VERSION,
            steady_ms: self.machine.clock.running_ms(),
        }
    }

    async fn dispatch(self: &Arc<Member>, request: pb::Request) -> Result<Reply, Refusal> {
        let pb::Request {
            format,
            cluster,
            to,
            from,
            from_addr,
            newest_version,
            steady_ms,
            process,
            keys,
            call,
        } = request;
        let call = call.filter(|_| format <= WIRE_FORMAT).ok_or_else(|| {
            refusal(
                Reason::NewerFormat,
                format!("it speaks up to format {WIRE_FORMAT}, and was called in format {format}"),
            )
        })?;
        self.check_version(newest_version)?;
        let ours = self.peers.cluster();
        if matches!(&call, Call::Append(it) if it.has_quorum) && !ours.is_empty() && ours != cluster
        {
            self.note_foreign_leader(to);
        }
        if matches!(call, Call::Hello(_) | Call::Join(_)) {
            keys.map_or(Ok(()), |keys| self.check_keys(&keys))?;
        } else {
            self.check_envelope(&cluster, from, to)?;
        }
        if !matches!(call, Call::Hello(_) | Call::Join(_) | Call::Identify(_)) {
            if let Some(process) = process {
                self.check_process(from, &from_addr, process).await?;
            }
            self.machine.clock.advance(steady_ms);
            let mut book = self.peers.book.lock();
            if book.heard(from) == Some(&from_addr) || check_address(&from_addr).is_ok() {
                book.hear(from, &from_addr);
            }
            book.note_version(from, newest_version);
        }
        Ok(match call {
            Call::Hello(hello) => Reply::Greeting(self.answer_hello(to, hello)),
            Call::Join(seat) => Reply::Greeting(self.answer_join(seat).await?),
            Call::Manage(pb::Manage { order }) => {
                let order =
                    order.ok_or_else(|| refusal(Reason::NewerFormat, "an unknown order"))?;
                Reply::Applied(self.carry_out(order).await?)
            }
            Call::Reach(_) if self.reaches_majority().await => Reply::Done(pb::Empty {}),
            Call::Reach(_) => return Err(failure("it does not reach a majority")),
            Call::Append(append) => Reply::Appended(self.append(append).await?),
            Call::Vote(ballot) => {
                voted(self.raft.vote(self.vote_request(ballot)).await.map_err(failure)?)
            }
            Call::PreVote(ballot) => {
                voted(self.raft.pre_vote(self.vote_request(ballot)).await.map_err(failure)?)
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
            Call::Identify(_) => Reply::Process(self.peers.process()),
            Call::Ask(question) => {
                Reply::Answer(self.handle(&question.topic, question.body).await.map_err(failure)?)
            }
        })
    }

    /// Members send each other checkpoints as they store them.
    fn check_keys(&self, theirs: &pb::KeyList) -> Result<(), Refusal> {
        let Some(why) = self.folder.disk.keys.conflict(&self.config.name, theirs) else {
            return Ok(());
        };
        let reason =
            if self.peers.charter.get().is_some() { Reason::Denied } else { Reason::OtherKeys };
        Err(refusal(reason, format!("{why}: give all members the same key file")))
    }

    /// Raft itself would follow any leader with a higher term, of whatever cluster.
    fn check_envelope(&self, cluster: &str, from: u64, to: u64) -> Result<(), Refusal> {
        match self.peers.cluster() {
            "" => Err(refusal(Reason::NoCluster, "it has not joined the cluster yet")),
            ours if ours != cluster => {
                Err(refusal(Reason::OtherCluster, format!("it belongs to cluster {ours}")))
            }
            _ if self.machine.state().is_removed(from) => {
                Err(refusal(Reason::Removed, "it says that this member was removed"))
            }
            _ if to != self.id => {
                Err(refusal(Reason::OtherMember, format!("that is member {:?}", self.config.name)))
            }
            _ => Ok(()),
        }
    }

    /// A candidate that the leader has chosen need not wait for that leader's lease to end.
    fn vote_request(&self, ballot: pb::Ballot) -> VoteRequest<Types> {
        let leader = self.machine.log.vote().filter(|_| ballot.transfer);
        VoteRequest {
            vote: ballot.vote.into(),
            last_log_id: ballot.last.map(Into::into),
            leadership_transfer_from: leader.map(Into::into),
        }
    }

    async fn append(&self, append: pb::Append) -> Result<pb::Appended, Refusal> {
        if !append.entries.is_empty() {
            self.check_log_to_follow()?;
            self.check_room_to_follow(append.encoded_len() as u64)?;
        }
        if let Some(entry) = append.entries.iter().find(|entry| entry.format > NEWEST_VERSION) {
            let detail = format!(
                "it can apply up to cluster version {NEWEST_VERSION}, and was sent version {}",
                entry.format
            );
            return Err(refusal(Reason::NewerFormat, detail));
        }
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
        if append.has_quorum && is_current && !self.is_starved() && self.why_locked_out().is_none()
        {
            self.peers.contact.note(Instant::now());
        }
        match self.raft.append_entries(request).await.map_err(failure)? {
            Ok(_) => Ok(pb::Appended::default()),
            Err(AppendError::HigherVote(it)) => {
                Ok(pb::Appended { conflict: false, higher_vote: Some(it.into()) })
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
                    self.folder.path,
                    liveness::replace(&self.config.name)
                );
                self.health.fail(&reason);
                Err(failure(reason))
            }
        }
    }
}

/// A small command stays in the log's memory for long, and must not hold on to the whole buffer that it came in.
fn compact(command: Bytes) -> Bytes {
    if command.len() < 64 << 10 { Bytes::copy_from_slice(&command) } else { command }
}

fn voted(response: VoteResponse<Types>) -> Reply {
    let last = response.last_log_id.map(Into::into);
    Reply::Voted(pb::Voted { vote: response.vote.into(), last, granted: response.vote_granted })
}
