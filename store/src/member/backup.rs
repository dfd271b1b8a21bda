//! A backup of a running member.

use std::{
    io,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::Member;
use crate::{ReadError, backup, backup::Backup, disk::image::Encoder};

/// Each keeps a state, and the checkpoint of its time, from being freed.
const MAX_BACKUPS: usize = 4;

/// Empty once the backup has been given up.
type Slot = Mutex<Option<Encoder>>;

/// The backups under way, each with the bytes that had been applied at its start.
#[derive(Default)]
pub(super) struct Backups(Mutex<Vec<(u64, Weak<Slot>)>>);

impl Backups {
    fn begin(&self, applied_bytes: u64) -> Option<Arc<Slot>> {
        let (mut running, slot) = (self.0.lock(), Arc::default());
        running.retain(|(_, slot)| slot.strong_count() > 0);
        let has_room = running.len() < MAX_BACKUPS;
        has_room.then(|| running.push((applied_bytes, Arc::downgrade(&slot)))).map(|()| slot)
    }

    /// One that is making a piece at this moment is left for the next call.
    pub fn give_up(&self, is_too_old: impl Fn(u64) -> bool) {
        for (_, slot) in self.0.lock().iter().filter(|(start, _)| is_too_old(*start)) {
            drop(slot.upgrade().and_then(|slot| slot.try_lock()?.take()));
        }
    }
}

impl Member {
    /// Runs on the caller's runtime, and holds no thread while the caller is not reading.
    pub async fn backup(self: Arc<Member>, stale: bool) -> Result<Backup, ReadError> {
        if !stale {
            self.read(self.config.leader_wait).await?;
        } else if self.machine.state().epoch == 0 {
            return Err(ReadError::Unavailable("this member has no data yet: ask another".into()));
        }
        let busy = || {
            ReadError::Unavailable(format!(
                "{MAX_BACKUPS} backups are under way here: wait for one to end"
            ))
        };
        let slot = self.backups.begin(self.machine.applied_bytes.load(Relaxed)).ok_or_else(busy)?;
        let (cluster, keys) = (self.peers.cluster().to_owned(), self.folder.disk.keys.clone());
        let now_ms = self.machine.clock.now_ms();
        let begin = move |cut| Ok(backup::begin(cut, cluster, keys, now_ms));
        let (info, encoder) = self.clone().read_disk(begin).await?;
        *slot.lock() = Some(encoder);
        let chunks = stream::try_unfold((slot, self), |(slot, member)| async move {
            let source = slot.clone();
            let piece =
                tokio::task::spawn_blocking(move || source.lock().as_mut().map(Encoder::piece));
            let piece = piece.await?.ok_or_else(|| {
                io::Error::other("the backup was read too slowly to keep its data: take it again")
            })?;
            let piece = piece.map_err(|error| io::Error::other(member.read_error(error)))?;
            Ok(piece.map(|piece| (piece, (slot, member))))
        });
        Ok(Backup { info, chunks: chunks.boxed() })
    }

    /// What a backup alone keeps in memory grows with the writes that pass it.
    pub(super) fn give_up_slow_backups(&self) {
        let (now, limit) = (self.machine.applied_bytes.load(Relaxed), self.config.memory_bytes / 8);
        self.backups.give_up(|start| now.saturating_sub(start) > limit);
    }
}
