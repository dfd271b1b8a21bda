//! The latest state, and where its bodies are: in memory, in the checkpoint, or, if newer than that, in sled.
//!
//! sled is written behind: applying only notes which rows changed, and a flush writes their latest values. Nothing
//! acknowledged rests on it. Its folder is trusted only when a clean stop vouches for it, and whenever it fails it is
//! deleted and filled again.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use super::{Disk, archive::Archive, cache::Cache, folder, log::Log};
use crate::{
    BodyHash, OpenError, format as pb,
    state::{Effects, RowId, State},
};

mod voucher;

/// Holds sled's folders: one, and for a while a second when a checkpoint replaces it.
const ROOT: &str = "state";
/// Beyond these, whoever adds more has to flush first.
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;
const MAX_DIRTY_ROWS: usize = 1 << 18;
/// How much of the backlog one flush takes on.
const BACKLOG_ROWS: usize = 1 << 13;

pub struct Tables {
    disk: Arc<Disk>,
    log: Arc<Log>,
    cache: Cache,
    latest: Mutex<Latest>,
    /// Held throughout a flush, so that flushes do not overlap.
    ledger: Mutex<Ledger>,
    readers: Arc<()>,
    discarded: AtomicBool,
}

#[derive(Default)]
struct Latest {
    state: Arc<State>,
    archive: Option<Arc<Archive>>,
    is_archive_new: bool,
    dirty: HashSet<RowId>,
    /// Each with the number of the flush that will write it.
    unwritten: HashMap<BodyHash, (u64, Bytes)>,
    unwritten_bytes: usize,
    next_flush: u64,
}

#[derive(Default)]
struct Ledger {
    /// The bodies in sled.
    stored: HashSet<BodyHash>,
    /// Those that may have become needless. They go once no [`Cut`] can need them.
    doubtful: HashSet<BodyHash>,
    /// Rows that sled has never had, being from a checkpoint.
    backlog: Option<Box<dyn Iterator<Item = RowId> + Send>>,
}

/// A state whose bodies stay readable for as long as this lives.
pub struct Cut {
    pub state: Arc<State>,
    archive: Option<Arc<Archive>>,
    tables: Option<(Arc<Tables>, Arc<()>)>,
}

impl Cut {
    /// For a state whose bodies are all in that image.
    pub fn of_image(state: State, archive: Archive) -> Cut {
        Cut { state: Arc::new(state), archive: Some(Arc::new(archive)), tables: None }
    }

    pub fn body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        let found = self.state.body_in_memory(hash).cloned().map(Ok);
        let found = found.or_else(|| self.archive.as_ref()?.body(hash));
        let found = found.or_else(|| Some(self.tables.as_ref()?.0.recent_body(hash)));
        found.unwrap_or_else(|| Err(OpenError::start(format!("body {hash} is in no file"))))
    }
}

impl Tables {
    /// The state of a checkpoint, or without one an empty state. Writes nothing.
    pub fn new(disk: Arc<Disk>, log: Arc<Log>, image: Option<(State, Archive)>) -> Tables {
        let (state, archive) = image.unzip();
        let state = Arc::new(state.unwrap_or_default());
        Tables {
            cache: Cache::new(disk.clone(), disk.path.join(ROOT).join(folder::random_id())),
            disk,
            log,
            ledger: Mutex::new(Ledger {
                backlog: Some(Box::new(state.row_ids())),
                ..Ledger::default()
            }),
            latest: Mutex::new(Latest {
                state,
                archive: archive.map(Arc::new),
                ..Latest::default()
            }),
            readers: Arc::default(),
            discarded: AtomicBool::new(false),
        }
    }

    pub fn state(&self) -> Arc<State> {
        self.latest.lock().state.clone()
    }

    pub fn cut(self: &Arc<Tables>) -> Cut {
        // Counted under the lock: a flush that sees no reader knows that later ones get its state or a newer one.
        let latest = self.latest.lock();
        let tables = Some((self.clone(), self.readers.clone()));
        Cut { state: latest.state.clone(), archive: latest.archive.clone(), tables }
    }

    pub fn advance(&self, state: Arc<State>, effects: Effects) {
        let mut latest = self.latest.lock();
        let previous = std::mem::replace(&mut latest.state, state);
        latest.dirty.insert(RowId::Head);
        latest.dirty.extend(effects.rows);
        latest.add_bodies(effects.bodies);
        drop((latest, previous));
    }

    /// Takes a newer checkpoint as the source of bodies. The caller still holds the [`Cut`] that it was written from.
    pub fn rebase(&self, archive: Archive) {
        let mut latest = self.latest.lock();
        let previous = latest.archive.replace(Arc::new(archive));
        latest.is_archive_new = true;
        drop((latest, previous));
    }

    pub fn has_stale_archive(&self) -> bool {
        self.latest.lock().archive.as_ref().is_some_and(|archive| archive.is_stale)
    }

    /// Flushes if too much has piled up.
    pub fn relieve(&self) {
        let latest = self.latest.lock();
        if latest.unwritten_bytes > MAX_UNWRITTEN_BYTES || latest.dirty.len() > MAX_DIRTY_ROWS {
            drop(latest);
            self.flush();
        }
    }

    /// Says whether sled now has all that there was. Without room on the disk it writes nothing.
    pub fn flush(&self) -> bool {
        let mut ledger = self.ledger.lock();
        self.write_behind(&mut ledger).unwrap_or_else(|error| {
            self.start_over(&mut ledger, &error);
            false
        })
    }

