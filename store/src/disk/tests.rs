use std::{
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
};

use prost::Message;
use tempfile::TempDir;

use super::{Disk, checkpoint::Checkpoints, log::Log, read_view::ReadView, wal};
use crate::{
    BodyHash, Op, OpenError,
    format::{self as pb, NEWEST_VERSION},
    health::Health,
    metrics::Metrics,
    state::tests::{Fixture, delete, key, set, txn},
};

fn open_log_with(folder: &Path, health: Arc<Health>) -> Result<Log, OpenError> {
    let fsync_seconds = Metrics::new().unwrap().fsync_seconds;
    Log::open(&Disk::open(folder, None), false, 1 << 20, fsync_seconds, health)
}

fn open_log(folder: &TempDir) -> Result<Log, OpenError> {
    open_log_with(folder.path(), Arc::default())
}

/// A folder with a closed log of these entries.
fn folder_with(entries: impl IntoIterator<Item = pb::Entry>) -> TempDir {
    let folder = TempDir::new().unwrap();
    append(&open_log(&folder).unwrap(), entries).unwrap();
    folder
}

fn log_files(folder: &TempDir) -> Vec<PathBuf> {
    wal::files(&folder.path().join("log")).unwrap()
}

fn entry(index: u64) -> pb::Entry {
    let proposal = pb::Proposal { command: vec![0xab; 1000].into(), ..Default::default() };
    let id = pb::LogId { term: 1, leader: 1, index };
    pb::Entry { format: 1, id, payload: Some(pb::Payload::Proposal(proposal)) }
}

fn append(log: &Log, entries: impl IntoIterator<Item = pb::Entry>) -> std::io::Result<()> {
    let (synced, result) = mpsc::channel();
    let synced = Box::new(move |outcome| synced.send(outcome).unwrap());
    log.append(entries.into_iter().collect(), synced)?;
    result.recv().unwrap()
}

fn indexes(entries: Vec<pb::Entry>) -> Vec<u64> {
    entries.iter().map(|entry| entry.id.index).collect()
}

