//! The checkpoint: the whole state at one log index, in one checksummed file.
//!
//! Layout: [`MAGIC`], the format (u32), rows each behind its length (u32), a length of 0, and the SHA-256 of all that.
//! Numbers are big-endian. The head is the first row, and bodies are the last.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};

use super::{
    folder, if_present, list, replace,
    tables::{Cut, Tables},
};
use crate::{
    OpenError,
    format::{self as pb, Content, FORMAT},
    state::{Effects, Loader},
};

const MAGIC: &[u8; 8] = b"CHANCKPT";
const NAME: &str = "checkpoint";
const BUFFER_BYTES: usize = 1 << 20;

/// An open checkpoint file. It stays readable after a newer one has taken its name.
pub struct Checkpoint {
    pub file: File,
    pub path: PathBuf,
    /// Deleted on drop, unless it has been adopted.
    temporary: bool,
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        if self.temporary {
            // The next start deletes what this leaves.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

impl Checkpoint {
    pub fn write(&self, cut: &Cut) -> Result<(), OpenError> {
        let (mut file, mut sum) =
            (BufWriter::with_capacity(BUFFER_BYTES, &self.file), Sha256::new());
        let mut put = |bytes: &[u8]| {
            sum.update(bytes);
            file.write_all(bytes).map_err(OpenError::io(&self.path))
        };
        put(MAGIC)?;
        put(&FORMAT.to_be_bytes())?;
        let rows = cut.state.row_ids().into_iter().filter_map(|id| cut.state.row(&id)).map(Ok);
        let bodies = cut.state.body_hashes().map(|hash| {
            cut.body(&hash)
                .map(|bytes| pb::Row { content: Some(Content::Body(pb::Body::plain(hash, bytes))) })
        });
        for row in rows.chain(bodies) {
            let row = row?.encode_to_vec();
            put(&u32::try_from(row.len())
                .map_err(|error| OpenError::corrupt(&self.path, error))?
                .to_be_bytes())?;
            put(&row)?;
        }
        put(&[0; 4])?;
        file.write_all(&sum.finalize())
            .and_then(|()| file.flush())
            .map_err(OpenError::io(&self.path))
    }

    /// Reads the whole file, checks it, and returns its head.
    pub fn verify(&self) -> Result<pb::HeadRow, OpenError> {
        self.scan(|_| Ok(()))
    }

    /// Fills new tables with the checkpoint's state.
    pub fn load(&self, data_dir: &Path) -> Result<Arc<Tables>, OpenError> {
        let corrupt = |detail: String| OpenError::corrupt(&self.path, detail);
        let tables = Arc::new(Tables::create(data_dir)?);
        let _keeps_bodies = tables.cut();
        let mut loader = Loader::default();
        self.scan(|row| {
            let row = pb::Row::decode(row).map_err(|error| corrupt(error.to_string()))?;
            let Some(Content::Body(body)) = row.content else {
                return loader.add(row).map_err(corrupt);
            };
            let (hash, bytes) =
                body.open().ok_or_else(|| corrupt("a body in an unknown envelope".into()))?;
            loader.offer(hash, &bytes);
            tables.preload(hash, bytes)
        })?;
        let state = loader.finish().map_err(corrupt)?;
        let effects = Effects { rows: state.row_ids(), bodies: Vec::new() };
        tables.advance(Arc::new(state), effects)?;
        Ok(tables)
    }

    /// The rows are to be trusted only once this has returned `Ok`.
    fn scan(
        &self,
        mut each: impl FnMut(Bytes) -> Result<(), OpenError>,
    ) -> Result<pb::HeadRow, OpenError> {
        let mut reader = Reader::new(self)?;
        let (head, first) = reader.head()?;
        each(first)?;
        while let Some(row) = reader.row()? {
            each(row)?;
        }
        let sum = reader.sum.clone().finalize();
        if reader.take(32)? != sum[..] || reader.left != 0 {
            return Err(OpenError::corrupt(&self.path, "its checksum does not match"));
        }
        Ok(head)
    }
}

struct Reader<'a> {
    path: &'a Path,
    file: BufReader<&'a File>,
    left: u64,
    sum: Sha256,
}

impl<'a> Reader<'a> {
    fn new(checkpoint: &'a Checkpoint) -> Result<Reader<'a>, OpenError> {
        let (mut file, path) = (&checkpoint.file, &*checkpoint.path);
        let left = file.rewind().and_then(|()| file.metadata()).map_err(OpenError::io(path))?.len();
        let mut reader = Reader {
            path,
            file: BufReader::with_capacity(BUFFER_BYTES, file),
            left,
            sum: Sha256::new(),
        };
        if reader.take(8)? != MAGIC {
            return Err(OpenError::corrupt(path, "it does not begin as a checkpoint does"));
        }
        OpenError::check_format(path, reader.number()?)?;
        Ok(reader)
    }

    fn take(&mut self, length: u32) -> Result<Vec<u8>, OpenError> {
        let left = self.left.checked_sub(length.into());
        self.left = left.ok_or_else(|| OpenError::corrupt(self.path, "it ends too early"))?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes).map_err(OpenError::io(self.path))?;
        self.sum.update(&bytes);
        Ok(bytes)
    }

