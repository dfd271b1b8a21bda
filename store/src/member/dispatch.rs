//! Routes each call from another member to the part that answers it.

use std::sync::Arc;

use super::{
    assembly::Member,
    caller_check,
    liveness::reaches_majority,
    raft_calls::{self, detach_if_small},
    read::read_index,
    status,
};
use crate::format::{self as pb, Call, NEWEST_VERSION, Reason, Refusal, Reply, WIRE_FORMAT};

pub async fn answer(member: Arc<Member>, request: pb::Request) -> pb::Response {
    // The response has the caller's own format, so that an older caller can read why it is refused.
    let format = request.format.min(WIRE_FORMAT);
    let reply = Some(dispatch(&member, request).await.unwrap_or_else(Reply::Refused));
    pb::Response {
        format,
        reply,
        disk_full: member.node.disk.is_full(),
        newest_version: NEWEST_VERSION,
        steady_ms: member.node.machine.clock.running_ms(),
    }
}

async fn dispatch(member: &Member, request: pb::Request) -> Result<Reply, Refusal> {
    let (node, to) = (&*member.node, request.to);
    Ok(match caller_check::accept(node, &member.liveness, request).await? {
        Call::Hello(hello) => Reply::Hello(member.admitter.answer_hello(to, hello)),
        Call::Join(joiner) => Reply::Hello(member.admitter.answer_join(joiner).await?),
        Call::Change(pb::ChangeRequest { change }) => {
            let unknown = || Refusal::new(Reason::NewerFormat, "an unknown change of members");
            Reply::Applied(member.reconfigurer.apply(change.ok_or_else(unknown)?).await?)
        }
        Call::ReachesMajority(_) => match reaches_majority(node).await {
            true => Reply::Done(()),
            false => return Err(Refusal::failed("it does not reach a majority")),
        },
        Call::Append(append) => {
            Reply::Appended(raft_calls::append(node, &member.receiver, append).await?)
        }
        Call::Vote(request) => raft_calls::vote(node, request).await?,
        Call::PreVote(request) => raft_calls::pre_vote(node, request).await?,
        Call::TransferLeader(transfer) => raft_calls::transfer_leader(node, transfer).await?,
        Call::ReadIndex(_) => Reply::ReadIndex(read_index(&node.raft).await?),
        Call::Checkpoint(chunk) => member.receiver.receive(chunk).await?,
        Call::Propose(command) => {
            Reply::Applied(member.proposer.propose(detach_if_small(command)).await?)
        }
        Call::Status(_) => Reply::Status(status::own(node)),
        Call::Identify(_) => Reply::Process(node.peers.process()),
        Call::Ask(pb::TopicRequest { topic, body }) => {
            Reply::Answer(member.topics.handle(&topic, body).await.map_err(Refusal::failed)?)
        }
    })
}
