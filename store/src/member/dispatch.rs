//! Routes each call from another member to the part that answers it.

use std::sync::Arc;

use super::{
    admission::Admitter,
    caller_check::CallerCheck,
    disk_space::DiskGuard,
    install::CheckpointReceiver,
    liveness::Liveness,
    propose::Proposer,
    raft_calls::{RaftCalls, detach_if_small},
    reconfigure::Reconfigurer,
    status::StatusReporter,
    topics::Topics,
};
use crate::{
    Clock,
    format::{self as pb, Call, NEWEST_VERSION, Reason, Refusal, Reply, WIRE_FORMAT},
    peer::Peers,
};

pub struct Dispatcher {
    pub clock: Arc<Clock>,
    pub peers: Arc<Peers>,
    pub disk: Arc<DiskGuard>,
    pub receiver: Arc<CheckpointReceiver>,
    pub proposer: Arc<Proposer>,
    pub status: Arc<StatusReporter>,
    pub reconfigurer: Arc<Reconfigurer>,
    pub admitter: Arc<Admitter>,
    pub liveness: Arc<Liveness>,
    pub topics: Arc<Topics>,
    pub caller_check: CallerCheck,
    pub raft: RaftCalls,
}

impl Dispatcher {
    pub async fn answer(self: Arc<Self>, request: pb::Request) -> pb::Response {
        // The response has the caller's own format, so that an older caller can read why it is refused.
        let format = request.format.min(WIRE_FORMAT);
        let reply = Some(self.dispatch(request).await.unwrap_or_else(Reply::Refused));
        pb::Response {
            format,
            reply,
            disk_full: self.disk.is_full(),
            newest_version: NEWEST_VERSION,
            steady_ms: self.clock.running_ms(),
        }
    }

    async fn dispatch(&self, request: pb::Request) -> Result<Reply, Refusal> {
        let to = request.to;
        Ok(match self.caller_check.accept(request).await? {
            Call::Hello(hello) => Reply::Hello(self.admitter.answer_hello(to, hello)),
            Call::Join(joiner) => Reply::Hello(self.admitter.answer_join(joiner).await?),
            Call::Change(pb::ChangeRequest { change }) => {
                let unknown = || Refusal::new(Reason::NewerFormat, "an unknown change of members");
                Reply::Applied(self.reconfigurer.apply(change.ok_or_else(unknown)?).await?)
            }
            Call::ReachesMajority(_) => match self.liveness.reaches_majority().await {
                true => Reply::Done(pb::Empty {}),
                false => return Err(Refusal::failed("it does not reach a majority")),
            },
            Call::Append(append) => Reply::Appended(self.raft.append(append).await?),
            Call::Vote(request) => self.raft.vote(request).await?,
            Call::PreVote(request) => self.raft.pre_vote(request).await?,
            Call::TransferLeader(transfer) => self.raft.transfer_leader(transfer).await?,
            Call::ReadIndex(_) => Reply::ReadIndex(self.raft.read_index().await?),
            Call::Checkpoint(chunk) => self.receiver.receive(chunk).await?,
            Call::Propose(command) => {
                Reply::Applied(self.proposer.propose(detach_if_small(command)).await?)
            }
            Call::Status(_) => Reply::Status(self.status.own()),
            Call::Identify(_) => Reply::Process(self.peers.process()),
            Call::Ask(pb::TopicRequest { topic, body }) => {
                Reply::Answer(self.topics.handle(&topic, body).await.map_err(Refusal::failed)?)
            }
        })
    }
}
