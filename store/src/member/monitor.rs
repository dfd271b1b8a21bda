//! Follows Raft's state: passes the membership on to the transport and the clock, sets the metrics, and stops the
//! member when Raft has stopped.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use openraft::{RaftMetrics, async_runtime::WatchReceiver};

use super::leader::LeaderWatch;
use crate::{
    format as pb,
    metrics::{Metrics, set},
    peer::Peers,
    raft::{Raft, machine::StateMachine},
    raft_types::Types,
};

const TICK: Duration = Duration::from_millis(50);

pub struct Monitor {
    pub own_id: u64,
    pub machine: Arc<StateMachine>,
    pub peers: Arc<Peers>,
    pub raft: Raft,
    pub metrics: Metrics,
    pub leader: Arc<LeaderWatch>,
}

impl Monitor {
    pub async fn run(self) -> Result<(), String> {
        let mut membership_id = None;
        loop {
            let raft = self.raft.metrics().borrow_watched().clone();
            raft.running_state.clone().map_err(|error| format!("Raft has stopped: {error}"))?;
            let membership = &raft.membership_config;
            if membership_id.replace(*membership.log_id()) != Some(*membership.log_id()) {
                self.peers.update(&pb::Membership::from(membership.membership()).members);
                self.machine.clock.set_voters(membership.voter_ids().collect());
                self.metrics.replication_lag.reset();
            }
            self.peers.version.store(self.machine.state().version(), Relaxed);
            self.leader.note_quorum(&raft);
            self.report(&raft);
            // This also fails if Raft's task has ended without reporting an error, as after a panic.
            self.raft
                .with_raft_state(|_| ())
                .await
                .map_err(|error| format!("Raft has stopped: {error}"))?;
            tokio::time::sleep(TICK).await;
        }
    }

    fn report(&self, raft: &RaftMetrics<Types>) {
        let (metrics, in_touch) = (&self.metrics, self.peers.contact.is_recent());
        set(&metrics.is_leader, (in_touch && raft.state.is_leader()).into());
        set(&metrics.has_leader, in_touch.into());
        metrics.clock_skew.set(self.machine.clock.skew_ms(None).unwrap_or(0) as f64 / 1000.0);
        set(&metrics.term, raft.current_term);
        set(&metrics.commit_index, raft.local_committed.map_or(0, |id| id.index));
        set(&metrics.purged_index, raft.purged.map_or(0, |id| id.index));
        let Some(progress) = &raft.replication else { return metrics.replication_lag.reset() };
        let end = raft.last_log_index.map_or(0, |index| index + 1);
        for (id, member) in raft.membership_config.nodes().filter(|(id, _)| **id != self.own_id) {
            let matched = progress.get(id).copied().flatten().map_or(0, |id| id.index + 1);
            set(
                &metrics.replication_lag.with_label_values(&[&member.name]),
                end.saturating_sub(matched),
            );
        }
    }
}
