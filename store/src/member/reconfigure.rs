//! The leader's part in changing the members.
//!
//! Raft's membership is the only record of who belongs, and says what is still to do: a learner that is meant to vote,
//! or a change of voters that is half done. So whoever leads next finishes what a crash interrupted.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use openraft::{ChangeMembers, Precondition, errors::ClientWriteError};

use super::{
    directory::majority, node::Node, peer_health, read::read_index, transfer::LeaderTransfer,
};
use crate::{
    advice,
    config::{MAX_MEMBERS, MAX_VOTERS, check_address, check_name},
    format::{self as pb, MemberChange, MemberInfo, Reason, Refusal},
    state::State,
};

const TICK: Duration = Duration::from_millis(200);

type Changes = ChangeMembers<u64, MemberInfo>;

pub struct Reconfigurer {
    node: Arc<Node>,
    transfer: Arc<LeaderTransfer>,
    /// Held while a change is checked and made.
    changing: tokio::sync::Mutex<()>,
}

impl Reconfigurer {
    pub fn new(node: Arc<Node>, transfer: Arc<LeaderTransfer>) -> Arc<Reconfigurer> {
        Arc::new(Reconfigurer { node, transfer, changing: Default::default() })
    }

    pub async fn apply(&self, change: MemberChange) -> Result<pb::Applied, Refusal> {
        let _one_at_a_time = self.changing.lock().await;
        let (state, own_id) = (self.settled_state().await?, self.node.id);
        let changed = match change {
            MemberChange::Add(member) => self.add(&state, member).await?,
            MemberChange::Promote(id) => self.promote(&state, id).await?,
            MemberChange::Remove(id) => self.remove(&state, id).await?,
            MemberChange::TransferLeader(id) if id == own_id => false,
            MemberChange::TransferLeader(id) => {
                self.transfer.on_request(&state, Some(id)).await.map(|()| true)?
            }
            MemberChange::StepDown(id) if id == own_id => {
                self.transfer.on_request(&state, None).await.map(|()| true)?
            }
            MemberChange::StepDown(_) => true,
        };
        let index = self.node.machine.applied.borrow().unwrap_or(0);
        Ok(pb::Applied { index, outcome: pb::Outcome { changed, ..pb::Verdict::Done.into() } })
    }

    /// The state with all that is committed, and with one set of voters. Release 0.1.0 may have left a joint
    /// configuration.
    async fn settled_state(&self) -> Result<Arc<State>, Refusal> {
        let current = async {
            self.node.machine.wait_applied(read_index(&self.node.raft).await?).await;
            Ok(self.node.machine.state())
        };
        let late = |_| Err(Refusal::new(Reason::NotLeader, "the leader cannot reach a majority"));
        let within = self.node.config.leader_wait;
        let state = tokio::time::timeout(within, current).await.unwrap_or_else(late)?;
        if state.membership.voters.len() == 1 {
            return Ok(state);
        }
        self.commit(&state, Changes::AddVoterIds(BTreeSet::new())).await?;
        Ok(self.node.machine.state())
    }

