//! How much free space the data folder's disk has.
//!
//! A reserve file is kept while there is space, and deleted when there is none. That leaves enough for votes, commit
//! marks and the writes already under way, so that a cluster on full disks still elects a leader and answers reads.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use crate::error::is_out_of_space;

pub const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;
/// With less than this free, the disk counts as full.
const LOW_BYTES: u64 = 2 << 20;
/// Replicated entries may use the reserve down to this. The rest is for votes and commit marks.
const FLOOR_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Space {
    folder: PathBuf,
    is_full: AtomicBool,
    is_log_waiting: AtomicBool,
    /// Whether the reserve file is in place. Held while that changes.
    has_reserve: Mutex<bool>,
}

impl Space {
    pub fn open(folder: &Path) -> Space {
        let has_reserve =
            folder.join(RESERVE).metadata().is_ok_and(|file| file.len() == RESERVE_BYTES);
        let space =
            Space { folder: folder.into(), has_reserve: has_reserve.into(), ..Space::default() };
        space.refresh();
        space
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed) || self.is_log_waiting()
    }

    /// Whether a write to the log has found the disk full, and is being repeated.
    pub fn is_log_waiting(&self) -> bool {
        self.is_log_waiting.load(Relaxed)
    }

    /// Returns the previous value.
    pub fn set_log_waiting(&self, is_waiting: bool) -> bool {
        self.is_log_waiting.swap(is_waiting, Relaxed)
    }

    /// Whether so many bytes fit at all.
    pub fn fits(&self, bytes: u64) -> bool {
        self.free() > bytes
    }

    /// Whether so many bytes fit without making the disk full.
    pub fn has_space(&self, bytes: u64) -> bool {
        !self.is_full() && self.free() >= bytes.saturating_add(LOW_BYTES)
    }

    /// Whether so many bytes fit if the reserve is used up.
    pub fn fits_with_reserve(&self, bytes: u64) -> bool {
        !self.is_log_waiting() && self.fits(bytes.saturating_add(FLOOR_BYTES))
    }

    /// Deletes the reserve file, or creates it again. The two thresholds lie apart, so that this does not flap.
    pub fn refresh(&self) {
        let free = self.free();
        if free < LOW_BYTES || self.is_log_waiting() {
            return self.mark_full();
        }
        let mut has_reserve = self.has_reserve.lock();
        if *has_reserve {
            return;
        }
        // A user's disk quota does not show in the free space, but it makes creating the reserve fail.
        *has_reserve = free >= RESERVE_BYTES + 2 * LOW_BYTES
            && !self.make_reserve().is_err_and(|error| is_out_of_space(&error));
        if *has_reserve {
            if self.is_full.swap(false, Relaxed) {
                tracing::info!(folder = ?self.folder, "the disk has room again");
            }
        } else {
            drop(has_reserve);
            self.mark_full();
        }
    }

    /// Marks the disk as full, and frees the reserve.
    pub fn mark_full(&self) {
        let mut has_reserve = self.has_reserve.lock();
        if !self.is_full.swap(true, Relaxed) {
            tracing::error!(folder = ?self.folder, "the disk is full: this member refuses writes until there is room");
        }
        *has_reserve = false;
        // The file is usually gone already.
        let _ = std::fs::remove_file(self.folder.join(RESERVE));
    }

    fn make_reserve(&self) -> io::Result<()> {
        let mut file = File::create(self.folder.join(RESERVE))?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, RESERVE_BYTES)
            .or_else(|_| file.write_all(&vec![0xff; RESERVE_BYTES as usize]))
    }

    /// A file system that does not report its size counts as unlimited.
    fn free(&self) -> u64 {
        let known = rustix::fs::statvfs(&self.folder).ok().filter(|disk| disk.f_blocks > 0);
        known.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