    fn number(&mut self) -> Result<u32, OpenError> {
        Ok(self.take(4)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    fn row(&mut self) -> Result<Option<Bytes>, OpenError> {
        match self.number()? {
            0 => Ok(None),
            length => Ok(Some(self.take(length)?.into())),
        }
    }

    fn head(&mut self) -> Result<(pb::HeadRow, Bytes), OpenError> {
        let row = self.row()?.unwrap_or_default();
        match pb::Row::decode(row.clone()) {
            Ok(pb::Row { content: Some(Content::Head(head)) }) => Ok((head, row)),
            _ => Err(OpenError::corrupt(self.path, "its head is missing")),
        }
    }
}

/// The data folder's one durable checkpoint.
pub struct Checkpoints {
    data_dir: PathBuf,
    /// Held while the file is replaced or opened, so that file and head agree.
    head: Mutex<Option<pb::HeadRow>>,
    /// Apart from `head`, so that asking never waits for the disk.
    extent: Mutex<Option<(u64, u64)>>,
}

impl Checkpoints {
    pub fn open(data_dir: &Path) -> Result<Checkpoints, OpenError> {
        for name in
            list(data_dir)?.iter().filter(|name| name.starts_with(NAME) && name.ends_with(".tmp"))
        {
            let path = data_dir.join(name);
            std::fs::remove_file(&path).map_err(OpenError::io(&path))?;
        }
        let checkpoints = Checkpoints {
            data_dir: data_dir.into(),
            head: Mutex::default(),
            extent: Mutex::default(),
        };
        if let Some(checkpoint) = checkpoints.open_file()? {
            let mut reader = Reader::new(&checkpoint)?;
            let (bytes, (head, _)) = (reader.left, reader.head()?);
            *checkpoints.extent.lock() = head.applied.map(|id| (id.index, bytes));
            *checkpoints.head.lock() = Some(head);
        }
        Ok(checkpoints)
    }

    pub fn path(&self) -> PathBuf {
        self.data_dir.join(NAME)
    }

    /// The last log index that it covers, and its size.
    pub fn extent(&self) -> Option<(u64, u64)> {
        *self.extent.lock()
    }

    pub fn current(&self) -> Result<Option<(pb::HeadRow, Checkpoint)>, OpenError> {
        let head = self.head.lock();
        Ok(head.clone().zip(self.open_file()?))
    }

    pub fn temporary(&self) -> Result<Checkpoint, OpenError> {
        let path = self.data_dir.join(format!("{NAME}-{}.tmp", folder::random_id()));
        let file = File::create_new(&path).map_err(OpenError::io(&path))?;
        Ok(Checkpoint { file, path, temporary: true })
    }

    /// Makes this the durable checkpoint, unless a later one is that already.
    pub fn adopt(
        &self,
        mut checkpoint: Checkpoint,
        head: pb::HeadRow,
    ) -> Result<Checkpoint, OpenError> {
        if !checkpoint.temporary {
            let mut copy = self.temporary()?;
            let copied = checkpoint
                .file
                .rewind()
                .and_then(|()| io::copy(&mut checkpoint.file, &mut copy.file));
            copied.map_err(OpenError::io(&copy.path))?;
            checkpoint = copy;
        }
        let synced = checkpoint.file.sync_all().and_then(|()| checkpoint.file.metadata());
        let bytes = synced.map_err(OpenError::io(&checkpoint.path))?.len();
        let index = head.applied.map(|id| id.index);
        let mut current = self.head.lock();
        if index >= self.extent().map(|(index, _)| index) {
            replace(&checkpoint.path, &self.path())?;
            (checkpoint.path, checkpoint.temporary) = (self.path(), false);
            *current = Some(head);
            *self.extent.lock() = index.map(|index| (index, bytes));
        }
        Ok(checkpoint)
    }

    fn open_file(&self) -> Result<Option<Checkpoint>, OpenError> {
        let path = self.path();
        Ok(if_present(File::open(&path), &path)?.map(|file| Checkpoint {
            file,
            path,
            temporary: false,
        }))
    }
}
