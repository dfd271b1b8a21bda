//! The state in sled.
//!
//! sled is written behind: applying only notes which rows changed, and a flush writes their latest values, with the
//! applied index in its last batch. Nothing acknowledged rests on it. Its folder is trusted only when a clean stop
//! vouches for it, and is otherwise deleted unopened.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prost::Message;

use super::{folder, if_present, list, sync, write_atomically};
use crate::{
    BodyHash, OpenError,
    format::{self as pb, Content},
    state::{Effects, Loader, RowId, State},
};

/// Holds sled's folders: one, and for a while a second when a checkpoint replaces it.
const ROOT: &str = "state";
/// Present only while the member is stopped, and only if it stopped cleanly. Names the folder and its applied index.
const CLEAN: &str = "clean-stop";
/// Beyond these, whoever adds more has to flush first.
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;
const MAX_DIRTY_ROWS: usize = 1 << 18;
/// sled holds some 25 KB of garbage for each row until its batch is done, and is slow to give that back.
const BATCH_ROWS: usize = 256;

pub struct Tables {
    path: PathBuf,
    db: RwLock<Option<sled::Db>>,
    latest: Mutex<Latest>,
    /// Bodies to delete once no [`Cut`] can need them. Held throughout a flush, so that flushes do not overlap.
    collected: Mutex<HashSet<BodyHash>>,
    readers: Arc<()>,
    discarded: AtomicBool,
}

#[derive(Default)]
struct Latest {
    state: Arc<State>,
    dirty: HashSet<RowId>,
    /// Each with the number of the flush that will write it.
    unwritten: HashMap<BodyHash, (u64, Bytes)>,
    unwritten_bytes: usize,
    next_flush: u64,
}

/// A state whose bodies stay readable for as long as this lives.
pub struct Cut {
    pub state: Arc<State>,
    tables: Arc<Tables>,
    _reader: Arc<()>,
}

impl Cut {
    pub fn body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        self.state.body_in_memory(hash).cloned().map_or_else(|| self.tables.body(hash), Ok)
    }
}

impl Tables {
    /// An empty state in a new folder.
    pub fn create(data_dir: &Path) -> Result<Tables, OpenError> {
        let path = data_dir.join(ROOT).join(folder::random_id());
        folder::create(&path)?;
        Tables::open(path)
    }

    /// What a clean stop left, if there was one. Deletes all else.
    pub fn reopen(data_dir: &Path) -> Result<Option<Tables>, OpenError> {
        let marker = data_dir.join(CLEAN);
        let vouched = if_present(std::fs::read(&marker), &marker)?;
        if vouched.is_some() {
            std::fs::remove_file(&marker).map_err(OpenError::io(&marker))?;
            sync(data_dir)?;
        }
        let vouched = String::from_utf8_lossy(&vouched.unwrap_or_default()).into_owned();
        let mut found = None;
        for name in list(&data_dir.join(ROOT))? {
            let path = data_dir.join(ROOT).join(&name);
            if vouched.split(' ').next() == Some(&name) {
                match std::panic::catch_unwind(|| Tables::open(path.clone())?.load()) {
                    Ok(Ok(tables)) if tables.voucher() == vouched => {
                        found = Some(tables);
                        continue;
                    }
                    Ok(Err(error)) => {
                        tracing::warn!(%error, "rebuilding the state from the checkpoint and the log")
                    }
                    _ => tracing::warn!(
                        ?path,
                        "rebuilding a damaged state from the checkpoint and the log"
                    ),
                }
            }
            std::fs::remove_dir_all(&path)
                .or_else(|_| std::fs::remove_file(&path))
                .map_err(OpenError::io(&path))?;
        }
        Ok(found)
    }

    fn open(path: PathBuf) -> Result<Tables, OpenError> {
        let db = sled::Config::new()
            .path(&path)
            .cache_capacity(4 << 20)
            .open()
            .map_err(sled_error(&path))?;
        Ok(Tables {
            path,
            db: RwLock::new(Some(db)),
            latest: Mutex::default(),
            collected: Mutex::default(),
            readers: Arc::default(),
            discarded: AtomicBool::new(false),
        })
    }

    fn load(mut self) -> Result<Tables, OpenError> {
        let corrupt = |detail| OpenError::corrupt(&self.path, detail);
        let mut loader = Loader::default();
        for pair in self.with_db(|db| Ok(db.range(..RowId::BODIES)))? {
            let (_, value) = pair.map_err(sled_error(&self.path))?;
            loader
                .add(pb::Row::decode(&*value).map_err(|error| corrupt(error.to_string()))?)
                .map_err(corrupt)?;
        }
        for hash in loader.wanted() {
            loader.offer(hash, &self.body(&hash)?);
        }
        self.latest.get_mut().state = Arc::new(loader.finish().map_err(corrupt)?);
        Ok(self)
    }

    pub fn state(&self) -> Arc<State> {
        self.latest.lock().state.clone()
    }

    pub fn cut(self: &Arc<Tables>) -> Cut {
        // Counted before the state is taken: a flush that sees no reader then knows that later ones get its state or a
        // newer one.
        let reader = self.readers.clone();
        Cut { state: self.state(), tables: self.clone(), _reader: reader }
    }

    pub fn advance(&self, state: Arc<State>, effects: Effects) -> Result<(), OpenError> {
        let mut latest = self.latest.lock();
        let _previous = std::mem::replace(&mut latest.state, state);
        latest.dirty.insert(RowId::Head);
        latest.dirty.extend(effects.rows);
        for (hash, bytes) in effects.bodies {
            latest.unwritten_bytes += bytes.len();
            let flush = latest.next_flush;
            latest.unwritten.insert(hash, (flush, bytes));
        }
        let is_full =
            latest.unwritten_bytes > MAX_UNWRITTEN_BYTES || latest.dirty.len() > MAX_DIRTY_ROWS;
        drop(latest);
        if is_full { self.flush() } else { Ok(()) }
    }

