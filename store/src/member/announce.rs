//! Keeping the replicated state up to date with this member's region and, on the leader, with its stamp.

use std::sync::Arc;

use super::{leader::RETRY_PAUSE, node::Node, propose::stamp, write::Writer};
use crate::{format::Action, state::State};

/// The steady clock is logged at least this often, which is the most that it loses when all members restart.
const STEADY_INTERVAL_MS: u64 = 10 * 60 * 1000;

/// Any command carries the leader's stamp into the state, and the very first sets the epoch.
pub async fn run(node: Arc<Node>, writer: Arc<Writer>) -> Result<(), String> {
    let mut leaders = node.leader.subscribe();
    loop {
        let leader = leaders.borrow_and_update().map(|leader| leader.id);
        let state = node.machine.state();
        let is_announced =
            state.members.get(&node.id).is_some_and(|row| row.region == node.config.region);
        let has_new_stamp = leader == Some(node.id) && has_new_stamp(&node, &state);
        drop(state);
        if leader.is_some()
            && (has_new_stamp || !is_announced)
            && let Err(error) = writer.submit(Action::Announce(node.config.region.clone())).await
        {
            tracing::debug!(%error, "cannot announce this member yet");
        }
        let _ = tokio::time::timeout(2 * RETRY_PAUSE, leaders.changed()).await;
    }
}

fn has_new_stamp(node: &Node, state: &State) -> bool {
    let stamp = stamp(node);
    (state.quota, state.memory_quota) != (stamp.quota_bytes, stamp.memory_quota_bytes)
        || state.version() < stamp.version
        || stamp.steady_ms >= state.steady_ms + STEADY_INTERVAL_MS
}
