//! A backup of a running member.

use std::{io, sync::Arc};

use futures_util::{StreamExt, stream};

use super::Member;
use crate::{ReadError, backup, backup::Backup};

/// Each keeps a state, and the checkpoint of its time, from being freed.
pub const MAX_BACKUPS: usize = 4;

impl Member {
    /// Runs on the caller's runtime, and holds no thread while the caller is not reading.
    pub async fn backup(self: Arc<Member>, stale: bool) -> Result<Backup, ReadError> {
        if !stale {
            self.read(self.config.leader_wait).await?;
        } else if self.machine.state().epoch == 0 {
            return Err(ReadError::Unavailable("this member has no data yet: ask another".into()));
        }
        let busy = |_| {
            ReadError::Unavailable(format!(
                "{MAX_BACKUPS} backups are under way here: wait for one to end"
            ))
        };
        let place = self.backups.clone().try_acquire_owned().map_err(busy)?;
        let (cluster, keys) = (self.peers.cluster().to_owned(), self.folder.disk.keys.clone());
        let (info, encoder) =
            self.clone().read_disk(|cut| Ok(backup::begin(cut, cluster, keys))).await?;
        let chunks =
            stream::try_unfold((encoder, self, place), |(mut encoder, member, place)| async move {
                let (piece, encoder) =
                    tokio::task::spawn_blocking(move || (encoder.piece(), encoder)).await?;
                let piece = piece.map_err(|error| io::Error::other(member.read_error(error)))?;
                Ok(piece.map(|piece| (piece, (encoder, member, place))))
            });
        Ok(Backup { info, chunks: chunks.boxed() })
    }
}
