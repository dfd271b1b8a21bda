//! Tells an append that a power cut tore from damage to the log.
//!
//! Sectors that never reached the disk read as zeros, and later ones may have arrived. A torn append was never
//! acknowledged, so it can be cut off. Cutting off anything that was synced would lose acknowledged entries.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

const SECTOR: usize = 512;
/// A whole record ends in a checksum, never in this many zeros.
const TRAILING_ZEROS: usize = 16;

/// A file that notes the offset up to which the log is synced.
///
/// The file itself is never synced, and errors in writing it are ignored: it may say too little, but never too much.
pub struct SyncMark(Option<File>);

impl SyncMark {
    pub fn open(log: &Path) -> SyncMark {
        SyncMark(File::options().create(true).truncate(false).write(true).open(path(log)).ok())
    }

    pub fn set(&self, offset: u64) {
        if let Some(file) = &self.0 {
            let _ = file.write_all_at(&offset.to_be_bytes(), 0);
        }
    }
}

fn path(log: &Path) -> PathBuf {
    log.with_extension("synced")
}

/// Whether a torn append explains the unreadable record at `position` of the log's last file, which begins at the
/// log's offset `start`.
pub fn is_torn(log: &Path, start: u64, content: &[u8], position: usize) -> bool {
    let mark = std::fs::read(path(log)).ok().and_then(|bytes| bytes.try_into().ok());
    let is_unsynced = start + position as u64 >= mark.map_or(0, u64::from_be_bytes);
    let is_zero = |bytes: &[u8]| !bytes.is_empty() && bytes.iter().all(|byte| *byte == 0);
    let tail = content.get(position..).unwrap_or_default();
    let (first, rest) = tail.split_at(tail.len().min(SECTOR - position % SECTOR));
    let has_hole =
        is_zero(first) || rest.chunks(SECTOR).any(is_zero) || tail.ends_with(&[0; TRAILING_ZEROS]);
    is_unsynced && has_hole
}
