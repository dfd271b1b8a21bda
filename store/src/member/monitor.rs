//! Follows Raft's state: passes the membership on to the transport and the clock, sets the metrics, and stops the
//! member when Raft has stopped.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use openraft::{RaftMetrics, async_runtime::WatchReceiver};

use super::node::Node;
use crate::{format as pb, metrics::set, raft_types::Types};

const TICK: Duration = Duration::from_millis(50);

pub async fn run(node: Arc<Node>) -> Result<(), String> {
    let stopped = |error| format!("Raft has stopped: {error}");
    let mut membership_id = None;
    loop {
        let raft = node.raft.metrics().borrow_watched().clone();
        raft.running_state.clone().map_err(stopped)?;
        let membership = &raft.membership_config;
        if membership_id.replace(*membership.log_id()) != Some(*membership.log_id()) {
            node.peers.update(&pb::Membership::from(membership.membership()).members);
            node.machine.clock.set_voters(membership.voter_ids().collect());
            node.metrics.replication_lag.reset();
        }
        node.peers.version.store(node.machine.state().version(), Relaxed);
        node.leader.note_quorum(&raft);
        report(&node, &raft);
        // This also fails if Raft's task has ended without reporting an error, as after a panic.
        node.raft.with_raft_state(|_| ()).await.map_err(stopped)?;
        tokio::time::sleep(TICK).await;
    }
}

fn report(node: &Node, raft: &RaftMetrics<Types>) {
    let (metrics, in_touch) = (&node.metrics, node.peers.contact.is_recent());
    set(&metrics.is_leader, (in_touch && raft.state.is_leader()).into());
    set(&metrics.has_leader, in_touch.into());
    metrics.clock_skew.set(node.machine.clock.skew_ms(None).unwrap_or(0) as f64 / 1000.0);
    set(&metrics.term, raft.current_term);
    set(&metrics.commit_index, raft.local_committed.map_or(0, |id| id.index));
    set(&metrics.purged_index, raft.purged.map_or(0, |id| id.index));
    let Some(progress) = &raft.replication else { return metrics.replication_lag.reset() };
    let end = raft.last_log_index.map_or(0, |index| index + 1);
    for (id, member) in raft.membership_config.nodes().filter(|(id, _)| **id != node.id) {
        let matched = progress.get(id).copied().flatten().map_or(0, |id| id.index + 1);
        let lag = metrics.replication_lag.with_label_values(&[&member.name]);
        set(&lag, end.saturating_sub(matched));
    }
}
