//! Backups of a running member.

use std::{
    io,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::{node::Node, read::Reader};
use crate::{
    ReadError,
    backup::{Backup, begin},
    disk::image_encoder::Encoder,
};

/// Each backup keeps one state in memory, and the checkpoint of its time on the disk.
const MAX_BACKUPS: usize = 4;

/// Empty once the backup has been aborted.
type Slot = Mutex<Option<Encoder>>;

pub struct Backups {
    node: Arc<Node>,
    reader: Arc<Reader>,
    /// The backups under way, each with the bytes of log that had been applied at its start.
    running: Mutex<Vec<(u64, Weak<Slot>)>>,
}

impl Backups {
    pub fn new(node: Arc<Node>, reader: Arc<Reader>) -> Arc<Backups> {
        Arc::new(Backups { node, reader, running: Mutex::default() })
    }

    /// Runs on the caller's runtime, and holds no thread while the caller is not reading.
    pub async fn take(&self, stale: bool) -> Result<Backup, ReadError> {
        if !stale {
            self.reader.read(self.node.config.leader_wait).await?;
        } else if self.node.machine.state().epoch == 0 {
            return Err(ReadError::Unavailable("this member has no data yet: ask another".into()));
        }
        let slot = self.register(self.node.machine.applied_bytes.load(Relaxed))?;
        let cluster = self.node.peers.cluster_id().to_owned();
        let keys = self.node.folder.disk.keys.clone();
        let now_ms = self.node.machine.clock.now_ms();
        let start = move |view| Ok(begin(view, cluster, keys, now_ms));
        let (info, encoder) = self.reader.clone().read_disk(start).await?;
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
        let now = self.node.machine.applied_bytes.load(Relaxed);
        self.abort_if(|start| now.saturating_sub(start) > self.node.config.memory_bytes / 8);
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
            let why = format!("{MAX_BACKUPS} backups are under way here: wait for one to end");
            return Err(ReadError::Unavailable(why));
        }
        running.push((applied_bytes, Arc::downgrade(&slot)));
        Ok(slot)
    }
}
