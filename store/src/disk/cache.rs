//! One folder of sled's. It is made by the first write, so a start needs no room on the disk.
//!
//! sled may block for good once the disk has refused it a write. So it lives on a thread of its own, and a call that
//! takes too long fails like any other.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Disk, folder, list, sync};
use crate::OpenError;

/// sled holds some 25 KB of garbage for each row until its batch is done, and is slow to give that back.
const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce(&sled::Result<sled::Db>) + Send>;

pub struct Cache {
    disk: Arc<Disk>,
    db: Mutex<(PathBuf, Db)>,
}

enum Db {
    Absent,
    /// Each caller waits for its job, which bounds the queue.
    Open(mpsc::Sender<Job>),
    Closed,
}

impl Cache {
    pub fn new(disk: Arc<Disk>, path: PathBuf) -> Cache {
        Cache { disk, db: Mutex::new((path, Db::Absent)) }
    }

    pub fn path(&self) -> PathBuf {
        self.db.lock().0.clone()
    }

    pub fn open(&self) -> Result<(), OpenError> {
        let (path, db @ Db::Absent) = &mut *self.db.lock() else { return Ok(()) };
        folder::create(path)?;
        let (settings, (jobs, queue)) = (sled::Config::new().path(&path), mpsc::channel::<Job>());
        let work = move || {
            let db = settings.cache_capacity(4 << 20).open();
            queue.iter().for_each(|job| job(&db));
        };
        std::thread::Builder::new()
            .name("store-sled".into())
            .spawn(work)
            .map_err(OpenError::start)?;
        *db = Db::Open(jobs);
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.db.lock().1, Db::Closed)
    }

    pub fn with<T: Send + 'static>(
        &self,
        action: impl FnOnce(&sled::Db) -> sled::Result<T> + Send + 'static,
    ) -> Result<T, OpenError> {
        let (done, result) = mpsc::channel();
        let job: Job =
            Box::new(move |db| drop(done.send(db.as_ref().map_err(Clone::clone).and_then(action))));
        // A job that is not taken is dropped, which ends the wait.
        match &self.db.lock().1 {
            Db::Open(jobs) => drop(jobs.send(job)),
            _ => drop(job),
        }
        let started = Instant::now();
        loop {
            match result.recv_timeout(PATIENCE_WHEN_FULL) {
                Ok(outcome) => return outcome.map_err(|error| self.error(error)),
                Err(RecvTimeoutError::Timeout)
                    if started.elapsed() < PATIENCE && !self.disk.space.is_full() => {}
                Err(_) => return Err(self.error(io::Error::other("sled does not answer").into())),
            }
        }
    }

    /// Stores each value under its key, or removes the key if there is none.
    pub fn write(
        &self,
        rows: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    ) -> Result<(), OpenError> {
        self.open()?;
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let (mut batch, mut bytes) = (sled::Batch::default(), 0);
            for (key, value) in rows.by_ref().take(BATCH_ROWS) {
                bytes += value.as_ref().map_or(0, Vec::len);
                match value {
                    Some(value) => batch.insert(key, value),
                    None => batch.remove(key),
                }
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            self.with(|db| db.apply_batch(batch))?;
        }
        Ok(())
    }

    /// Deletes the folder. The next write starts another, unless this is closed.
    pub fn clear(&self) {
        let old = {
            let (path, db) = &mut *self.db.lock();
            if matches!(db, Db::Open(_)) {
                *db = Db::Absent;
            }
            std::mem::replace(path, path.with_file_name(folder::random_id()))
        };
        wait_for_release(&old);
        // The next start deletes what this leaves.
        let _ = std::fs::remove_dir_all(old);
    }

    /// Says whether sled has let go of its files.
    pub fn close(&self) -> bool {
        let was_open = matches!(std::mem::replace(&mut self.db.lock().1, Db::Closed), Db::Open(_));
        !was_open || wait_for_release(&self.path())
    }

    /// sled's own flush does not reach the disk, so this syncs its files.
    pub fn close_durably(&self) -> Result<(), OpenError> {
        self.with(|db| db.flush())?;
        if !self.close() {
            return Err(self.error(io::Error::other("sled does not close").into()));
        }
        sync_tree(&self.path())
    }

    pub fn error(&self, error: sled::Error) -> OpenError {
        OpenError::Io { path: self.path(), cause: error.into() }
    }
}

/// sled's threads keep its file open, and locked, for a moment longer.
fn wait_for_release(path: &Path) -> bool {
    let started = Instant::now();
    while File::open(path.join("db")).is_ok_and(|file| file.try_lock().is_err()) {
        if started.elapsed() > Duration::from_secs(2) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

fn sync_tree(path: &Path) -> Result<(), OpenError> {
    if path.is_dir() {
        list(path)?.iter().try_for_each(|name| sync_tree(&path.join(name)))?;
    }
    // sled deletes obsolete files in the background.
    sync(path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
}