    /// Takes a body from a checkpoint, whose state is yet to come. The caller holds a [`Cut`] meanwhile, or a flush
    /// would take the body for garbage.
    pub fn preload(&self, hash: BodyHash, bytes: Bytes) -> Result<(), OpenError> {
        self.advance(self.state(), Effects { rows: Vec::new(), bodies: vec![(hash, bytes)] })
    }

    pub fn flush(&self) -> Result<(), OpenError> {
        let mut collected = self.collected.lock();
        let mut latest = self.latest.lock();
        let (state, dirty) = (latest.state.clone(), std::mem::take(&mut latest.dirty));
        let bodies: Vec<_> =
            latest.unwritten.iter().map(|(hash, (_, bytes))| (*hash, bytes.clone())).collect();
        let this_flush = latest.next_flush;
        latest.next_flush += 1;
        latest.unwritten_bytes = 0;
        drop(latest);
        if dirty.is_empty() && collected.is_empty() {
            return Ok(());
        }

        let has_readers = Arc::strong_count(&self.readers) > 1;
        let encoded = |id: RowId| (id.to_key(), state.row(&id).map(|row| row.encode_to_vec()));
        let mut rows = Vec::new();
        for id in dirty {
            match id {
                RowId::Body(hash) => drop(collected.insert(hash)),
                RowId::Head => {}
                id => rows.push(id),
            }
        }
        let bodies = bodies.into_iter().filter(|(hash, _)| has_readers || state.has_body(hash));
        let bodies = bodies.map(|(hash, bytes)| {
            let row = pb::Row { content: Some(Content::Body(pb::Body::plain(hash, bytes))) };
            (RowId::Body(hash).to_key(), Some(row.encode_to_vec()))
        });
        let garbage = if has_readers { HashSet::new() } else { std::mem::take(&mut *collected) };
        let garbage = garbage.into_iter().filter(|hash| !state.has_body(hash));
        let garbage = garbage.map(|hash| (RowId::Body(hash).to_key(), None));
        self.write(
            bodies.chain(garbage).chain(rows.into_iter().chain([RowId::Head]).map(encoded)),
        )?;
        self.latest.lock().unwritten.retain(|_, (flush, _)| *flush > this_flush);
        Ok(())
    }

    /// Stores each value under its key, or removes the key if there is none.
    fn write(
        &self,
        rows: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    ) -> Result<(), OpenError> {
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let mut batch = sled::Batch::default();
            for (key, value) in rows.by_ref().take(BATCH_ROWS) {
                match value {
                    Some(value) => batch.insert(key, value),
                    None => batch.remove(key),
                }
            }
            self.with_db(|db| db.apply_batch(batch))?;
        }
        Ok(())
    }

    /// Any body of the latest state.
    pub fn body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        if let Some((_, bytes)) = self.latest.lock().unwritten.get(hash) {
            return Ok(bytes.clone());
        }
        let value = self.with_db(|db| db.get(RowId::Body(*hash).to_key()))?;
        let body = value.and_then(|value| match pb::Row::decode(&*value).ok()?.content? {
            Content::Body(body) => body.open(),
            _ => None,
        });
        let body = body.map(|(_, bytes)| bytes).filter(|bytes| BodyHash::of(bytes) == *hash);
        body.ok_or_else(|| {
            OpenError::corrupt(&self.path, format!("body {hash} is missing or damaged"))
        })
    }

    /// Deletes the folder when the last reader is done.
    pub fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
    }

    pub fn close(&self) {
        if self.db.write().take().is_none() {
            return;
        }
        // sled's background threads keep its file open, and locked, for a moment longer.
        let is_held =
            || File::open(self.path.join("db")).is_ok_and(|file| file.try_lock().is_err());
        let started = Instant::now();
        while is_held() && started.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Closes sled so that the next start can use it. sled's own flush does not reach the disk, so this syncs its files.
    pub fn close_cleanly(&self, data_dir: &Path) -> Result<(), OpenError> {
        self.flush()?;
        self.with_db(|db| db.flush())?;
        self.close();
        sync_tree(&self.path)?;
        write_atomically(&data_dir.join(CLEAN), self.voucher().as_bytes())
    }

    fn voucher(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        format!("{name} {}\n", self.state().applied_index().map_or(0, |index| index + 1))
    }

    fn with_db<T>(
        &self,
        action: impl FnOnce(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, OpenError> {
        let closed = || sled::Error::Io(std::io::Error::other("the store has stopped"));
        self.db.read().as_ref().ok_or_else(closed).and_then(action).map_err(sled_error(&self.path))
    }

    #[cfg(test)]
    pub fn row_count(&self) -> usize {
        self.with_db(|db| Ok(db.len())).unwrap()
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        if *self.discarded.get_mut() {
            self.close();
            // The next start deletes what this leaves.
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}

fn sled_error(path: &Path) -> impl Fn(sled::Error) -> OpenError + '_ {
    move |error| OpenError::Io { path: path.into(), cause: error.into() }
}

fn sync_tree(path: &Path) -> Result<(), OpenError> {
    if path.is_dir() {
        list(path)?.iter().try_for_each(|name| sync_tree(&path.join(name)))?;
    }
    // sled deletes obsolete files in the background.
    sync(path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
}
