//! The log as openraft sees it.

use std::{
    io,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use tokio::sync::oneshot;

use crate::{
    disk::{
        log::Log,
        writer::{Synced, closed},
    },
    format as pb,
    raft_types::{Entry, LogId, Types, Vote},
};

/// The most that goes to a follower in one call, unless one entry alone is larger.
pub const MAX_BATCH_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Handle(pub Arc<Log>);

async fn durably(change: impl FnOnce(Synced) -> io::Result<()>) -> io::Result<()> {
    let (synced, result) = oneshot::channel();
    change(Box::new(|outcome| drop(synced.send(outcome))))?;
    result.await.map_err(|_| closed())?
}

impl RaftLogReader<Types> for Handle {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.0.read(start..end, u64::MAX).into_iter().map(pb::Entry::into_raft).collect()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.0.read(start..end, MAX_BATCH_BYTES).into_iter().map(pb::Entry::into_raft).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.vote().map(Into::into))
    }
}

impl RaftLogStorage<Types> for Handle {
    type LogReader = Handle;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = self.0.bounds();
        let (last_purged_log_id, last_log_id) = (purged.map(Into::into), last.map(Into::into));
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Handle {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        durably(|synced| self.0.save_vote((*vote).into(), synced)).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        committed.map_or(Ok(()), |id| self.0.save_committed(id.into()))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.0.committed().map(Into::into))
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries = entries.into_iter().map(Into::into).collect();
        self.0.append(entries, Box::new(|outcome| flushed.io_completed(outcome)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        // This must be durable at once: a checkpoint that contradicts these entries may be installed next.
        durably(|synced| self.0.truncate_from(last.map_or(0, |id| id.index + 1), synced)).await
    }

    /// openraft purges only what a checkpoint covers, and we report a checkpoint only when it is durable.
    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.0.purge(upto.into())
    }
}
