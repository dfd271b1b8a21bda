//! The checks that a call from another member passes before it is answered.

use std::time::Duration;

use super::{liveness::Liveness, node::Node};
use crate::{
    config::check_address,
    format::{self as pb, Call, Reason, Refusal, Reply, WIRE_FORMAT},
    peer::Lane,
};

const IDENTIFY_DEADLINE: Duration = Duration::from_millis(750);

/// Returns the request's call if it may be answered, and records what the caller says of itself.
pub async fn accept(
    node: &Node,
    liveness: &Liveness,
    mut request: pb::Request,
) -> Result<Call, Refusal> {
    let pb::Request { format, to, from, newest_version, .. } = request;
    let Some(call) = request.call.take().filter(|_| format <= WIRE_FORMAT) else {
        let why =
            format!("it speaks up to format {WIRE_FORMAT}, and was called in format {format}");
        return Err(Refusal::new(Reason::NewerFormat, why));
    };
    check_version(node, newest_version)?;
    let ours = node.peers.cluster_id();
    let is_from_leader = matches!(&call, Call::Append(append) if append.has_quorum);
    if is_from_leader && !ours.is_empty() && ours != request.cluster {
        liveness.note_foreign_leader(to);
    }
    if matches!(call, Call::Hello(_) | Call::Join(_)) {
        request.keys.map_or(Ok(()), |keys| check_keys(node, &keys))?;
        return Ok(call);
    }
    check_envelope(node, &request.cluster, from, to)?;
    if matches!(call, Call::Identify(_)) {
        return Ok(call);
    }
    let addr = &request.from_addr;
    if let Some(process) = request.process {
        check_process(node, from, addr, process).await?;
    }
    node.machine.clock.advance(request.steady_ms);
    let mut book = node.peers.book.lock();
    if book.reported_address(from) == Some(addr) || check_address(addr).is_ok() {
        book.note_address(from, addr);
    }
    book.note_version(from, newest_version);
    Ok(call)
}

/// Refuses a caller that could not apply the log.
fn check_version(node: &Node, callers_newest: u32) -> Result<(), Refusal> {
    let (needed, newest) = (node.machine.state().version(), callers_newest.max(1));
    if newest >= needed {
        return Ok(());
    }
    let detail = format!(
        "the cluster has version {needed}, and this release can apply up to {newest}: run a newer one"
    );
    Err(Refusal::new(Reason::NewerFormat, detail))
}

/// Members send each other checkpoints as they are stored, so each must have the other's key.
fn check_keys(node: &Node, theirs: &pb::KeyList) -> Result<(), Refusal> {
    let Some(why) = node.folder.disk.keys.conflict(&node.config.name, theirs) else {
        return Ok(());
    };
    let reason =
        if node.peers.cluster.get().is_some() { Reason::Denied } else { Reason::OtherKeys };
    Err(Refusal::new(reason, format!("{why}: give all members the same key file")))
}

/// Without this check Raft would follow any leader with a higher term, of whatever cluster.
fn check_envelope(node: &Node, cluster: &str, from: u64, to: u64) -> Result<(), Refusal> {
    let (reason, detail) = match node.peers.cluster_id() {
        "" => (Reason::NoCluster, "it has not joined the cluster yet".into()),
        ours if ours != cluster => (Reason::OtherCluster, format!("it belongs to cluster {ours}")),
        _ if node.machine.state().is_removed(from) => {
            (Reason::Removed, "it says that this member was removed".into())
        }
        _ if to != node.id => {
            (Reason::OtherMember, format!("that is member {:?}", node.config.name))
        }
        _ => return Ok(()),
    };
    Err(Refusal::new(reason, detail))
}

/// Keeps a process that runs from a copy of a member's data folder from taking that member's place. A new process
/// is accepted unless an older one still answers at the member's address.
async fn check_process(
    node: &Node,
    id: u64,
    addr: &str,
    caller: pb::Process,
) -> Result<(), Refusal> {
    let state = node.machine.state();
    let Some(member) = state.membership.member(id) else { return Ok(()) };
    if !node.peers.book.lock().may_be_new_process(member, caller.id, addr) {
        node.peers.book.lock().note_process(id, caller.id);
        return Ok(());
    }
    let (peers, member) = (node.peers.clone(), member.clone());
    // The check has a task of its own, so that its result counts even if the caller does not wait for it.
    let check = tokio::spawn(async move {
        let identify = Call::Identify(());
        match peers.call(&member, Lane::Control, identify, IDENTIFY_DEADLINE).await {
            Ok(Reply::Process(running))
                if running.id != caller.id && running.uptime_ms > caller.uptime_ms =>
            {
                let detail =
                    format!("member {:?} is running already, at {}", member.name, member.addr);
                Err(Refusal::new(Reason::Duplicate, detail))
            }
            _ => {
                peers.book.lock().note_process(id, caller.id);
                Ok(())
            }
        }
    });
    check.await.map_err(Refusal::failed)?
}
