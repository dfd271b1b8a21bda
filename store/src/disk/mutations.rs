//! Every reader of a stored file, on seeded mutations of a valid one: none may panic or ask for much memory.
//!
//! Where a file has a checksum it is made right again half of the time, so that the damage reaches the parser.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::Arc,
};

use prost::Message;
use tempfile::TempDir;

use super::{
    Disk, folder::Folder, image::Kind, image_encoder::Encoder, image_reader::Reader, log::Log,
    read_view::ReadView, wal,
};
use crate::{
    BodyHash, Config, Keys, OpenError, backup, format as pb,
    metrics::Metrics,
    state::{
        rows::digest,
        tests::{Fixture, edit, txn},
    },
};

const MAX_ALLOCATION: usize = 16 << 20;
const KEY_FILE: &[u8] = include_bytes!("../../tests/backups/keys");

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct TrackingAllocator;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator;

// SAFETY: both methods pass their arguments on to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for TrackingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn mutate(valid: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..random.usize(1..=2) {
        let at = random.usize(..=bytes.len());
        let end = (at + random.usize(1..=10)).min(bytes.len());
        match random.u8(..9) {
            0..4 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            4 => bytes[at..end].fill(0xff),
            5 => bytes[at..end].fill(0),
            6 => drop(bytes.drain(at..end)),
            7 => drop(
                bytes.splice(at..at, valid[random.usize(..valid.len())..].iter().take(60).copied()),
            ),
            _ => bytes.truncate(at),
        }
    }
    bytes
}

/// `read` is told whether the checksum was repaired. Some mutations must be refused, and the valid file must not be.
fn check(valid: &[u8], rounds: u64, has_sum: bool, mut read: impl FnMut(&[u8], bool) -> bool) {
    assert!(read(valid, true));
    let mut refused = 0;
    for seed in 0..rounds {
        let mut bytes = mutate(valid, &mut fastrand::Rng::with_seed(seed));
        let repair = has_sum && seed % 2 == 0;
        if let Some((content, sum)) = bytes.split_last_chunk_mut().filter(|_| repair) {
            *sum = BodyHash::of(content).0;
        }
        LARGEST.set(0);
        let is_accepted = read(&bytes, repair);
        assert!(LARGEST.get() <= MAX_ALLOCATION, "seed {seed} allocated {} bytes", LARGEST.get());
        assert!(!is_accepted || !has_sum || repair || bytes == valid, "seed {seed} went unnoticed");
        refused += u64::from(!is_accepted);
    }
    assert!(refused > 0);
}

fn use_all_of(view: ReadView, keys: &Keys) -> Result<(), OpenError> {
    digest(&view.state, |hash| view.body(hash))?;
    for key in view.state.view().records.keys() {
        for info in view.state.histories.versions(key, None, 100) {
            view.state.record_at(key, info.version, |hash| view.body(hash))?;
        }
    }
    let head = view.state.head();
    let mut encoder = Encoder::new(Kind::Checkpoint, view, head, keys.clone());
    while encoder.next_chunk()?.is_some() {}
    Ok(())
}

#[test]
fn checkpoints_and_backups() {
    let (file, keys) = (tempfile::NamedTempFile::new().unwrap(), Keys::parse(KEY_FILE).unwrap());
    let samples: [(Kind, &[u8]); 3] = [
        (Kind::Checkpoint, include_bytes!("../../tests/format-1/checkpoint")),
        (Kind::Backup, include_bytes!("../../tests/backups/format-1")),
        (Kind::Backup, include_bytes!("../../tests/backups/format-1-encrypted")),
    ];
    for (kind, valid) in samples {
        check(valid, 1500, true, |bytes, _| {
            std::fs::write(&file, bytes).unwrap();
            let _ = backup::verify(file.path());
            let loaded = Reader::new(kind, file.as_file(), file.path())
                .and_then(|reader| reader.load(&keys, &Default::default()));
            loaded
                .and_then(|(state, image)| use_all_of(ReadView::from_image(state, image), &keys))
                .is_ok()
        });
    }
}

#[test]
fn the_member_file() {
    let folder = TempDir::new().unwrap();
    check(include_bytes!("../../tests/format-1/member"), 400, true, |bytes, _| {
        std::fs::write(folder.path().join("member"), bytes).unwrap();
        Folder::open(&Config::new("a", folder.path(), "127.0.0.1:1"), 0).is_ok()
    });
}

#[test]
fn the_log() {
    let (folder, name) = (TempDir::new().unwrap(), "log/r-00_000_000_000_000_000_000.wal");
    let valid = include_bytes!("../../tests/format-1/log/r-00_000_000_000_000_000_000.wal");
    let (disk, mut seen) = (Disk::open(folder.path(), None), Vec::new());
    std::fs::create_dir(folder.path().join("log")).unwrap();
    check(valid, 400, false, |bytes, is_valid| {
        for file in wal::files(&folder.path().join("log")).unwrap() {
            std::fs::remove_file(file).unwrap();
        }
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let opened =
            Log::open(&disk, true, 1 << 20, Metrics::new().unwrap().fsync_seconds, Arc::default());
        let Ok(entries) = opened.map(|log| log.read(0..u64::MAX, u64::MAX)) else { return false };
        if is_valid {
            seen = entries.clone();
        }
        // With its tail cut off, the log may lack a purge too, and so begin earlier.
        let is_known =
            |entry: &pb::Entry| entry.id.index < seen[0].id.index || seen.contains(entry);
        assert!(entries.iter().all(is_known), "an entry was changed");
        true
    });
}

#[test]
fn commands() {
    let mut fixture = Fixture::new(u64::MAX);
    let first = fixture.command(&txn([edit("a", &[("x", "1"), ("y", "2")], &[], 2)]));
    fixture.apply(&first);
    let second = fixture
        .command(&txn([edit("a", &[("x", "3")], &["y"], 2), edit("b", &[("x", "1")], &[], 0)]));
    check(&second.encode_to_vec(), 3000, false, |bytes, _| {
        pb::Command::decode(bytes)
            .is_ok_and(|command| fixture.clone().apply(&command).verdict() == pb::Verdict::Done)
    });
}

#[test]
fn the_key_file() {
    check(KEY_FILE, 2000, false, |bytes, _| Keys::parse(bytes).is_ok());
}
