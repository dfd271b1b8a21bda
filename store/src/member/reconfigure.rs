//! The leader's part in changing the members.
//!
//! Raft's membership is the only record of who belongs, and says what is still to do: a learner that is meant to vote,
//! or a change of voters that is half done. So whoever leads next finishes what a crash interrupted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use openraft::{ChangeMembers, Precondition, errors::ClientWriteError};

use super::{Member, failure, majority, refusal};
use crate::{
    config::{MAX_MEMBERS, MAX_VOTERS, check_address, check_name},
    format::{self as pb, Order, Reason, Refusal},
    state::State,
};

const TICK: Duration = Duration::from_millis(200);

type Changes = ChangeMembers<u64, pb::Seat>;

pub(super) fn denied(detail: impl ToString) -> Refusal {
    refusal(Reason::Denied, detail)
}

pub(super) fn seated(state: &State, id: u64) -> Result<&pb::Seat, Refusal> {
    state.membership.seat(id).ok_or_else(|| denied("that member has just been removed"))
}

/// Raft keeps the id beside the seat.
fn keyed(seat: pb::Seat) -> BTreeMap<u64, pb::Seat> {
    BTreeMap::from([(seat.id, pb::Seat { id: 0, ..seat })])
}

impl Member {
    pub(super) async fn carry_out(&self, order: Order) -> Result<pb::Applied, Refusal> {
        let _one_at_a_time = self.changing.lock().await;
        let state = self.settled_state().await?;
        let changed = match order {
            Order::Seat(seat) => self.give_seat(&state, seat).await?,
            Order::Promote(id) => self.promote(&state, id).await?,
            Order::Remove(id) => self.remove(&state, id).await?,
            Order::Lead(id) if id == self.id => false,
            Order::Lead(id) => self.lead(&state, Some(id)).await.map(|()| true)?,
            Order::Relieve(id) if id == self.id => self.lead(&state, None).await.map(|()| true)?,
            Order::Relieve(_) => true,
        };
        let index = self.machine.applied.borrow().unwrap_or(0);
        Ok(pb::Applied { index, outcome: pb::Outcome { changed, ..pb::Verdict::Done.into() } })
    }

    /// The state with all that is committed, and with one set of voters. Release 0.1.0 can have left two.
    async fn settled_state(&self) -> Result<Arc<State>, Refusal> {
        let current = async {
            self.machine.wait_applied(self.read_index().await?).await;
            Ok(self.machine.state())
        };
        let late = |_| Err(refusal(Reason::NotLeader, "the leader cannot reach a majority"));
        let state =
            tokio::time::timeout(self.config.leader_wait, current).await.unwrap_or_else(late)?;
        if state.membership.voters.len() == 1 {
            return Ok(state);
        }
        self.commit(&state, Changes::AddVoterIds(BTreeSet::new())).await?;
        Ok(self.machine.state())
    }

