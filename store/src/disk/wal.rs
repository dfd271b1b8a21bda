//! Our types in `raft-log`, and opening it after a crash.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, SyncSender},
    },
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use raft_log::{
    Dump, DumpApi, RaftLog,
    api::raft_log_writer::RaftLogWriter,
    codeq::{Decode, Encode},
};

use super::{list, sync, torn};
use crate::{Keys, OpenError, error::is_out_of_space, format as pb};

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
        // Grows with what is there, whatever the length claims.
        let mut bytes = Vec::with_capacity((length as usize).min(4 << 20));
        if reader.take(length.into()).read_to_end(&mut bytes)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Message::decode(Bytes::from(bytes))
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

pub fn files(folder: &Path) -> Result<Vec<PathBuf>, OpenError> {
    let names = list(folder)?.into_iter().filter(|name| name.ends_with(".wal"));
    Ok(names.map(|name| folder.join(name)).collect())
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
    // After truncating a torn tail, `raft-log` starts a new file. A second attempt finds no torn tail, and
    // needs no space.
    if opened.as_ref().is_err_and(is_out_of_space) {
        opened = Wal::open(config.clone());
    }
    if opened.as_ref().is_err_and(is_damage) && truncate_torn_append(folder, config.clone())? {
        opened = Wal::open(config.clone());
    }
    opened.map_err(|cause| match is_damage(&cause) {
        true => OpenError::corrupt(
            &first_damaged(config).map_or_else(|| folder.into(), |(path, _)| path),
            cause,
        ),
        false => OpenError::Io { path: folder.into(), cause },
    })
}

/// Starts a new file, so that all that is in the log now can be deleted by a purge.
pub fn roll_over(folder: &Path) -> Result<(), OpenError> {
    let mut wal = open(folder, 1)?;
    let Some(vote) = wal.log_state().vote().copied() else { return Ok(()) };
    let saved = wal.save_vote(vote).and_then(|_| flush(&mut wal, true)).and_then(wait);
    saved.map_err(OpenError::io(folder))
}

pub fn flush(wal: &mut Wal, sync: bool) -> io::Result<mpsc::Receiver<io::Result<()>>> {
    let (done, result) = mpsc::sync_channel(1);
    wal.flush(sync, Some(done))?;
    Ok(result)
}

pub fn wait(result: mpsc::Receiver<io::Result<()>>) -> io::Result<()> {
    result.recv().map_err(|_| io::Error::other("an earlier write to it failed"))?
}

/// How many bytes have been written to the log since it began. A file is named after the offset at which it starts.
pub fn end(wal: &Wal) -> u64 {
    wal.stat().open_chunk.global_end
}

/// Where each file starts, and its length.
fn spans(folder: &Path) -> Result<Vec<(PathBuf, u64, u64)>, OpenError> {
    let mut spans = Vec::new();
    for path in files(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Ok(start) = name.replace(|c: char| !c.is_ascii_digit(), "").parse() {
            let length = path.metadata().map_err(OpenError::io(&path))?.len();
            spans.push((path, start, length));
        }
    }
    Ok(spans)
}

/// Whether a write fell short of `end`, or the next file could not be made. If neither, what failed was a sync.
pub fn fell_short(folder: &Path, end: u64, file_bytes: usize) -> Result<bool, OpenError> {
    let spans = spans(folder)?;
    let ends = spans.iter().skip(1).map(|(_, start, _)| *start).chain([end]);
    let is_short = spans.iter().zip(ends).any(|((_, start, length), end)| start + length < end);
    Ok(is_short || spans.last().is_some_and(|(_, _, length)| *length >= file_bytes as u64))
}

/// Durably drops everything from that offset on.
pub fn truncate(folder: &Path, end: u64) -> Result<(), OpenError> {
    for (path, start, length) in spans(folder)?.into_iter().rev() {
        if start >= end {
            std::fs::remove_file(&path).map_err(OpenError::io(&path))?;
            sync(folder)?;
        } else if start + length > end {
            let file = std::fs::File::options().write(true).open(&path);
            let truncated =
                file.and_then(|file| file.set_len(end - start).and_then(|()| file.sync_all()));
            truncated.map_err(OpenError::io(&path))?;
        }
    }
    Ok(())
}

/// Encrypts the whole command, bound to its log id.
pub fn seal(mut entry: pb::Entry, keys: &Keys) -> pb::Entry {
    if let Some(pb::Payload::Proposal(proposal)) = &mut entry.payload {
        let command = std::mem::take(&mut proposal.command);
        proposal.command = keys.seal(&Message::encode_to_vec(&entry.id), command);
        proposal.key_id = keys.current().into();
    }
    entry
}

/// Decrypts the command, and says whether it was encrypted with another key than the current one.
pub fn unseal(
    mut entry: pb::Entry,
    keys: &Keys,
    path: &Path,
) -> Result<(pb::Entry, bool), OpenError> {
    let Some(pb::Payload::Proposal(proposal)) = &mut entry.payload else {
        return Ok((entry, false));
    };
    let (name, command) =
        (std::mem::take(&mut proposal.key_id), std::mem::take(&mut proposal.command));
    proposal.command = keys.open(path, &name, &Message::encode_to_vec(&entry.id), command)?;
    Ok((entry, name != keys.current()))
}

fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof | Other)
}

/// Cuts off the log at its first unreadable record, if that belongs to a torn append. Returns whether it did.
fn truncate_torn_append(folder: &Path, config: Arc<raft_log::Config>) -> Result<bool, OpenError> {
    let (Some((damaged, position)), Some((last, start, _))) =
        (first_damaged(config), spans(folder)?.pop())
    else {
        return Ok(false);
    };
    let content = std::fs::read(&last).map_err(OpenError::io(&last))?;
    if damaged != last || !torn::is_torn(folder, start, &content, position as usize) {
        return Ok(false);
    }
    tracing::warn!(path = ?last, "cutting off log records that were never completely written");
    truncate(folder, start + position).map(|()| true)
}

/// The file of the first unreadable record, and the record's position in it.
fn first_damaged(config: Arc<raft_log::Config>) -> Option<(PathBuf, u64)> {
    let (mut damaged, mut position) = (None, 0);
    // The walk ends with the error that it was looking for.
    let _ = Dump::<Types>::new(config.clone()).ok()?.write_with(|chunk, nth, record| {
        if nth == 0 {
            position = 0;
        }
        let path = || config.wal.chunk_path(chunk).into();
        let (segment, _) = record.inspect_err(|_| damaged = Some((path(), position)))?;
        position += segment.size;
        Ok(())
    });
    damaged
}
