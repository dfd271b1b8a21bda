//! The checkpoint: an image of the state at one log index. It is also where old bodies are read from.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    Disk, folder, if_present,
    image::Kind,
    image_encoder::Encoder,
    image_reader::{ImageBodies, Reader},
    list,
    log::Log,
    read_view::ReadView,
    replace,
};
use crate::{OpenError, format as pb, state::State};

const NAME: &str = "checkpoint";
/// One sync at the end would hold up the log's syncs behind a gigabyte of dirty pages.
const SYNC_BYTES: usize = 16 << 20;

/// An open checkpoint file. It stays readable after a newer one has taken its name.
pub struct Checkpoint {
    pub file: File,
    pub path: PathBuf,
    /// Deleted on drop, unless it has been adopted.
    temporary: bool,
    unsynced: usize,
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        if self.temporary {
            // If this fails, the next start deletes the file.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

impl Checkpoint {
    pub fn reader(&self) -> Result<Reader<'_>, OpenError> {
        Reader::new(Kind::Checkpoint, &self.file, &self.path)
    }

    pub fn append(&mut self, chunk: &[u8]) -> Result<(), OpenError> {
        self.file.write_all(chunk).map_err(OpenError::io(&self.path))?;
        self.unsynced += chunk.len();
        if self.unsynced >= SYNC_BYTES {
            self.unsynced = 0;
            self.file.sync_data().map_err(OpenError::io(&self.path))?;
        }
        Ok(())
    }
}

/// The data folder's one durable checkpoint.
pub struct Checkpoints {
    disk: Arc<Disk>,
    /// Held while the file is replaced or opened, so that file and head agree.
    head: Mutex<Option<pb::HeadRow>>,
    /// Has a lock of its own, so that reading it never waits for the disk.
    extent: Mutex<Option<(u64, u64)>>,
}

impl Checkpoints {
    pub fn open(disk: Arc<Disk>, log: &Log) -> Result<Checkpoints, OpenError> {
        let is_temporary = |name: &&String| name.starts_with(NAME) && name.ends_with(".tmp");
        for name in list(&disk.path)?.iter().filter(is_temporary) {
            let path = disk.path.join(name);
            std::fs::remove_file(&path).map_err(OpenError::io(&path))?;
        }
        let checkpoints = Checkpoints { disk, head: Mutex::default(), extent: Mutex::default() };
        if let Some(checkpoint) = checkpoints.open_file()? {
            let Reader { head, size, .. } = checkpoint.reader()?;
            *checkpoints.extent.lock() = head.applied.map(|id| (id.index, size));
            *checkpoints.head.lock() = Some(head);
        }
        let covered = checkpoints.extent().map(|(index, _)| index);
        if log.bounds().0.map(|purged| purged.index) > covered {
            let why = "it is missing, or older than the start of the log";
            return Err(OpenError::corrupt(&checkpoints.path(), why));
        }
        Ok(checkpoints)
    }

    pub fn path(&self) -> PathBuf {
        self.disk.path.join(NAME)
    }

    /// The last log index that the checkpoint covers, and its size.
    pub fn extent(&self) -> Option<(u64, u64)> {
        *self.extent.lock()
    }

    pub fn current(&self) -> Result<Option<(pb::HeadRow, Checkpoint)>, OpenError> {
        let head = self.head.lock();
        match (head.clone(), self.open_file()?) {
            (Some(_), None) => Err(OpenError::corrupt(&self.path(), "it has been deleted")),
            (head, file) => Ok(head.zip(file)),
        }
    }

    /// Returns the empty state if there is no checkpoint.
    pub fn load(&self) -> Result<ReadView, OpenError> {
        let Some(checkpoint) = self.open_file()? else { return Ok(ReadView::default()) };
        let (state, image) = checkpoint.reader()?.load(&self.disk.keys, &State::default())?;
        Ok(ReadView::from_image(state, image))
    }

    pub fn temporary(&self) -> Result<Checkpoint, OpenError> {
        let path = self.disk.path.join(format!("{NAME}-{}.tmp", folder::random_id()));
        let file = File::create_new(&path).map_err(OpenError::io(&path))?;
        Ok(Checkpoint { file, path, temporary: true, unsynced: 0 })
    }

    /// Writes and adopts a checkpoint, unless it stops being wanted.
    pub fn take(
        &self,
        view: ReadView,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<ImageBodies>, OpenError> {
        let (head, keys, mut checkpoint) =
            (view.state.head(), self.disk.keys.clone(), self.temporary()?);
        let mut encoder = Encoder::new(Kind::Checkpoint, view, head.clone(), keys.clone());
        while let Some(chunk) = encoder.next_chunk()? {
            if !is_wanted() {
                return Ok(None);
            }
            checkpoint.append(&chunk)?;
        }
        let file = checkpoint.file.try_clone().map_err(OpenError::io(&checkpoint.path))?;
        self.adopt(checkpoint, head)?;
        let (path, locations) = (self.path(), encoder.locations);
        Ok(Some(ImageBodies { file, path, keys, locations, needs_reencryption: false }))
    }

    /// Makes this the durable checkpoint, unless the current one is later.
    pub fn adopt(&self, mut checkpoint: Checkpoint, head: pb::HeadRow) -> Result<(), OpenError> {
        if !checkpoint.temporary {
            let mut copy = self.temporary()?;
            let source = &mut checkpoint.file;
            let copied = source.rewind().and_then(|()| io::copy(source, &mut copy.file));
            copied.map_err(OpenError::io(&copy.path))?;
            checkpoint = copy;
        }
        let synced = checkpoint.file.sync_all().and_then(|()| checkpoint.file.metadata());
        let bytes = synced.map_err(OpenError::io(&checkpoint.path))?.len();
        let index = head.applied.map(|id| id.index);
        let mut current = self.head.lock();
        if index >= self.extent().map(|(index, _)| index) {
            replace(&checkpoint.path, &self.path())?;
            checkpoint.temporary = false;
            *current = Some(head);
            *self.extent.lock() = index.map(|index| (index, bytes));
        }
        Ok(())
    }

    fn open_file(&self) -> Result<Option<Checkpoint>, OpenError> {
        let path = self.path();
        let file = if_present(File::open(&path), &path)?;
        Ok(file.map(|file| Checkpoint { file, path, temporary: false, unsynced: 0 }))
    }
}