/// What a log of three entries holds after its file has been changed so. Only the first `synced` had been synced.
fn survivors(synced: u64, damage: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u64>, OpenError> {
    let folder = TempDir::new().unwrap();
    let (log, mark) = (open_log(&folder).unwrap(), folder.path().join("log.synced"));
    append(&log, (0..synced).map(entry)).unwrap();
    let marked = std::fs::read(&mark).unwrap();
    append(&log, (synced..3).map(entry)).unwrap();
    drop(log);
    std::fs::write(&mark, marked).unwrap();
    let file = log_files(&folder).pop().unwrap();
    let mut content = std::fs::read(&file).unwrap();
    damage(&mut content);
    std::fs::write(&file, content).unwrap();
    let log = open_log(&folder).inspect_err(|error| {
        assert!(matches!(error, OpenError::Corrupt { path, .. } if *path == file), "{error}");
    })?;
    Ok(indexes(log.read(0..9, u64::MAX)))
}

#[test]
fn a_torn_tail_loses_only_its_entry() {
    for lost in [1, 8, 500, 1030] {
        assert_eq!(survivors(2, |file| file.truncate(file.len() - lost)).unwrap(), [0, 1]);
    }
    assert_eq!(survivors(2, |file| file.extend([0; 4096])).unwrap(), [0, 1, 2]);
    let zero_last_sector =
        |file: &mut Vec<u8>| file.iter_mut().rev().take(512).for_each(|byte| *byte = 0);
    assert_eq!(survivors(2, zero_last_sector).unwrap(), [0, 1]);
}

#[test]
fn an_append_is_cut_off_whichever_of_its_sectors_are_missing() {
    let mut length = 0;
    survivors(3, |file| length = file.len()).unwrap();
    let first_end =
        std::fs::read(log_files(&folder_with([entry(0)])).pop().unwrap()).unwrap().len();
    let sectors = first_end / 512..length.div_ceil(512);
    for missing in 1..1 << sectors.len() {
        let is_missing = |at: usize| missing >> (at / 512 - sectors.start) & 1 == 1;
        let tear = |file: &mut Vec<u8>| {
            (first_end..length).filter(|at| is_missing(*at)).for_each(|at| file[at] = 0)
        };
        let second_is_whole = !(first_end..(first_end + length) / 2).any(is_missing);
        let expected = if second_is_whole { vec![0, 1] } else { vec![0] };
        assert_eq!(survivors(1, tear).unwrap(), expected, "{missing:b}");
    }
}

#[test]
fn damage_within_the_log_is_reported_not_truncated() {
    assert!(survivors(0, |file| file[1500] ^= 1).is_err());
    assert!(survivors(3, |file| file[1536..2048].fill(0)).is_err());
    let lengthen_first_entry = |file: &mut Vec<u8>| {
        let at = file
            .windows(8)
            .position(|bytes| bytes[..4].iter().zip(&bytes[4..]).all(|(a, b)| *a == !*b));
        file[at.unwrap() + 1] ^= 1;
    };
    assert!(survivors(0, lengthen_first_entry).is_err());
}

#[test]
fn an_entry_of_a_newer_format_is_refused() {
    let folder = folder_with([pb::Entry { format: NEWEST_VERSION + 1, ..entry(0) }]);
    assert!(matches!(open_log(&folder), Err(OpenError::NewerFormat { .. })));
}

#[test]
fn batches_and_retention_follow_bytes() {
    let folder = TempDir::new().unwrap();
    let log = open_log(&folder).unwrap();
    append(&log, (0..10).map(entry)).unwrap();
    log.purge(entry(1).id).unwrap();
    assert_eq!(indexes(log.read(3..10, 3500)), [3, 4, 5]);
    assert_eq!(indexes(log.read(3..10, 1)), [3], "an entry over the cap still goes, alone");
    assert_eq!([0, 2500, 9000].map(|keep| log.excess(7, keep)), [Some(7), Some(5), None]);
}

#[tokio::test]
async fn a_failed_write_stops_the_member_for_good() {
    let (folder, health) = (TempDir::new().unwrap(), Arc::<Health>::default());
    let log = open_log_with(folder.path(), health.clone()).unwrap();
    // With its folder gone the log cannot start its next file.
    std::fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert!(append(&log, (0..2000).map(entry)).is_err());
    assert!(health.failure().await.starts_with("cannot write the log in"));
}

/// A data folder's checkpoint, and a state that is applied beside it.
struct CheckpointFixture {
    view: ReadView,
    checkpoints: Checkpoints,
    fixture: Fixture,
    _folder: TempDir,
}

impl CheckpointFixture {
    fn new() -> CheckpointFixture {
        let folder = TempDir::new().unwrap();
        let log = open_log(&folder).unwrap();
        let checkpoints = Checkpoints::open(Disk::open(folder.path(), None), &log).unwrap();
        let (view, fixture) = (ReadView::default(), Fixture::new(u64::MAX));
        CheckpointFixture { view, checkpoints, fixture, _folder: folder }
    }

    fn step(&mut self, op: Op) {
        self.fixture.state = (*self.view.state).clone();
        let command = self.fixture.command(&txn([op])).encode_to_vec().into();
        let proposal = pb::Proposal { command, quota_bytes: u64::MAX, ..Default::default() };
        let index = self.view.state.applied_index().map_or(0, |index| index + 1);
        let entry = pb::Entry { payload: Some(pb::Payload::Proposal(proposal)), ..entry(index) };
        assert_eq!(self.view.apply(&[entry]).unwrap()[0].verdict(), pb::Verdict::Done);
    }

    fn set(&mut self, body: &str) {
        self.step(set("a", body, 3));
    }

    fn checkpoint(&mut self, source: ReadView) {
        self.view.rebase(&source, self.checkpoints.take(source.clone(), || true).unwrap().unwrap());
    }
}

fn has_its_bodies(view: &ReadView) {
    for (hash, _) in view.state.bodies.sizes() {
        assert_eq!(BodyHash::of(&view.body(&hash).unwrap()), hash);
    }
}

#[test]
fn a_checkpoint_is_the_state_at_its_index_whatever_happens_meanwhile() {
    let mut disk = CheckpointFixture::new();
    ["old", "older", "current"].into_iter().for_each(|body| disk.set(body));
    let before = disk.view.clone();
    disk.step(delete("a"));
    disk.checkpoint(before.clone());
    let loaded = disk.checkpoints.load().unwrap();
    assert_eq!(loaded.state, before.state);
    has_its_bodies(&loaded);
}

#[test]
fn a_batch_has_the_outcomes_and_the_state_of_its_entries_one_by_one() {
    let (mut random, mut fixture) = (fastrand::Rng::with_seed(6), Fixture::new(u64::MAX));
    let (mut single, mut batched) = (ReadView::default(), ReadView::default());
    let (mut index, mut refused_midway) = (0, 0);
    for _ in 0..200 {
        let (mut entries, mut outcomes) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..8) {
            let mut op = || {
                let name = ["a", "b", "c"][random.usize(..3)];
                match random.u8(..20) {
                    0 => Op::Pin { key: key(name), label: "x".into(), version: Some(u64::MAX) },
                    1 => set(name, &"x".repeat(100_000), 3),
                    2..5 => delete(name),
                    _ => set(name, &random.u8(..6).to_string(), 3),
                }
            };
            fixture.state = (*single.state).clone();
            let command = fixture.command(&txn([op(), op()])).encode_to_vec().into();
            let proposal = pb::Proposal { command, quota_bytes: 50_000, ..Default::default() };
            let entry =
                pb::Entry { payload: Some(pb::Payload::Proposal(proposal)), ..entry(index) };
            outcomes.extend(single.apply(std::slice::from_ref(&entry)).unwrap());
            entries.push(entry);
            index += 1;
        }
        assert_eq!(batched.apply(&entries).unwrap(), outcomes);
        assert_eq!(batched.state, single.state);
        has_its_bodies(&batched);
        refused_midway +=
            outcomes[1..].iter().filter(|it| it.verdict() != pb::Verdict::Done).count();
    }
    assert!(refused_midway > 50, "{refused_midway}");
}