    /// Does nothing if the membership has changed since `checked`, the state that the change was checked against.
    async fn commit(&self, checked: &State, changes: Changes) -> Result<bool, Refusal> {
        let last_membership_log_id = checked.membership_id.map(Into::into);
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id }];
        let change = self.node.raft.change_membership_if(changes, false, unchanged);
        let late = |_| Refusal::failed("a majority did not confirm the change in time");
        match tokio::time::timeout(self.node.config.write_deadline, change).await.map_err(late)? {
            Ok(_) => Ok(true),
            Err(error) => Err(match error.api_error() {
                // Either step of a change of voters can fail this way, so the first may have been committed.
                Some(ClientWriteError::ForwardToLeader(_)) => Refusal::failed("the leader changed"),
                Some(ClientWriteError::PreconditionFailed(_)) => {
                    Refusal::new(Reason::NotLeader, "another change of members is under way")
                }
                _ => Refusal::failed(error),
            }),
        }
    }

    /// A member with an instance id is joining now. One without has not started yet, and joins later under that name.
    async fn add(&self, state: &State, mut member: MemberInfo) -> Result<bool, Refusal> {
        let (membership, name) = (&state.membership, member.name.clone());
        check_name(&name).and(check_address(&member.addr)).map_err(Refusal::denied)?;
        if state.is_removed(member.id) {
            return Err(Refusal::denied(advice::removed(&name)));
        }
        if membership.member(member.id).is_some() {
            return Ok(false);
        }
        if let Some(other) =
            membership.members.iter().find(|other| other.addr == member.addr && other.name != name)
        {
            return Err(Refusal::denied(format!(
                "member {:?} has the address {} already: choose another, or remove that member first",
                other.name, member.addr
            )));
        }
        let mut changes = Vec::new();
        match membership.members.iter().find(|old| old.name == name) {
            None if membership.members.len() >= MAX_MEMBERS => {
                let why = format!("the cluster has {MAX_MEMBERS} members, the most it can");
                return Err(Refusal::denied(why));
            }
            None => {}
            Some(old) if member.instance.is_empty() => {
                let stays_learner = old.learner && !membership.is_voter(old.id);
                if (&old.addr, stays_learner) == (&member.addr, member.learner) {
                    return Ok(false);
                }
                return Err(Refusal::denied(format!(
                    "there is a member {name:?} already, at {}, with another address or role: remove it first",
                    old.addr
                )));
            }
            Some(old) if self.node.directory.instance_of(state, old.id).is_some() => {
                return Err(Refusal::denied(advice::wiped(&name)));
            }
            Some(old) if membership.is_voter(old.id) => {
                return Err(Refusal::denied(format!(
                    "member {name:?} is one of the founders and has yet to start: give it their --initial-cluster \
                     instead of --join, or remove it first"
                )));
            }
            Some(unstarted) => {
                member.learner |= unstarted.learner;
                changes.push(Changes::RemoveNodes([unstarted.id].into()));
            }
        }
        let addr = member.addr.clone();
        changes.push(Changes::AddNodes([member.keyed()].into()));
        self.commit(state, Changes::Batch(changes)).await?;
        tracing::info!(member = %name, %addr, "added a member, as a learner");
        Ok(true)
    }

    async fn promote(&self, state: &State, id: u64) -> Result<bool, Refusal> {
        let member = state.membership.member(id).ok_or_else(Refusal::just_removed)?;
        if state.membership.is_voter(id) {
            return Ok(false);
        }
        let mut voters = state.membership.voting_members();
        if voters.len() >= MAX_VOTERS {
            let why = format!("the cluster has {MAX_VOTERS} voters, the most it can");
            return Err(Refusal::denied(why));
        }
        let not_ready =
            |why| Refusal::denied(format!("member {:?} cannot vote yet: {why}", member.name));
        peer_health::check(&self.node, member).await.map_err(not_ready)?;
        voters.push(member);
        self.check_quorum(&format!("promoting {:?}", member.name), &voters).await?;
        self.commit(state, Changes::AddVoterIds([id].into())).await?;
        tracing::info!(member = %member.name, "promoted a member to voter");
        Ok(true)
    }

    async fn remove(&self, state: &State, id: u64) -> Result<bool, Refusal> {
        let Some(member) = state.membership.member(id) else { return Ok(false) };
        let mut changes = Changes::RemoveNodes([id].into());
        if state.membership.is_voter(id) {
            let mut voters = state.membership.voting_members();
            voters.retain(|voter| voter.id != id);
            if voters.is_empty() {
                return Err(Refusal::denied(format!(
                    "member {:?} is the only voter, and without it there is no quorum: add or promote another first",
                    member.name
                )));
            }
            self.check_quorum(&format!("removing {:?}", member.name), &voters).await?;
            if id == self.node.id {
                self.transfer.step_down().await;
                let why = "the leader is handing over, to be removed";
                return Err(Refusal::new(Reason::NotLeader, why));
            }
            changes = Changes::RemoveVoters([id].into());
        }
        self.commit(state, changes).await?;
        tracing::info!(member = %member.name, "removed a member");
        Ok(true)
    }

    async fn check_quorum(&self, change: &str, voters: &[&MemberInfo]) -> Result<(), Refusal> {
        let needed = majority(voters.len());
        peer_health::check_enough(&self.node, voters, needed).await.map_err(|problems| {
            Refusal::denied(format!(
                "{change} would lose quorum: {needed} of the {} voters must then be reachable and caught up, but {}. \
                 Bring those back, or remove them first",
                voters.len(),
                problems.join("; ")
            ))
        })
    }

    /// While this member leads: finishes a change of voters, records new addresses, and promotes learners.
    pub async fn run(self: Arc<Self>) -> Result<(), String> {
        loop {
            tokio::time::sleep(TICK).await;
            if self.node.leader.is_leading()
                && let Err(error) = self.reconcile().await
            {
                tracing::debug!(error = %error.detail, "cannot change the members yet");
            }
        }
    }

    async fn reconcile(&self) -> Result<(), Refusal> {
        let state = self.node.machine.state();
        if state.membership.voters.len() > 1 || self.moved_member(&state).is_some() {
            let _one_at_a_time = self.changing.lock().await;
            let state = self.settled_state().await?;
            if let Some(member) = self.moved_member(&state) {
                self.commit(&state, Changes::SetNodes([member.clone().keyed()].into())).await?;
                tracing::info!(member = %member.name, addr = %member.addr, "a member has a new address");
            }
        }
        let membership = &state.membership;
        let awaits_promotion =
            |member: &&MemberInfo| !member.learner && !membership.is_voter(member.id);
        for member in membership.members.iter().filter(awaits_promotion) {
            // Checked without the lock, so that a slow learner cannot block an operator's change.
            if self.node.leader.is_replicating_to(member.id)
                && peer_health::check(&self.node, member).await.is_ok()
            {
                self.apply(MemberChange::Promote(member.id)).await?;
            }
        }
        Ok(())
    }

    /// A member that now calls from another address than the logged one, with the new address.
    fn moved_member(&self, state: &State) -> Option<MemberInfo> {
        let book = self.node.peers.book.lock();
        state.membership.members.iter().find_map(|member| {
            let addr = if member.id == self.node.id {
                &self.node.config.advertise
            } else {
                book.reported_address(member.id)?
            };
            (addr != member.addr).then(|| MemberInfo { addr: addr.into(), ..member.clone() })
        })
    }
}