    /// Does nothing if the members are no longer those of the state by which the change was judged.
    async fn commit(&self, judged: &State, changes: Changes) -> Result<bool, Refusal> {
        let last_membership_log_id = judged.membership_id.map(Into::into);
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id }];
        let change = self.raft.change_membership_if(changes, false, unchanged);
        let result = tokio::time::timeout(self.config.write_deadline, change).await;
        match result.map_err(|_| failure("a majority did not confirm the change in time"))? {
            Ok(_) => Ok(true),
            Err(error) => Err(match error.api_error() {
                // Both steps of a change of voters can end so, and the first may have been taken.
                Some(ClientWriteError::ForwardToLeader(_)) => failure("the leader changed"),
                Some(ClientWriteError::PreconditionFailed(_)) => {
                    refusal(Reason::NotLeader, "another change of members is under way")
                }
                _ => failure(error),
            }),
        }
    }

    /// With an instance the seat is for a process that joins. Without, it is reserved.
    async fn give_seat(&self, state: &State, mut seat: pb::Seat) -> Result<bool, Refusal> {
        let (members, name) = (&state.membership, seat.name.clone());
        check_name(&name).and(check_address(&seat.addr)).map_err(denied)?;
        if state.is_removed(seat.id) {
            return Err(denied(super::liveness::removed(&name)));
        }
        if members.seat(seat.id).is_some() {
            return Ok(false);
        }
        if let Some(other) =
            members.members.iter().find(|it| it.addr == seat.addr && it.name != name)
        {
            return Err(denied(format!(
                "member {:?} has the address {} already: choose another, or remove that member first",
                other.name, seat.addr
            )));
        }
        let mut changes = Vec::new();
        match members.members.iter().find(|it| it.name == name) {
            None if members.members.len() >= MAX_MEMBERS => {
                return Err(denied(format!(
                    "the cluster has {MAX_MEMBERS} members, the most it can"
                )));
            }
            None => {}
            Some(old) if seat.instance.is_empty() => {
                let stays_learner = old.learner && !members.is_voter(old.id);
                if (&old.addr, stays_learner) == (&seat.addr, seat.learner) {
                    return Ok(false);
                }
                return Err(denied(format!(
                    "there is a member {name:?} already, at {}, with another address or role: remove it first",
                    old.addr
                )));
            }
            Some(old) if self.holder(state, old.id).is_some() => {
                return Err(denied(super::liveness::wiped(&name)));
            }
            Some(old) if members.is_voter(old.id) => {
                return Err(denied(format!(
                    "member {name:?} is one of the founders and has yet to start: give it their --initial-cluster \
                     instead of --join, or remove it first"
                )));
            }
            Some(reserved) => {
                seat.learner |= reserved.learner;
                changes.push(Changes::RemoveNodes([reserved.id].into()));
            }
        }
        let addr = seat.addr.clone();
        changes.push(Changes::AddNodes(keyed(seat)));
        self.commit(state, Changes::Batch(changes)).await?;
        tracing::info!(member = %name, %addr, "added a member, as a learner");
        Ok(true)
    }

    async fn promote(&self, state: &State, id: u64) -> Result<bool, Refusal> {
        let seat = seated(state, id)?;
        if state.membership.is_voter(id) {
            return Ok(false);
        }
        let mut voters = state.membership.voter_seats();
        if voters.len() >= MAX_VOTERS {
            return Err(denied(format!("the cluster has {MAX_VOTERS} voters, the most it can")));
        }
        let unfit = |why| denied(format!("member {:?} cannot vote yet: {why}", seat.name));
        self.fitness(seat).await.map_err(unfit)?;
        voters.push(seat);
        self.keeps_quorum(&format!("promoting {:?}", seat.name), &voters).await?;
        self.commit(state, Changes::AddVoterIds([id].into())).await?;
        tracing::info!(member = %seat.name, "promoted a member to voter");
        Ok(true)
    }

    async fn remove(&self, state: &State, id: u64) -> Result<bool, Refusal> {
        let Some(seat) = state.membership.seat(id) else { return Ok(false) };
        let mut changes = Changes::RemoveNodes([id].into());
        if state.membership.is_voter(id) {
            let mut voters = state.membership.voter_seats();
            voters.retain(|it| it.id != id);
            if voters.is_empty() {
                return Err(denied(format!(
                    "member {:?} is the only voter, and without it there is no quorum: add or promote another first",
                    seat.name
                )));
            }
            self.keeps_quorum(&format!("removing {:?}", seat.name), &voters).await?;
            if id == self.id {
                self.step_aside().await;
                return Err(refusal(
                    Reason::NotLeader,
                    "the leader is handing over, to be removed",
                ));
            }
            changes = Changes::RemoveVoters([id].into());
        }
        self.commit(state, changes).await?;
        tracing::info!(member = %seat.name, "removed a member");
        Ok(true)
    }

    async fn keeps_quorum(&self, change: &str, voters: &[&pb::Seat]) -> Result<(), Refusal> {
        let needed = majority(voters.len());
        self.enough_fit(voters, needed).await.map_err(|unfit| {
            denied(format!(
                "{change} would lose quorum: {needed} of the {} voters must then be reachable and caught up, but {}. \
                 Bring those back, or remove them first",
                voters.len(),
                unfit.join("; ")
            ))
        })
    }

    /// While this member leads: finishes a change of voters, records new addresses, promotes those that have caught up.
    pub(super) async fn keep_roster(self: Arc<Member>) -> Result<(), String> {
        loop {
            tokio::time::sleep(TICK).await;
            if self.is_leading()
                && let Err(error) = self.tend().await
            {
                tracing::debug!(error = %error.detail, "cannot change the members yet");
            }
        }
    }

    async fn tend(&self) -> Result<(), Refusal> {
        let state = self.machine.state();
        if state.membership.voters.len() > 1 || self.moved(&state).is_some() {
            let _one_at_a_time = self.changing.lock().await;
            let state = self.settled_state().await?;
            if let Some(seat) = self.moved(&state) {
                self.commit(&state, Changes::SetNodes(keyed(seat.clone()))).await?;
                tracing::info!(member = %seat.name, addr = %seat.addr, "a member has a new address");
            }
        }
        let members = &state.membership;
        for seat in members.members.iter().filter(|it| !it.learner && !members.is_voter(it.id)) {
            // Looked at without the lock, which a slow learner must not keep from the operator.
            if self.is_keeping_up(seat.id) && self.fitness(seat).await.is_ok() {
                self.carry_out(Order::Promote(seat.id)).await?;
            }
        }
        Ok(())
    }

    /// A seat whose member now calls from elsewhere, with that address.
    fn moved(&self, state: &State) -> Option<pb::Seat> {
        let book = self.peers.book.lock();
        state.membership.members.iter().find_map(|seat| {
            let addr =
                if seat.id == self.id { &self.config.advertise } else { book.heard(seat.id)? };
            (addr != seat.addr).then(|| pb::Seat { addr: addr.into(), ..seat.clone() })
        })
    }
}
