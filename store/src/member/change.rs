//! Changing the members, from any member: the request, and its way to the leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Member, RETRY_PAUSE};
use crate::{
    ChangeError, WriteError,
    config::{check_address, check_name, check_region},
    disk::folder::{id_of, random_id},
    format::{self as pb, Action, Call, Order, Reason, Reply},
    peer::{CallError, Lane},
};

/// How long a change that is done may take to show at the member that was asked.
const VISIBLE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Reserves a seat as a learner; the process that joins under that name takes it. Optional: joining alone adds too.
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
    /// With no name, any other fit voter.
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

impl Member {
    pub async fn change(self: &Arc<Member>, change: Change) -> Result<bool, ChangeError> {
        change.check().map_err(ChangeError::Invalid)?;
        // Names become ids once, so that a repeated attempt cannot hit a later member of the same name.
        let current = self.read(self.config.leader_wait).await;
        current.map_err(|error| ChangeError::NotApplied(error.to_string()))?;
        let id = |name: String| {
            let seat = self.seats().into_iter().find(|seat| seat.name == name);
            seat.map(|seat| seat.id).ok_or(ChangeError::NoSuchMember(name))
        };
        let order = match change {
            Change::Add { name, peer_addr: addr, learner } => {
                let id = id_of(&random_id());
                Order::Seat(pb::Seat { id, name, addr, learner, instance: String::new() })
            }
            Change::Promote { name } => Order::Promote(id(name)?),
            Change::Remove { name } => Order::Remove(id(name)?),
            Change::Lead { name: Some(name) } => Order::Lead(id(name)?),
            Change::Lead { name: None } => {
                let leader = self.leader.borrow().map(|leader| leader.id);
                let none = || ChangeError::NotApplied("no leader is elected".into());
                Order::Relieve(leader.ok_or_else(none)?)
            }
            Change::PreferRegion(region) => {
                return match self.submit(Action::Prefer(region.unwrap_or_default())).await {
                    Ok(committed) => Ok(committed.changed),
                    Err(WriteError::Unknown(detail)) => Err(ChangeError::Unknown(detail)),
                    Err(WriteError::NotApplied(detail)) => Err(ChangeError::NotApplied(detail)),
                    Err(error) => Err(ChangeError::NotApplied(error.to_string())),
                };
            }
        };
        self.order(order).await
    }

    /// Has the leader carry an order out, and rides out an election. Every order is harmless when repeated.
    pub(super) async fn order(self: &Arc<Member>, order: Order) -> Result<bool, ChangeError> {
        let (started, mut leaders) = (Instant::now(), self.leader.subscribe());
        let (removes_self, mut is_in_doubt) = (order == Order::Remove(self.id), false);
        loop {
            let leader = leaders.borrow_and_update().map(|leader| leader.id);
            let error = match self.send_order(leader, order.clone()).await {
                Ok(pb::Applied { index, outcome }) => {
                    if !removes_self {
                        let _ =
                            tokio::time::timeout(VISIBLE_WITHIN, self.shows(&order, index)).await;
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
            let patience =
                if self.in_touch() { self.config.write_deadline } else { self.config.leader_wait };
            if started.elapsed() >= patience {
                let outcome =
                    if is_in_doubt { ChangeError::Unknown } else { ChangeError::NotApplied };
                return Err(outcome(error.to_string()));
            }
            let _ = tokio::time::timeout(2 * RETRY_PAUSE, leaders.changed()).await;
        }
    }

    async fn send_order(
        &self,
        leader: Option<u64>,
        order: Order,
    ) -> Result<pb::Applied, CallError> {
        if leader == Some(self.id) {
            return self.carry_out(order).await.map_err(CallError::from);
        }
        let seat = leader.and_then(|id| self.seat(id));
        let seat = seat.ok_or_else(|| CallError::NotSent("no leader is elected".into()))?;
        let call = Call::Manage(pb::Manage { order: Some(order) });
        match self.peers.call(&seat, Lane::Control, call, self.config.write_deadline).await? {
            Reply::Applied(applied) => Ok(applied),
            _ => Err(CallError::unexpected()),
        }
    }

    async fn shows(&self, order: &Order, index: u64) {
        self.machine.wait_applied(index).await;
        let is_new = |leader: u64| match *order {
            Order::Lead(heir) => leader == heir,
            Order::Relieve(old) => leader != old,
            _ => true,
        };
        let _ = self.leader.subscribe().wait_for(|it| it.is_some_and(|it| is_new(it.id))).await;
    }
}
