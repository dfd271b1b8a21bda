//! Keeping the replicated state up to date with this member's region and, on the leader, with its stamp.

use std::sync::Arc;

use super::{
    leader::{LeaderWatch, RETRY_PAUSE},
    propose::Proposer,
    write::Writer,
};
use crate::{format::Action, raft::machine::StateMachine, state::State};

/// The steady clock is logged at least this often, which is the most that it loses when all members restart.
const STEADY_INTERVAL_MS: u64 = 10 * 60 * 1000;

pub struct Announcer {
    pub own_id: u64,
    pub region: String,
    pub machine: Arc<StateMachine>,
    pub leader: Arc<LeaderWatch>,
    pub proposer: Arc<Proposer>,
    pub writer: Arc<Writer>,
}

impl Announcer {
    /// Any command carries the leader's stamp into the state, and the very first sets the epoch.
    pub async fn run(self) -> Result<(), String> {
        let mut leaders = self.leader.subscribe();
        loop {
            let leader = leaders.borrow_and_update().map(|leader| leader.id);
            let state = self.machine.state();
            let is_announced =
                state.members.get(&self.own_id).is_some_and(|row| row.region == self.region);
            let has_new_stamp = leader == Some(self.own_id) && self.has_new_stamp(&state);
            drop(state);
            if leader.is_some()
                && (has_new_stamp || !is_announced)
                && let Err(error) = self.writer.submit(Action::Announce(self.region.clone())).await
            {
                tracing::debug!(%error, "cannot announce this member yet");
            }
            let _ = tokio::time::timeout(2 * RETRY_PAUSE, leaders.changed()).await;
        }
    }

    fn has_new_stamp(&self, state: &State) -> bool {
        let stamp = self.proposer.stamp();
        (state.quota, state.memory_quota) != (stamp.quota_bytes, stamp.memory_quota_bytes)
            || state.version() < stamp.version
            || stamp.steady_ms >= state.steady_ms + STEADY_INTERVAL_MS
    }
}
