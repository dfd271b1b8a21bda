//! The thread that writes the log: whatever has queued up, with one sync for all of it.
//!
//! A write that finds the disk full is undone, and repeated until there is space. Any other error is fatal, and so is a
//! failed sync, whatever its cause: after one, nothing is known about what the file holds.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use prometheus::Histogram;
use prost::Message;
use raft_log::api::raft_log_writer::RaftLogWriter;
use tokio::sync::watch;

use super::{
    Disk,
    torn::SyncMark,
    wal::{self, Wal, flush, to_wal, wait},
};
use crate::{
    error::is_out_of_space,
    format::{Entry, LogId, Vote},
    health::Health,
};

const SPACE_PAUSE: Duration = Duration::from_millis(200);

/// Called once the change is on disk, or never will be.
pub type Synced = Box<dyn FnOnce(io::Result<()>) + Send>;

pub fn closed() -> io::Error {
    io::Error::other("the log is closed")
}

pub enum Change {
    Append(Vec<Entry>),
    Vote(Vote),
    Commit(LogId),
    TruncateFrom(u64),
    Purge(LogId),
}

pub struct Writer {
    pub disk: Arc<Disk>,
    pub path: PathBuf,
    pub file_bytes: usize,
    /// Where the last batch that succeeded ends, counted over all files.
    pub end: u64,
    pub sync_mark: SyncMark,
    pub written: watch::Sender<Option<u64>>,
    pub fsync_seconds: Histogram,
    pub health: Arc<Health>,
}

impl Writer {
    pub fn run(mut self, wal: Wal, changes: &mpsc::Receiver<(Change, Option<Synced>)>) {
        let mut wal = Some(wal);
        while let Ok(first) = changes.recv() {
            let (batch, waiting): (Vec<_>, Vec<_>) =
                std::iter::once(first).chain(changes.try_iter()).unzip();
            let result = self.persist(&mut wal, &batch, waiting.iter().any(Option::is_some));
            let result = result.inspect_err(|error| self.fail(error));
            let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
            for synced in waiting.into_iter().flatten() {
                synced(result.as_ref().copied().map_err(copy));
            }
            if result.is_err() {
                return;
            }
        }
        if let Some(Err(error)) = wal.as_mut().map(|wal| flush(wal, true).and_then(wait)) {
            self.fail(&error);
        }
    }

    fn fail(&self, error: &io::Error) {
        // A member that is told to stop while it waits for disk space has not failed.
        if !self.disk.space.is_log_waiting() || !self.health.stopping.is_cancelled() {
            self.health.fail(format!(
                "cannot write the log in {:?}: {error}; repair the disk and restart, or replace this member",
                self.path
            ));
        }
    }

    fn persist(&mut self, slot: &mut Option<Wal>, batch: &[Change], sync: bool) -> io::Result<()> {
        loop {
            if let Some(wal) = slot {
                let Err(error) = self.write(wal, batch, sync) else {
                    self.disk.space.set_log_waiting(false);
                    return Ok(());
                };
                // The worker has the first error. Later errors only say that there was one.
                let (error, wanted) =
                    (wal.wait_worker_idle().err().unwrap_or(error), wal::end(wal));
                *slot = None;
                if !is_out_of_space(&error)
                    || !wal::fell_short(&self.path, wanted, self.file_bytes).unwrap_or(false)
                {
                    return Err(error);
                }
                wal::truncate(&self.path, self.end).map_err(io::Error::other)?;
            }
            let is_repeat = self.disk.space.set_log_waiting(true);
            self.disk.space.mark_full();
            let bytes = batch.iter().map(Change::bytes).sum();
            // Opening reads the whole log, so it waits until the batch is likely to fit.
            if is_repeat || !self.disk.space.fits(bytes) {
                self.wait_for_space(bytes)?;
            }
            match wal::open(&self.path, self.file_bytes) {
                Ok(wal) => (self.end, *slot) = (wal::end(&wal), Some(wal)),
                Err(error) if error.is_out_of_space() => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }

    fn wait_for_space(&self, bytes: u64) -> io::Result<()> {
        loop {
            std::thread::sleep(SPACE_PAUSE);
            if self.health.stopping.is_cancelled() {
                return Err(closed());
            }
            if self.disk.space.fits(bytes) {
                return Ok(());
            }
        }
    }

    fn write(&mut self, wal: &mut Wal, batch: &[Change], sync: bool) -> io::Result<()> {
        let started = Instant::now();
        let mut committed = None;
        for change in batch {
            match change {
                Change::Append(entries) => {
                    let sealed =
                        entries.iter().map(|entry| wal::seal(entry.clone(), &self.disk.keys));
                    wal.append(sealed.map(|entry| (to_wal(entry.id), entry)))?
                }
                Change::Vote(vote) => wal.save_vote(((vote.term, vote.leader), vote.committed))?,
                Change::TruncateFrom(index) => wal.truncate(*index)?,
                Change::Purge(upto) => wal.purge(to_wal(*upto))?,
                Change::Commit(id) => {
                    committed = Some(id.index);
                    wal.commit(to_wal(*id))?
                }
            };
        }
        let written = committed.map(|_| flush(wal, false)).transpose()?;
        let synced = sync.then(|| flush(wal, true)).transpose()?;
        if let Some(written) = written {
            wait(written)?;
            self.written.send_replace(committed);
        }
        if let Some(synced) = synced {
            wait(synced)?;
            self.sync_mark.set(wal::end(wal));
            self.fsync_seconds.observe(started.elapsed().as_secs_f64());
        }
        self.end = wal::end(wal);
        Ok(())
    }
}

impl Change {
    fn bytes(&self) -> u64 {
        let entries = if let Change::Append(entries) = self { &entries[..] } else { &[] };
        64 + entries.iter().map(|entry| entry.encoded_len() as u64 + 128).sum::<u64>()
    }
}
