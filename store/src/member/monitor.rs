//! What a member does unasked.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use openraft::{Instant as _, RaftMetrics, async_runtime::WatchReceiver};

use super::{Leader, Member, RETRY_PAUSE};
use crate::{
    format::{self as pb, Action},
    metrics::set,
    raft::Types,
};

const TICK: Duration = Duration::from_millis(50);
/// The steady clock is logged at least this often, which is the most that it loses when all members restart.
const STEADY_INTERVAL_MS: u64 = 10 * 60 * 1000;

impl Member {
    pub(super) async fn follow_leader(self: Arc<Member>) -> Result<(), String> {
        let mut changes = self.raft.server_metrics();
        loop {
            let now = changes.borrow_watched().clone();
            let elected = now
                .current_leader
                .map(|id| (id, now.vote.leader_id.term))
                .filter(|(_, term)| *term > 0);
            let known = self.leader.borrow().map(|leader| (leader.id, leader.term));
            if elected != known {
                self.leader.send_replace(elected.map(|(id, term)| Leader {
                    id,
                    term,
                    since: Instant::now(),
                }));
                if let Some((id, term)) = elected {
                    self.metrics.leader_changes.inc();
                    tracing::info!(
                        leader = self.seat(id).map(|seat| seat.name),
                        term,
                        "a leader is elected"
                    );
                }
            }
            if changes.changed().await.is_err() {
                // Upkeep reports why Raft has stopped.
                return Ok(());
            }
        }
    }

    pub(super) async fn keep_up(self: Arc<Member>) -> Result<(), String> {
        let mut members = None;
        loop {
            let now = self.raft.metrics().borrow_watched().clone();
            now.running_state.clone().map_err(|error| format!("Raft has stopped: {error}"))?;
            let membership = &now.membership_config;
            if members.replace(*membership.log_id()) != Some(*membership.log_id()) {
                self.peers.update(&pb::Membership::from(membership.membership()).members);
                self.machine.clock.set_voters(membership.voter_ids().collect());
                self.metrics.replication_lag.reset();
            }
            self.peers.version.store(self.machine.state().version(), Relaxed);
            self.note_quorum(&now);
            self.report(&now);
            // Also fails if Raft's task is gone without a word, as after a panic.
            self.raft
                .with_raft_state(|_| ())
                .await
                .map_err(|error| format!("Raft has stopped: {error}"))?;
            tokio::time::sleep(TICK).await;
        }
    }

    /// Updates the time of contact, if this member leads.
    pub fn refresh_contact(&self) {
        self.note_quorum(&self.raft.metrics().borrow_watched());
    }

    fn note_quorum(&self, now: &RaftMetrics<Types>) {
        if !now.state.is_leader() {
            return;
        }
        if now.membership_config.voter_ids().eq([self.id]) {
            self.peers.contact.note(Instant::now());
        } else if let Some(acked) =
            now.last_quorum_acked.and_then(|it| Instant::now().checked_sub(it.elapsed()))
        {
            self.peers.contact.note(acked);
        }
    }

    fn report(&self, now: &RaftMetrics<Types>) {
        let (metrics, in_touch) = (&self.metrics, self.peers.contact.is_recent());
        set(&metrics.is_leader, (in_touch && now.state.is_leader()).into());
        set(&metrics.has_leader, in_touch.into());
        metrics.clock_skew.set(self.machine.clock.skew_ms(None).unwrap_or(0) as f64 / 1000.0);
        set(&metrics.term, now.current_term);
        set(&metrics.commit_index, now.local_committed.map_or(0, |id| id.index));
        set(&metrics.purged_index, now.purged.map_or(0, |id| id.index));
        let Some(progress) = &now.replication else { return metrics.replication_lag.reset() };
        let end = now.last_log_index.map_or(0, |index| index + 1);
        for (id, seat) in now.membership_config.nodes().filter(|(id, _)| **id != self.id) {
            let has = progress.get(id).copied().flatten().map_or(0, |id| id.index + 1);
            set(&metrics.replication_lag.with_label_values(&[&seat.name]), end.saturating_sub(has));
        }
    }

    pub(super) async fn keep_room(self: Arc<Member>) -> Result<(), String> {
        loop {
            tokio::time::sleep(4 * TICK).await;
            let member = self.clone();
            tokio::task::spawn_blocking(move || member.review_room())
                .await
                .map_err(|error| error.to_string())?;
            set(&self.metrics.disk_full, self.has_full_disk().into());
        }
    }

    /// Joins the cluster, then keeps it informed.
    pub(super) async fn take_part(self: Arc<Member>) -> Result<(), String> {
        self.form().await?;
        let mut leaders = self.leader.subscribe();
        loop {
            let leader = *leaders.borrow_and_update();
            let state = self.machine.state();
            let is_announced =
                state.members.get(&self.id).is_some_and(|row| row.region == self.config.region);
            // Every command brings the leader's stamp with it, and the very first one the epoch.
            let has_news = leader.is_some_and(|it| it.id == self.id) && {
                let stamp = self.stamp();
                (state.quota, state.memory_quota) != (stamp.quota_bytes, stamp.memory_quota_bytes)
                    || state.version() < stamp.version
                    || stamp.steady_ms >= state.steady_ms + STEADY_INTERVAL_MS
            };
            drop(state);
            if leader.is_some()
                && (has_news || !is_announced)
                && let Err(error) = self.submit(Action::Announce(self.config.region.clone())).await
            {
                tracing::debug!(%error, "cannot announce this member yet");
            }
            let _ = tokio::time::timeout(2 * RETRY_PAUSE, leaders.changed()).await;
        }
    }
}
