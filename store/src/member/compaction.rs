//! Taking checkpoints, and purging the log behind them.
//!
//! A checkpoint is written here first, and Raft is told afterwards. Raft treats every error as fatal, and a full disk
//! must not be.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use openraft::async_runtime::WatchReceiver;

use super::{backup::Backups, node::Node};
use crate::{disk::image::Kind, raft_types::LogId};

const TICK: Duration = Duration::from_millis(50);
/// The pause after a checkpoint has run out of disk space.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub async fn run(node: Arc<Node>, backups: Arc<Backups>) -> Result<(), String> {
    let (mut not_before, mut has_warned) = (Instant::now(), false);
    loop {
        tokio::time::sleep(TICK).await;
        purge(&node).await?;
        backups.abort_slow();
        if !is_checkpoint_due(&node) || Instant::now() < not_before {
            continue;
        }
        if let Some(bytes) = size_if_too_large(&node).await? {
            // A backup keeps the checkpoint of its time on the disk.
            backups.abort_all();
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(bytes, "the disk has no room for a checkpoint: make room");
            }
            not_before = Instant::now() + 10 * TICK;
            continue;
        }
        has_warned = false;
        let (machine, stopping) = (node.machine.clone(), node.health.stopping.clone());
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
async fn size_if_too_large(node: &Node) -> Result<Option<u64>, String> {
    let (state, keys) = (node.machine.state(), node.folder.disk.keys.clone());
    // Finding the exact size takes a pass over all rows.
    if node.machine.space().has_space(3 * state.usage().total() + (128 << 20)) {
        return Ok(None);
    }
    let size = move || Kind::Checkpoint.size(&state, state.head(), &keys);
    let size = tokio::task::spawn_blocking(size).await.map_err(|error| error.to_string())?;
    Ok(Some(size).filter(|size| !node.machine.space().has_space(*size)))
}

fn is_checkpoint_due(node: &Node) -> bool {
    let (log, config) = (&node.machine.log, &node.config);
    let (start, size) =
        node.machine.checkpoints.extent().map_or((0, 0), |(index, size)| (index + 1, size));
    let end = node.machine.applied.borrow().map_or(0, |index| index + 1);
    log.bytes(start..end) >= config.log_per_checkpoint(size)
        || end.saturating_sub(start) >= config.checkpoint_entries.max(size / 2048)
        || log.reencrypt_upto.is_some_and(|index| (start..end).contains(&index))
        || node.machine.read_view().needs_reencryption()
}

async fn purge(node: &Node) -> Result<(), String> {
    let (log, config, trigger) = (&node.machine.log, &node.config, node.raft.trigger());
    let index = |id: Option<LogId>| id.map(|id| id.index);
    let (known_to_raft, purged) = {
        let metrics = node.raft.metrics();
        let now = metrics.borrow_watched();
        (index(now.snapshot), index(now.purged))
    };
    if node.machine.checkpoints.extent().map(|(index, _)| index) > known_to_raft {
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
