//! What a member does unasked.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use openraft::{Instant as _, RaftMetrics, async_runtime::WatchReceiver};

use super::{Leader, Member, RETRY_PAUSE};
use crate::{
    format::{self as pb, Action},
    metrics::set,
    raft::{Types, blocking},
};

const TICK: Duration = Duration::from_millis(50);
/// Rows that change several times within it are written to sled once.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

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
        let (mut requested, mut members) = (None, None);
        loop {
            let now = self.raft.metrics().borrow_watched().clone();
            now.running_state.clone().map_err(|error| format!("Raft has stopped: {error}"))?;
            let membership = &now.membership_config;
            if members.replace(*membership.log_id()) != Some(*membership.log_id()) {
                self.peers.update(&pb::Membership::from(membership.membership()).members);
                self.metrics.replication_lag.reset();
            }
            self.note_quorum(&now);
            self.report(&now);
            self.compact(&now, &mut requested).await?;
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

    /// Takes a checkpoint when enough log has been applied, and purges what the durable one covers.
    async fn compact(
        &self,
        now: &RaftMetrics<Types>,
        requested: &mut Option<(u64, Instant)>,
    ) -> Result<(), String> {
        let (log, config) = (&self.machine.log, &self.config);
        let (start, size) =
            self.machine.checkpoints.extent().map_or((0, 0), |(index, size)| (index + 1, size));
        let end = now.last_applied.map_or(0, |id| id.index + 1);
        // A large state is not rewritten for little log: that keeps the cost of a write independent of its size.
        let is_due = log.bytes(start..end) >= config.checkpoint_bytes.max(size / 8)
            || end.saturating_sub(start) >= config.checkpoint_entries.max(size / 2048);
        // Raft ignores a request while it is building, so an unanswered one is repeated.
        let is_awaited =
            requested.is_some_and(|(since, when)| since == start && when.elapsed() < 20 * TICK);
        if is_due && !is_awaited {
            *requested = Some((start, Instant::now()));
            self.raft.trigger().snapshot().await.map_err(|error| error.to_string())?;
        }

        // Some log stays, so that a member that is a little behind needs no checkpoint.
        let Some(covered) = now.snapshot.map(|id| id.index) else { return Ok(()) };
        let by_count = covered.checked_sub(config.checkpoint_entries / 4);
        let upto = log.excess(covered, config.checkpoint_bytes / 4).max(by_count);
        if let Some(upto) = upto.filter(|upto| Some(*upto) > now.purged.map(|id| id.index)) {
            self.raft.trigger().purge_log(upto).await.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    pub(super) async fn keep_flushing(self: Arc<Member>) -> Result<(), String> {
        loop {
            tokio::time::sleep(FLUSH_INTERVAL).await;
            let tables = self.machine.tables();
            blocking(move || tables.flush()).await.map_err(|error| error.to_string())?;
        }
    }

    pub(super) async fn keep_room(self: Arc<Member>) -> Result<(), String> {
        loop {
            tokio::time::sleep(4 * TICK).await;
            let space = self.machine.space.clone();
            tokio::task::spawn_blocking(move || space.review())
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
            // Every command brings the leader's quota with it, and the very first one the epoch.
            let has_new_quota =
                leader.is_some_and(|it| it.id == self.id) && state.quota != self.config.quota_bytes;
            drop(state);
            if leader.is_some()
                && (has_new_quota || !is_announced)
                && let Err(error) = self.submit(Action::Announce(self.config.region.clone())).await
            {
                tracing::debug!(%error, "cannot announce this member yet");
            }
            let _ = tokio::time::timeout(2 * RETRY_PAUSE, leaders.changed()).await;
        }
    }
}
