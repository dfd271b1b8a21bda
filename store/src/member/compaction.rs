//! Taking checkpoints, and purging the log behind them.
//!
//! A checkpoint is written here first, and Raft is told afterwards. Raft treats every error as fatal, and a full disk
//! must not be.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use openraft::async_runtime::WatchReceiver;

use super::backup::Backups;
use crate::{
    Config, Keys,
    disk::image::Kind,
    health::Health,
    raft::{Raft, machine::StateMachine},
    raft_types::LogId,
};

const TICK: Duration = Duration::from_millis(50);
/// The pause after a checkpoint has run out of disk space.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub struct Compactor {
    pub config: Arc<Config>,
    pub keys: Keys,
    pub health: Arc<Health>,
    pub machine: Arc<StateMachine>,
    pub raft: Raft,
    pub backups: Arc<Backups>,
}

impl Compactor {
    pub async fn run(self) -> Result<(), String> {
        let (mut not_before, mut has_warned) = (Instant::now(), false);
        loop {
            tokio::time::sleep(TICK).await;
            self.purge().await?;
            self.backups.abort_slow();
            if !self.is_checkpoint_due() || Instant::now() < not_before {
                continue;
            }
            if let Some(bytes) = self.size_if_too_large().await? {
                // A backup keeps the checkpoint of its time on the disk.
                self.backups.abort_all();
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
                Err(error) if error.is_out_of_space() => {
                    tracing::warn!(%error, "a checkpoint did not fit on the disk");
                    not_before = Instant::now() + RETRY_PAUSE;
                }
                other => other.map_err(|error| error.to_string())?,
            }
        }
    }

    /// The size of the next checkpoint, if the disk has no space for it.
    async fn size_if_too_large(&self) -> Result<Option<u64>, String> {
        let (state, keys) = (self.machine.state(), self.keys.clone());
        // Finding the exact size takes a pass over all rows.
        if self.machine.space().has_space(3 * state.usage.total() + (128 << 20)) {
            return Ok(None);
        }
        let size = move || Kind::Checkpoint.size(&state, state.head(), &keys);
        let size = tokio::task::spawn_blocking(size).await.map_err(|error| error.to_string())?;
        Ok(Some(size).filter(|size| !self.machine.space().has_space(*size)))
    }

    fn is_checkpoint_due(&self) -> bool {
        let (log, config) = (&self.machine.log, &self.config);
        let (start, size) =
            self.machine.checkpoints.extent().map_or((0, 0), |(index, size)| (index + 1, size));
        let end = self.machine.applied.borrow().map_or(0, |index| index + 1);
        log.bytes(start..end) >= config.log_per_checkpoint(size)
            || end.saturating_sub(start) >= config.checkpoint_entries.max(size / 2048)
            || log.reencrypt_upto.is_some_and(|index| (start..end).contains(&index))
            || self.machine.read_view().needs_reencryption()
    }

    async fn purge(&self) -> Result<(), String> {
        let (log, config, trigger) = (&self.machine.log, &self.config, self.raft.trigger());
        let index = |id: Option<LogId>| id.map(|id| id.index);
        let (known_to_raft, purged) = {
            let metrics = self.raft.metrics();
            let now = metrics.borrow_watched();
            (index(now.snapshot), index(now.purged))
        };
        if self.machine.checkpoints.extent().map(|(index, _)| index) > known_to_raft {
            trigger.snapshot().await.map_err(|error| error.to_string())?;
        }
        // Some log stays, so that a member that is a little behind needs no checkpoint.
        let Some(covered) = known_to_raft else { return Ok(()) };
        let by_count = covered.checked_sub(config.checkpoint_entries / 4);
        let by_key = log.reencrypt_upto.filter(|index| *index <= covered);
        match log.excess(covered, config.log_per_checkpoint(0) / 4).max(by_count).max(by_key) {
            Some(upto) if Some(upto) > purged => {
                trigger.purge_log(upto).await.map_err(|error| error.to_string())
            }
            _ => Ok(()),
        }
    }
}
