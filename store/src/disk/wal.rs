//! Our types in `raft-log`, and opening it after a crash.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, mpsc::SyncSender},
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use raft_log::{
    Dump, DumpApi, RaftLog,
    codeq::{Decode, Encode},
};

use super::list;
use crate::{OpenError, format as pb};

pub type Wal = RaftLog<Types>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Types;

impl raft_log::Types for Types {
    /// ((term, leader), index)
    type LogId = ((u64, u64), u64);
    type LogPayload = pb::Entry;
    /// ((term, leader), committed)
    type Vote = ((u64, u64), bool);
    type Callback = SyncSender<io::Result<()>>;
    type UserData = ();

    fn log_index(id: &Self::LogId) -> u64 {
        id.1
    }

    fn payload_size(entry: &pb::Entry) -> u64 {
        entry.encoded_len() as u64
    }
}

pub fn to_wal(id: pb::LogId) -> ((u64, u64), u64) {
    ((id.term, id.leader), id.index)
}

pub fn from_wal(&((term, leader), index): &((u64, u64), u64)) -> pb::LogId {
    pb::LogId { term, leader, index }
}

/// The length is followed by its complement. A damaged length would otherwise look like a torn tail, and `raft-log`
/// would cut off all the acknowledged entries behind it.
impl Encode for pb::Entry {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        let bytes = Message::encode_to_vec(self);
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        writer.write_all(&length.to_be_bytes())?;
        writer.write_all(&(!length).to_be_bytes())?;
        writer.write_all(&bytes)?;
        Ok(8 + bytes.len())
    }
}

impl Decode for pb::Entry {
    fn decode<R: Read>(mut reader: R) -> io::Result<pb::Entry> {
        let length = <u32 as Decode>::decode(&mut reader)?;
        if <u32 as Decode>::decode(&mut reader)? != !length {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "an entry's length is damaged"));
        }
        let mut bytes = vec![0; length as usize];
        reader.read_exact(&mut bytes)?;
        Message::decode(Bytes::from(bytes))
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

pub fn files(folder: &Path) -> Result<Vec<PathBuf>, OpenError> {
    Ok(list(folder)?
        .iter()
        .filter(|name| name.ends_with(".wal"))
        .map(|name| folder.join(name))
        .collect())
}

pub fn open(folder: &Path, file_bytes: usize) -> Result<Wal, OpenError> {
    let mut config = raft_log::Config::new(folder.display());
    config.wal.chunk_max_size = Some(file_bytes);
    config.wal.read_buffer_size = Some(1 << 20);
    // The log's own thread forms the batches, and the entries are in its memory already.
    config.wal.flush_batch_wait = Some(Duration::ZERO);
    config.log_cache_max_items = Some(1024);
    config.log_cache_capacity = Some(1 << 20);
    let config = Arc::new(config);

    let mut opened = Wal::open(config.clone());
    if opened.as_ref().is_err_and(is_damage) && cut_trailing_zeros(folder)? {
        opened = Wal::open(config.clone());
    }
    opened.map_err(|cause| match is_damage(&cause) {
        true => OpenError::corrupt(&first_damaged(config).unwrap_or_else(|| folder.into()), cause),
        false => OpenError::Io { path: folder.into(), cause },
    })
}

fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof | Other)
}

/// A power cut can leave the last file longer than what reached it, with half a record before the zeros. Without the
/// zeros that is an ordinary torn tail. A whole record ends in a checksum, never in this many zeros.
fn cut_trailing_zeros(folder: &Path) -> Result<bool, OpenError> {
    const LEAST: usize = 16;
    let Some(path) = files(folder)?.pop() else { return Ok(false) };
    let content = std::fs::read(&path).map_err(OpenError::io(&path))?;
    let end = content.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    if content.len() - end < LEAST {
        return Ok(false);
    }
    tracing::warn!(?path, "cutting off a log record that was never completely written");
    let file = std::fs::File::options().write(true).open(&path);
    file.and_then(|file| file.set_len(end as u64)).map_err(OpenError::io(&path))?;
    Ok(true)
}

fn first_damaged(config: Arc<raft_log::Config>) -> Option<PathBuf> {
    let mut damaged = None;
    // The walk ends with the error that it was looking for.
    let _ = Dump::<Types>::new(config.clone()).ok()?.write_with(|chunk, _, record| {
        record.map(drop).inspect_err(|_| damaged = Some(config.wal.chunk_path(chunk).into()))
    });
    damaged
}