#[test]
fn every_read_view_keeps_its_bodies_through_overlapping_checkpoints() {
    let mut random = fastrand::Rng::with_seed(5);
    let (mut disk, mut views) = (CheckpointFixture::new(), Vec::new());
    for _ in 0..1500 {
        match random.u8(..10) {
            0..7 => disk.set(&random.u8(..6).to_string()),
            7 if views.len() < 3 => views.push(disk.view.clone()),
            _ if views.is_empty() => {}
            _ => disk.checkpoint(views.swap_remove(random.usize(..views.len()))),
        }
        views.iter().chain([&disk.view]).for_each(has_its_bodies);
    }
}

#[test]
fn every_damaged_byte_of_a_checkpoint_is_noticed() {
    let mut disk = CheckpointFixture::new();
    disk.set("body");
    disk.checkpoint(disk.view.clone());
    let content = std::fs::read(disk.checkpoints.path()).unwrap();
    for at in 0..content.len() {
        let mut flipped = content.clone();
        flipped[at] ^= 0x10;
        for damaged in [&flipped, &content[..at]] {
            std::fs::write(disk.checkpoints.path(), damaged).unwrap();
            assert!(matches!(
                disk.checkpoints.load(),
                Err(OpenError::Corrupt { .. } | OpenError::NewerFormat { .. })
            ));
        }
    }
}

#[test]
fn a_missing_file_of_the_log_is_noticed() {
    for nth in [0, 1] {
        let folder = folder_with((0..2500).map(entry));
        std::fs::remove_file(&log_files(&folder)[nth]).unwrap();
        assert!(matches!(open_log(&folder), Err(OpenError::Corrupt { .. })));
    }
}

#[test]
fn a_short_write_is_told_from_a_failed_sync() {
    let folder = folder_with((0..1500).map(entry));
    let path = folder.path().join("log");
    let end = wal::end(&wal::open(&path, 1 << 20).unwrap());
    let fell_short = |wanted| wal::fell_short(&path, wanted, 1 << 20).unwrap();
    assert_eq!([end, end + 1].map(fell_short), [false, true]);
}
