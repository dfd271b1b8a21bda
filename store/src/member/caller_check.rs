//! The checks that a call from another member passes before it is answered.

use std::{sync::Arc, time::Duration};

use super::liveness::Liveness;
use crate::{
    Config, Keys,
    config::check_address,
    format::{self as pb, Call, Reason, Refusal, Reply, WIRE_FORMAT},
    peer::{Lane, Peers},
    raft::machine::StateMachine,
};

const IDENTIFY_DEADLINE: Duration = Duration::from_millis(750);

pub struct CallerCheck {
    pub own_id: u64,
    pub config: Arc<Config>,
    pub keys: Keys,
    pub machine: Arc<StateMachine>,
    pub peers: Arc<Peers>,
    pub liveness: Arc<Liveness>,
}

impl CallerCheck {
    /// Returns the request's call if it may be answered, and records what the caller says of itself.
    pub async fn accept(&self, mut request: pb::Request) -> Result<Call, Refusal> {
        let pb::Request { format, to, from, newest_version, .. } = request;
        let call = request.call.take().filter(|_| format <= WIRE_FORMAT).ok_or_else(|| {
            Refusal::new(
                Reason::NewerFormat,
                format!("it speaks up to format {WIRE_FORMAT}, and was called in format {format}"),
            )
        })?;
        self.check_version(newest_version)?;
        let ours = self.peers.cluster_id();
        let is_from_leader = matches!(&call, Call::Append(append) if append.has_quorum);
        if is_from_leader && !ours.is_empty() && ours != request.cluster {
            self.liveness.note_foreign_leader(to);
        }
        if matches!(call, Call::Hello(_) | Call::Join(_)) {
            request.keys.map_or(Ok(()), |keys| self.check_keys(&keys))?;
            return Ok(call);
        }
        self.check_envelope(&request.cluster, from, to)?;
        if matches!(call, Call::Identify(_)) {
            return Ok(call);
        }
        let addr = &request.from_addr;
        if let Some(process) = request.process {
            self.check_process(from, addr, process).await?;
        }
        self.machine.clock.advance(request.steady_ms);
        let mut book = self.peers.book.lock();
        if book.reported_address(from) == Some(addr) || check_address(addr).is_ok() {
            book.note_address(from, addr);
        }
        book.note_version(from, newest_version);
        Ok(call)
    }

    /// Refuses a caller that could not apply the log.
    fn check_version(&self, callers_newest: u32) -> Result<(), Refusal> {
        let (needed, newest) = (self.machine.state().version(), callers_newest.max(1));
        if newest >= needed {
            return Ok(());
        }
        let detail = format!(
            "the cluster has version {needed}, and this release can apply up to {newest}: run a newer one"
        );
        Err(Refusal::new(Reason::NewerFormat, detail))
    }

    /// Members send each other checkpoints as they are stored, so each must have the other's key.
    fn check_keys(&self, theirs: &pb::KeyList) -> Result<(), Refusal> {
        let Some(why) = self.keys.conflict(&self.config.name, theirs) else { return Ok(()) };
        let reason =
            if self.peers.cluster.get().is_some() { Reason::Denied } else { Reason::OtherKeys };
        Err(Refusal::new(reason, format!("{why}: give all members the same key file")))
    }

    /// Without this check Raft would follow any leader with a higher term, of whatever cluster.
    fn check_envelope(&self, cluster: &str, from: u64, to: u64) -> Result<(), Refusal> {
        let (reason, detail) = match self.peers.cluster_id() {
            "" => (Reason::NoCluster, "it has not joined the cluster yet".into()),
            ours if ours != cluster => {
                (Reason::OtherCluster, format!("it belongs to cluster {ours}"))
            }
            _ if self.machine.state().is_removed(from) => {
                (Reason::Removed, "it says that this member was removed".into())
            }
            _ if to != self.own_id => {
                (Reason::OtherMember, format!("that is member {:?}", self.config.name))
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(reason, detail))
    }

    /// Keeps a process that runs from a copy of a member's data folder from taking that member's place. A new process
    /// is accepted unless an older one still answers at the member's address.
    async fn check_process(&self, id: u64, addr: &str, caller: pb::Process) -> Result<(), Refusal> {
        let state = self.machine.state();
        let Some(member) = state.membership.member(id) else { return Ok(()) };
        if !self.peers.book.lock().may_be_new_process(member, caller.id, addr) {
            self.peers.book.lock().note_process(id, caller.id);
            return Ok(());
        }
        let (peers, member) = (self.peers.clone(), member.clone());
        // The check has a task of its own, so that its result counts even if the caller does not wait for it.
        let check = tokio::spawn(async move {
            let identify = Call::Identify(pb::Empty {});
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
}
