//! A change of members or of the leader, on its way from any member to the leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    leader::RETRY_PAUSE, node::Node, read::Reader, reconfigure::Reconfigurer, write::Writer,
};
use crate::{
    ChangeError, WriteError,
    config::{check_address, check_name, check_region},
    disk::folder::{member_id_of, random_id},
    format::{self as pb, Action, Call, MemberChange, Reason, Reply},
    peer::{CallError, Lane},
};

/// How long a change that is done may take to show at the member that was asked.
const VISIBLE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds a learner that has not started yet, and joins later under that name. Optional: joining also adds a member.
    Add {
        name: String,
        peer_addr: String,
        learner: bool,
    },
    Promote {
        name: String,
    },
    Remove {
        name: String,
    },
    /// Transfers leadership. Without a name, to any other healthy voter.
    Lead {
        name: Option<String>,
    },
    PreferRegion(Option<String>),
}

impl Change {
    fn check(&self) -> Result<(), String> {
        match self {
            Change::Add { name, peer_addr, .. } => check_name(name).and(check_address(peer_addr)),
            Change::PreferRegion(Some(region)) if region.is_empty() => {
                Err("the preferred region must have a name".into())
            }
            Change::PreferRegion(Some(region)) => check_region(region),
            _ => Ok(()),
        }
    }
}

pub struct ChangeForwarder {
    pub node: Arc<Node>,
    pub reader: Arc<Reader>,
    pub writer: Arc<Writer>,
    pub reconfigurer: Arc<Reconfigurer>,
}

impl ChangeForwarder {
    pub async fn change(&self, change: Change) -> Result<bool, ChangeError> {
        change.check().map_err(ChangeError::Invalid)?;
        // Names become ids once, so that a repeated attempt cannot hit a later member of the same name.
        let current = self.reader.read(self.node.config.leader_wait).await;
        current.map_err(|error| ChangeError::NotApplied(error.to_string()))?;
        let id = |name: String| {
            let member = self.node.directory.by_name(&name);
            member.map(|member| member.id).ok_or(ChangeError::NoSuchMember(name))
        };
        let change = match change {
            Change::Add { name, peer_addr: addr, learner } => {
                let (id, instance) = (member_id_of(&random_id()), String::new());
                MemberChange::Add(pb::MemberInfo { id, name, addr, learner, instance })
            }
            Change::Promote { name } => MemberChange::Promote(id(name)?),
            Change::Remove { name } => MemberChange::Remove(id(name)?),
            Change::Lead { name: Some(name) } => MemberChange::TransferLeader(id(name)?),
            Change::Lead { name: None } => {
                let none = || ChangeError::NotApplied("no leader is elected".into());
                MemberChange::StepDown(self.node.leader.id().ok_or_else(none)?)
            }
            Change::PreferRegion(region) => {
                return match self.writer.submit(Action::Prefer(region.unwrap_or_default())).await {
                    Ok(committed) => Ok(committed.changed),
                    Err(WriteError::Unknown(detail)) => Err(ChangeError::Unknown(detail)),
                    Err(WriteError::NotApplied(detail)) => Err(ChangeError::NotApplied(detail)),
                    Err(error) => Err(ChangeError::NotApplied(error.to_string())),
                };
            }
        };
        self.forward(change).await
    }

    /// Sends a change to the leader, and retries through an election. Every change is harmless when repeated.
    pub async fn forward(&self, change: MemberChange) -> Result<bool, ChangeError> {
        let Node { id, config, leader: watch, .. } = &*self.node;
        let (started, mut leaders) = (Instant::now(), watch.subscribe());
        let (removes_self, mut is_in_doubt) = (change == MemberChange::Remove(*id), false);
        loop {
            let leader = leaders.borrow_and_update().map(|leader| leader.id);
            let error = match self.send(leader, change.clone()).await {
                Ok(pb::Applied { index, outcome }) => {
                    if !removes_self {
                        let visible = self.wait_until_visible(&change, index);
                        let _ = tokio::time::timeout(VISIBLE_WITHIN, visible).await;
                    }
                    return Ok(outcome.changed || is_in_doubt);
                }
                Err(CallError::Refused(Reason::Removed, _)) if removes_self => return Ok(true),
                Err(CallError::Refused(Reason::Denied, why)) => {
                    return Err(ChangeError::Refused(why));
                }
                Err(error) => error,
            };
            is_in_doubt |= error.may_have_had_effect();
            let limit = if watch.in_touch() { config.write_deadline } else { config.leader_wait };
            if started.elapsed() >= limit {
                let outcome =
                    if is_in_doubt { ChangeError::Unknown } else { ChangeError::NotApplied };
                return Err(outcome(error.to_string()));
            }
            let _ = tokio::time::timeout(2 * RETRY_PAUSE, leaders.changed()).await;
        }
    }

    async fn send(
        &self,
        leader: Option<u64>,
        change: MemberChange,
    ) -> Result<pb::Applied, CallError> {
        if leader == Some(self.node.id) {
            return self.reconfigurer.apply(change).await.map_err(CallError::from);
        }
        let leader = leader.and_then(|id| self.node.directory.by_id(id));
        let leader = leader.ok_or_else(|| CallError::NotSent("no leader is elected".into()))?;
        let call = Call::Change(pb::ChangeRequest { change: Some(change) });
        let within = self.node.config.write_deadline;
        match self.node.peers.call(&leader, Lane::Control, call, within).await? {
            Reply::Applied(applied) => Ok(applied),
            _ => Err(CallError::unexpected()),
        }
    }

    async fn wait_until_visible(&self, change: &MemberChange, index: u64) {
        self.node.machine.wait_applied(index).await;
        let is_new = |leader: u64| match *change {
            MemberChange::TransferLeader(transferee) => leader == transferee,
            MemberChange::StepDown(old) => leader != old,
            _ => true,
        };
        let mut leaders = self.node.leader.subscribe();
        let _ = leaders.wait_for(|leader| leader.is_some_and(|leader| is_new(leader.id))).await;
    }
}
