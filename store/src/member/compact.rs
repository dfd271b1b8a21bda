//! Taking checkpoints, and purging the log behind them.
//!
//! A checkpoint is written here and only then shown to Raft, for which every error is fatal: a full disk is none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use openraft::async_runtime::WatchReceiver;

use super::Member;
use crate::disk::image::Kind;

const TICK: Duration = Duration::from_millis(50);
/// The wait after a checkpoint that seemed to fit did not.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

impl Member {
    pub(super) async fn keep_compact(self: Arc<Member>) -> Result<(), String> {
        let (mut not_before, mut has_warned) = (Instant::now(), false);
        loop {
            tokio::time::sleep(TICK).await;
            self.purge().await?;
            self.give_up_slow_backups();
            if !self.is_checkpoint_due() || Instant::now() < not_before {
                continue;
            }
            if let Some(bytes) = self.lack_of_room().await? {
                // A backup keeps the checkpoint of its time on the disk.
                self.backups.give_up(|_| true);
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(bytes, "the disk has no room for a checkpoint: make room");
                }
                not_before = Instant::now() + 10 * TICK;
                continue;
            }
            has_warned = false;
            let (machine, stopping) = (self.machine.clone(), self.health.stopping.clone());
            let taken = tokio::task::spawn_blocking(move || {
                machine.take_checkpoint(|| !stopping.is_cancelled())
            });
            match taken.await.map_err(|error| error.to_string())? {
                Err(error) if error.is_no_room() => {
                    tracing::warn!(%error, "a checkpoint did not fit on the disk");
                    not_before = Instant::now() + RETRY_PAUSE;
                }
                other => other.map_err(|error| error.to_string())?,
            }
        }
    }

    /// The size of the next checkpoint, if the disk has no room for it.
    async fn lack_of_room(&self) -> Result<Option<u64>, String> {
        let (state, keys) = (self.machine.state(), self.folder.disk.keys.clone());
        // Finding the exact size takes a pass over all rows.
        if self.machine.space().has_room(3 * state.usage.total() + (128 << 20)) {
            return Ok(None);
        }
        let size = move || Kind::Checkpoint.size(&state, state.head(), &keys);
        let size = tokio::task::spawn_blocking(size).await.map_err(|error| error.to_string())?;
        Ok(Some(size).filter(|size| !self.machine.space().has_room(*size)))
    }

    fn is_checkpoint_due(&self) -> bool {
        let (log, config) = (&self.machine.log, &self.config);
        let (start, size) =
            self.machine.checkpoints.extent().map_or((0, 0), |(index, size)| (index + 1, size));
        let end = self.machine.applied.borrow().map_or(0, |index| index + 1);
        log.bytes(start..end) >= config.log_per_checkpoint(size)
            || end.saturating_sub(start) >= config.checkpoint_entries.max(size / 2048)
            || log.stale_upto.is_some_and(|index| (start..end).contains(&index))
            || self.machine.cut().has_stale_archive()
    }

    async fn purge(&self) -> Result<(), String> {
        let (log, config, trigger) = (&self.machine.log, &self.config, self.raft.trigger());
        let index = |id: Option<crate::raft::LogId>| id.map(|id| id.index);
        let (shown, purged) = {
            let metrics = self.raft.metrics();
            let now = metrics.borrow_watched();
            (index(now.snapshot), index(now.purged))
        };
        if self.machine.checkpoints.extent().map(|(index, _)| index) > shown {
            trigger.snapshot().await.map_err(|error| error.to_string())?;
        }
        // Some log stays, so that a member that is a little behind needs no checkpoint.
        let Some(covered) = shown else { return Ok(()) };
        let by_count = covered.checked_sub(config.checkpoint_entries / 4);
        let by_key = log.stale_upto.filter(|index| *index <= covered);
        match log.excess(covered, config.log_per_checkpoint(0) / 4).max(by_count).max(by_key) {
            Some(upto) if Some(upto) > purged => {
                trigger.purge_log(upto).await.map_err(|error| error.to_string())
            }
            _ => Ok(()),
        }
    }
}
