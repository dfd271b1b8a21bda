//! Reading an image. Its bodies stay in the file and are read on demand, so a start copies no history.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};

use super::image::{Kind, Location};
use crate::{
    BodyHash, Keys, MAX_TXN_BYTES, OpenError,
    format::{self as pb, Content},
    state::{State, loader::Loader},
};

const BUFFER_BYTES: usize = 256 << 10;
const MAX_ROW_BYTES: usize = MAX_TXN_BYTES + (1 << 20);

/// The bodies of one image. It stays readable after another file has taken its name.
pub struct ImageBodies {
    pub file: File,
    pub path: PathBuf,
    pub keys: Keys,
    pub locations: HashMap<BodyHash, Location>,
    /// Some body is not encrypted with the current key.
    pub needs_reencryption: bool,
}

impl ImageBodies {
    pub fn body(&self, hash: &BodyHash) -> Option<Result<Bytes, OpenError>> {
        let Location { offset, length } = *self.locations.get(hash)?;
        let mut row = vec![0; length as usize];
        let damaged = || OpenError::corrupt(&self.path, format!("body {hash} is damaged"));
        Some(match self.file.read_exact_at(&mut row, offset) {
            Ok(()) => self
                .decode(row.into())
                .filter(|body| BodyHash::of(body) == *hash)
                .ok_or_else(damaged),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(damaged()),
            Err(cause) => Err(OpenError::Io { path: self.path.clone(), cause }),
        })
    }

    fn decode(&self, row: Bytes) -> Option<Bytes> {
        let Content::Body(body) = pb::Row::decode(row).ok()?.content? else { return None };
        self.keys.open_body(&self.path, &body).ok()
    }
}

/// An image's file, read once from front to back.
pub struct Reader<'a> {
    path: &'a Path,
    file: BufReader<FromOffset<'a>>,
    pub size: u64,
    offset: u64,
    sum: Sha256,
    pub head: pb::HeadRow,
}

/// Reads without moving the file's own position, which its clones share.
struct FromOffset<'a>(&'a File, u64);

impl Read for FromOffset<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|count| self.1 += *count as u64)
    }
}

impl<'a> Reader<'a> {
    /// Reads as far as the head, which is unchecked until the rest has been read.
    pub fn new(kind: Kind, file: &'a File, path: &'a Path) -> Result<Reader<'a>, OpenError> {
        let size = file.metadata().map_err(OpenError::io(path))?.len();
        let file = BufReader::with_capacity(BUFFER_BYTES, FromOffset(file, 0));
        let mut reader =
            Reader { path, file, size, offset: 0, sum: Sha256::new(), head: Default::default() };
        if size < 8 || reader.take(8)? != kind.magic() {
            let kind = if kind == Kind::Backup { "backup" } else { "checkpoint" };
            return Err(OpenError::corrupt(path, format!("it does not begin as a {kind} does")));
        }
        OpenError::check_format(path, reader.read_u32()?)?;
        let length = reader.read_u32()?;
        match pb::Row::decode(&*reader.take(length)?) {
            Ok(pb::Row { content: Some(Content::Head(head)) }) => Ok(Reader { head, ..reader }),
            _ => Err(OpenError::corrupt(path, "its head is missing")),
        }
    }

    /// Checks the checksum, which needs no key.
    pub fn verify(mut self) -> Result<pb::HeadRow, OpenError> {
        while self.row()?.is_some() {}
        Ok(self.head)
    }

    /// Checks the checksum, and that these keys decrypt the bodies.
    pub fn verify_keys(self, keys: &Keys) -> Result<(), OpenError> {
        self.scan(keys, &State::default(), None).map(drop)
    }

    /// The new state shares the bodies that `known` has in memory.
    pub fn load(self, keys: &Keys, known: &State) -> Result<(State, ImageBodies), OpenError> {
        let (path, mut loader) = (self.path, Loader::default());
        let corrupt = |detail| OpenError::corrupt(path, detail);
        self.head.to_raft().map_err(|error| corrupt(error.to_string()))?;
        loader.add(Content::Head(self.head.clone()).into()).map_err(corrupt)?;
        let image = self.scan(keys, known, Some(&mut loader))?;
        let state = loader.finish().map_err(corrupt)?;
        let is_short = |(hash, size): &(BodyHash, u64)| {
            image.locations.get(hash).is_none_or(|location| u64::from(location.length) < *size)
        };
        match state.bodies.sizes().find(is_short) {
            Some((hash, _)) => Err(corrupt(format!("body {hash} is missing"))),
            None => Ok((state, image)),
        }
    }

    fn scan(
        mut self,
        keys: &Keys,
        known: &State,
        mut loader: Option<&mut Loader>,
    ) -> Result<ImageBodies, OpenError> {
        let path = self.path;
        let corrupt = |detail: String| OpenError::corrupt(path, detail);
        let (mut locations, mut seen_keys, mut undecryptable) =
            (HashMap::new(), HashSet::new(), None);
        while let Some(row) = self.row()? {
            if undecryptable.is_some() {
                // Reading goes on, since only the checksum tells a wrong key from damage.
                continue;
            }
            let location =
                Location { offset: self.offset - row.len() as u64, length: row.len() as u32 };
            let row = pb::Row::decode(row).map_err(|error| corrupt(error.to_string()))?;
            let body = match row.content {
                Some(Content::Body(body)) => body,
                Some(Content::Head(_)) => return Err(corrupt("it has two heads".into())),
                _ => {
                    loader.as_mut().map_or(Ok(()), |loader| loader.add(row)).map_err(corrupt)?;
                    continue;
                }
            };
            let hash = BodyHash::parse(&body.hash)
                .ok_or_else(|| corrupt("a body without a hash".into()))?;
            locations.insert(hash, location);
            let is_new_key =
                !seen_keys.contains(&body.key_id) && seen_keys.insert(body.key_id.clone());
            let wanting = loader.as_mut().filter(|loader| loader.wants(&hash));
            if is_new_key || wanting.is_some() {
                match (keys.open_body(path, &body), wanting) {
                    (Ok(bytes), Some(loader)) => {
                        loader.offer(hash, known.bodies.in_memory(&hash).unwrap_or(&bytes))
                    }
                    (opened, _) => undecryptable = opened.err(),
                }
            }
        }
        if let Some(undecryptable) = undecryptable {
            return Err(undecryptable);
        }
        let file = self.file.get_ref().0.try_clone().map_err(OpenError::io(path))?;
        let needs_reencryption = seen_keys.iter().any(|name| name != keys.current());
        let (path, keys) = (path.into(), keys.clone());
        Ok(ImageBodies { file, path, keys, locations, needs_reencryption })
    }

    /// `None` at the end, once the checksum has been found right.
    fn row(&mut self) -> Result<Option<Bytes>, OpenError> {
        let length = self.read_u32()?;
        if length > 0 {
            return Ok(Some(self.take(length)?.into()));
        }
        let sum = self.sum.clone().finalize();
        if self.take(32)? != sum[..] || self.offset != self.size {
            return Err(OpenError::corrupt(self.path, "its checksum does not match"));
        }
        Ok(None)
    }

    fn take(&mut self, length: u32) -> Result<Vec<u8>, OpenError> {
        self.offset += u64::from(length);
        if self.offset > self.size || length as usize > MAX_ROW_BYTES {
            let why = "it ends too early, or a length in it is damaged";
            return Err(OpenError::corrupt(self.path, why));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes).map_err(OpenError::io(self.path))?;
        self.sum.update(&bytes);
        Ok(bytes)
    }

    fn read_u32(&mut self) -> Result<u32, OpenError> {
        Ok(self.take(4)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }
}
