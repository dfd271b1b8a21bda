//! Backups of a running member.

use std::{
    io,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::read::Reader;
use crate::{
    Config, Keys, ReadError, backup, backup::Backup, disk::image_encoder::Encoder, peer::Peers,
    raft::machine::StateMachine,
};

/// Each backup keeps one state in memory, and the checkpoint of its time on the disk.
const MAX_BACKUPS: usize = 4;

/// Empty once the backup has been aborted.
type Slot = Mutex<Option<Encoder>>;

pub struct Backups {
    pub config: Arc<Config>,
    pub keys: Keys,
    pub machine: Arc<StateMachine>,
    pub peers: Arc<Peers>,
    pub reader: Arc<Reader>,
    /// The backups under way, each with the bytes of log that had been applied at its start.
    pub running: Mutex<Vec<(u64, Weak<Slot>)>>,
}

impl Backups {
    /// Runs on the caller's runtime, and holds no thread while the caller is not reading.
    pub async fn take(&self, stale: bool) -> Result<Backup, ReadError> {
        if !stale {
            self.reader.read(self.config.leader_wait).await?;
        } else if self.machine.state().epoch == 0 {
            return Err(ReadError::Unavailable("this member has no data yet: ask another".into()));
        }
        let slot = self.register(self.machine.applied_bytes.load(Relaxed))?;
        let (cluster, keys) = (self.peers.cluster_id().to_owned(), self.keys.clone());
        let now_ms = self.machine.clock.now_ms();
        let begin = move |view| Ok(backup::begin(view, cluster, keys, now_ms));
        let (info, encoder) = self.reader.clone().read_disk(begin).await?;
        *slot.lock() = Some(encoder);
        let chunks = stream::try_unfold((slot, self.reader.clone()), |(slot, reader)| async move {
            let source = slot.clone();
            let chunk = tokio::task::spawn_blocking(move || {
                source.lock().as_mut().map(Encoder::next_chunk)
            });
            let chunk = chunk.await?.ok_or_else(|| {
                io::Error::other("the backup was read too slowly to keep its data: take it again")
            })?;
            let chunk = chunk.map_err(|error| io::Error::other(reader.read_error(error)))?;
            Ok(chunk.map(|chunk| (chunk, (slot, reader))))
        });
        Ok(Backup { info, chunks: chunks.boxed() })
    }

    /// Bounds the memory that only backups hold, which grows with every write since their start.
    pub fn abort_slow(&self) {
        let (now, limit) = (self.machine.applied_bytes.load(Relaxed), self.config.memory_bytes / 8);
        self.abort_if(|start| now.saturating_sub(start) > limit);
    }

    pub fn abort_all(&self) {
        self.abort_if(|_| true);
    }

    /// A backup that is encoding a chunk at this moment is left for the next call.
    fn abort_if(&self, is_too_old: impl Fn(u64) -> bool) {
        for (_, slot) in self.running.lock().iter().filter(|(start, _)| is_too_old(*start)) {
            drop(slot.upgrade().and_then(|slot| slot.try_lock()?.take()));
        }
    }

    fn register(&self, applied_bytes: u64) -> Result<Arc<Slot>, ReadError> {
        let (mut running, slot) = (self.running.lock(), Arc::default());
        running.retain(|(_, slot)| slot.strong_count() > 0);
        if running.len() >= MAX_BACKUPS {
            return Err(ReadError::Unavailable(format!(
                "{MAX_BACKUPS} backups are under way here: wait for one to end"
            )));
        }
        running.push((applied_bytes, Arc::downgrade(&slot)));
        Ok(slot)
    }
}