    fn write_behind(&self, ledger: &mut Ledger) -> Result<bool, OpenError> {
        let mut latest = self.latest.lock();
        let (state, archive) = (latest.state.clone(), latest.archive.clone());
        let has_readers = Arc::strong_count(&self.readers) > 1;
        let is_needed = |hash: &BodyHash| {
            state.has_body(hash) && !archive.as_ref().is_some_and(|it| it.has(hash))
        };
        latest.unwritten.retain(|hash, _| has_readers || is_needed(hash));
        let bodies: Vec<_> =
            latest.unwritten.iter().map(|(hash, (_, bytes))| (*hash, bytes.clone())).collect();
        let dirty = std::mem::take(&mut latest.dirty);
        let is_archive_new = std::mem::take(&mut latest.is_archive_new);
        let this_flush = latest.next_flush;
        (latest.next_flush, latest.unwritten_bytes) = (this_flush + 1, 0);
        drop(latest);

        if is_archive_new {
            ledger.doubtful.clone_from(&ledger.stored);
        }
        if dirty.is_empty()
            && bodies.is_empty()
            && ledger.doubtful.is_empty()
            && ledger.backlog.is_none()
        {
            return Ok(true);
        }
        let bytes = bodies.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
            + 512 * (dirty.len() + BACKLOG_ROWS);
        if !self.disk.space.has_room(2 * bytes as u64) {
            self.latest.lock().dirty.extend(dirty);
            return Ok(false);
        }
        let mut rows: Vec<RowId> = ledger.backlog.iter_mut().flatten().take(BACKLOG_ROWS).collect();
        ledger.backlog.take_if(|_| rows.len() < BACKLOG_ROWS);
        for id in dirty {
            match id {
                RowId::Body(hash) => drop(ledger.doubtful.insert(hash)),
                id => rows.push(id),
            }
        }
        ledger.stored.extend(bodies.iter().map(|(hash, _)| *hash));
        let mut garbage =
            if has_readers { HashSet::new() } else { std::mem::take(&mut ledger.doubtful) };
        garbage.retain(|hash| !is_needed(hash) && ledger.stored.remove(hash));

        let sealed =
            |(hash, bytes)| (RowId::Body(hash), Some(self.disk.keys.seal_body(hash, bytes)));
        let changes = bodies.into_iter().map(sealed);
        let changes = changes.chain(garbage.into_iter().map(|hash| (RowId::Body(hash), None)));
        let changes = changes.chain(rows.into_iter().map(|id| (id.clone(), state.row(&id))));
        self.cache
            .write(changes.map(|(id, row)| (id.to_key(), row.map(|it| it.encode_to_vec()))))?;
        self.latest.lock().unwritten.retain(|_, (flush, _)| *flush > this_flush);
        Ok(ledger.backlog.is_none())
    }

    /// Every body that the checkpoint lacks came in a log entry after it, and those entries are never purged.
    fn start_over(&self, ledger: &mut Ledger, error: &OpenError) {
        if self.cache.is_closed() {
            return;
        }
        tracing::warn!(%error, "sled has failed, and is filled again from the checkpoint and the log");
        if error.is_no_room() {
            self.disk.space.ran_out();
        }
        let mut bodies = Vec::new();
        for entry in self.log.read(0..u64::MAX, u64::MAX) {
            if let Some(pb::Payload::Proposal(proposal)) = entry.payload
                && let Ok(pb::Command { action: Some(pb::Action::Txn(txn)), .. }) =
                    Message::decode(proposal.command)
            {
                bodies.extend(txn.bodies.iter().filter_map(pb::Body::open));
            }
        }
        self.latest.lock().add_bodies(bodies);
        self.cache.clear();
        *ledger = Ledger { backlog: Some(Box::new(self.state().row_ids())), ..Ledger::default() };
    }

    /// A body that is newer than the checkpoint.
    fn recent_body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        self.stored_body(hash).or_else(|_| {
            let mut ledger = self.ledger.lock();
            self.stored_body(hash).or_else(|error| {
                self.start_over(&mut ledger, &error);
                self.stored_body(hash)
            })
        })
    }

    fn stored_body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        if let Some((_, bytes)) = self.latest.lock().unwritten.get(hash) {
            return Ok(bytes.clone());
        }
        let key = RowId::Body(*hash).to_key();
        let row = self.cache.with(|db| db.get(key))?;
        let body = row.and_then(|row| self.disk.keys.read_body(hash, Bytes::copy_from_slice(&row)));
        body.ok_or_else(|| {
            OpenError::corrupt(&self.cache.path(), format!("body {hash} is missing or damaged"))
        })
    }

    /// Deletes the folder when the last reader is done.
    pub fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
    }

    pub fn close(&self) {
        self.cache.close();
    }

    #[cfg(test)]
    pub fn cache(&self) -> &Cache {
        &self.cache
    }
}

impl Latest {
    fn add_bodies(&mut self, bodies: Vec<(BodyHash, Bytes)>) {
        for (hash, bytes) in bodies {
            self.unwritten_bytes += bytes.len();
            self.unwritten.insert(hash, (self.next_flush, bytes));
        }
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        if *self.discarded.get_mut() {
            self.cache.clear();
        }
    }
}
