use std::{
    path::Path,
    sync::{Arc, mpsc},
};

use prost::Message;
use tempfile::TempDir;

use super::{
    Disk,
    checkpoint::Checkpoints,
    keys::Keys,
    log::Log,
    tables::{Cut, Tables},
    wal,
};
use crate::{
    BodyHash, Op, OpenError,
    format::{self as pb, NEWEST_VERSION},
    health::Health,
    metrics::Metrics,
    state::tests::{Bench, edit, key, txn},
};

fn open_log(folder: &Path, health: Arc<Health>) -> Result<Log, OpenError> {
    Log::open(
        &Disk::open(folder, None),
        false,
        1 << 20,
        Metrics::new().unwrap().fsync_seconds,
        health,
    )
}

fn entry(index: u64) -> pb::Entry {
    let proposal = pb::Proposal { command: vec![0xab; 1000].into(), ..Default::default() };
    pb::Entry {
        format: 1,
        id: pb::LogId { term: 1, leader: 1, index },
        payload: Some(pb::Payload::Proposal(proposal)),
    }
}

fn append(log: &Log, entries: impl IntoIterator<Item = pb::Entry>) -> std::io::Result<()> {
    let (synced, result) = mpsc::channel();
    log.append(
        entries.into_iter().collect(),
        Box::new(move |outcome| synced.send(outcome).unwrap()),
    )?;
    result.recv().unwrap()
}

fn indexes(entries: Vec<pb::Entry>) -> Vec<u64> {
    entries.iter().map(|entry| entry.id.index).collect()
}

/// What a log of three entries holds after its file has been changed so.
fn survivors(damage: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u64>, OpenError> {
    let folder = TempDir::new().unwrap();
    append(&open_log(folder.path(), Arc::default()).unwrap(), (0..3).map(entry)).unwrap();
    let file = wal::files(&folder.path().join("log")).unwrap().pop().unwrap();
    let mut content = std::fs::read(&file).unwrap();
    damage(&mut content);
    std::fs::write(&file, content).unwrap();
    let log = open_log(folder.path(), Arc::default()).inspect_err(|error| {
        assert!(matches!(error, OpenError::Corrupt { path, .. } if *path == file), "{error}");
    })?;
    Ok(indexes(log.read(0..9, u64::MAX)))
}

#[test]
fn a_torn_tail_loses_only_its_entry() {
    for lost in [1, 8, 500, 1030] {
        assert_eq!(survivors(|file| file.truncate(file.len() - lost)).unwrap(), [0, 1]);
    }
    assert_eq!(survivors(|file| file.extend([0; 4096])).unwrap(), [0, 1, 2]);
    assert_eq!(
        survivors(|file| file.iter_mut().rev().take(512).for_each(|byte| *byte = 0)).unwrap(),
        [0, 1]
    );
}

#[test]
fn damage_within_the_log_is_named_not_cut_off() {
    assert!(survivors(|file| file[1500] ^= 1).is_err());
    let lengthen_first_entry = |file: &mut Vec<u8>| {
        let at =
            file.windows(8).position(|it| it[..4].iter().zip(&it[4..]).all(|(a, b)| *a == !*b));
        file[at.unwrap() + 1] ^= 1;
    };
    assert!(survivors(lengthen_first_entry).is_err());
}

#[test]
fn an_entry_of_a_newer_format_is_refused() {
    let folder = TempDir::new().unwrap();
    append(
        &open_log(folder.path(), Arc::default()).unwrap(),
        [pb::Entry { format: NEWEST_VERSION + 1, ..entry(0) }],
    )
    .unwrap();
    assert!(matches!(open_log(folder.path(), Arc::default()), Err(OpenError::NewerFormat { .. })));
}

#[test]
fn batches_and_retention_follow_bytes() {
    let folder = TempDir::new().unwrap();
    let log = open_log(folder.path(), Arc::default()).unwrap();
    append(&log, (0..10).map(entry)).unwrap();
    log.purge(entry(1).id).unwrap();
    assert_eq!(indexes(log.read(3..10, 3500)), [3, 4, 5]);
    assert_eq!(indexes(log.read(3..10, 1)), [3], "an entry over the cap still goes, alone");
    assert_eq!([0, 2500, 9000].map(|keep| log.excess(7, keep)), [Some(7), Some(5), None]);
}

#[tokio::test]
async fn a_failed_write_stops_the_member_for_good() {
    let (folder, health) = (TempDir::new().unwrap(), Arc::<Health>::default());
    let log = open_log(folder.path(), health.clone()).unwrap();
    // With its folder gone the log cannot start its next file.
    std::fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert!(append(&log, (0..2000).map(entry)).is_err());
    assert!(health.failure().await.starts_with("cannot write the log in"));
}

/// A data folder's parts, and a state that is applied beside its log.
pub struct Rig {
    pub disk: Arc<Disk>,
    pub log: Arc<Log>,
    pub tables: Arc<Tables>,
    pub checkpoints: Checkpoints,
    bench: Bench,
    _folder: TempDir,
}

impl Rig {
    pub fn new(keys: Option<&Keys>) -> Rig {
        let folder = TempDir::new().unwrap();
        let disk = Disk::open(folder.path(), keys);
        let log =
            Log::open(&disk, false, 1 << 20, Metrics::new().unwrap().fsync_seconds, Arc::default());
        let log = Arc::new(log.unwrap());
        let tables = Arc::new(Tables::new(disk.clone(), log.clone(), None));
        let checkpoints = Checkpoints::open(disk.clone(), &log).unwrap();
        Rig { disk, log, tables, checkpoints, bench: Bench::new(u64::MAX), _folder: folder }
    }

    pub fn step(&mut self, op: Op) {
        let command = self.bench.command(&txn([op]));
        let proposal =
            pb::Proposal { command: command.encode_to_vec().into(), ..Default::default() };
        let index = self.log.bounds().1.map_or(0, |id| id.index + 1);
        append(
            &self.log,
            [pb::Entry { payload: Some(pb::Payload::Proposal(proposal)), ..entry(index) }],
        )
        .unwrap();
        let (_, effects) = self.bench.apply(&command);
        self.tables.advance(Arc::new(self.bench.state.clone()), effects);
    }

    pub fn set(&mut self, body: &str) {
        self.step(edit("a", &[("x", body)], &[], 3));
    }

    pub fn checkpoint(&self) {
        let _keeps_bodies = self.tables.cut();
        self.tables.rebase(self.checkpoints.take(self.tables.cut(), || true).unwrap().unwrap());
    }

    fn bodies_in_sled(&self) -> usize {
        self.tables.flush();
        self.tables.cache().with(|db| Ok(db.len())).unwrap() - self.bench.state.row_ids().count()
    }

    pub fn reopen(&self) -> Option<Tables> {
        Tables::reopen(&self.disk, &self.log, || self.checkpoints.index()).unwrap()
    }
}

fn has_its_bodies(cut: &Cut) {
    for (hash, _) in cut.state.body_sizes() {
        assert_eq!(BodyHash::of(&cut.body(&hash).unwrap()), hash);
    }
}

#[test]
fn a_checkpoint_is_the_state_at_its_cut_whatever_happens_meanwhile() {
    let mut rig = Rig::new(None);
    rig.set("flushed");
    rig.tables.flush();
    rig.set("unflushed");
    rig.set("current");
    let (cut, before) = (rig.tables.cut(), rig.tables.state());
    rig.step(Op::Delete { key: key("a") });
    assert_eq!(rig.bodies_in_sled(), 3);

    rig.checkpoints.take(cut, || true).unwrap();
    let (state, archive) = rig.checkpoints.load().unwrap().unwrap();
    assert_eq!(state, *before);
    has_its_bodies(&Cut::of_image(state, archive));
    assert_eq!(rig.bodies_in_sled(), 0, "no body outlives its last reader");
}

/// With the log's own copy of the bodies purged, so that a body that is lost stays lost.
#[test]
fn every_cut_keeps_its_bodies_through_flushes_and_checkpoints() {
    let mut random = fastrand::Rng::with_seed(5);
    let (mut rig, mut cuts, mut writing) = (Rig::new(None), Vec::new(), None);
    for _ in 0..1500 {
        match random.u8(..10) {
            0..4 => rig.set(&random.u8(..6).to_string()),
            4 | 5 => drop(rig.tables.flush()),
            6 if random.u8(..4) == 0 => cuts.push(rig.tables.cut()),
            6 | 7 => cuts.clear(),
            8 if writing.is_none() => writing = Some((rig.tables.cut(), rig.tables.cut())),
            _ => {
                if let Some((cut, _held)) = writing.take() {
                    rig.tables.rebase(rig.checkpoints.take(cut, || true).unwrap().unwrap());
                }
            }
        }
        if let Some(last) = rig.log.bounds().1 {
            rig.log.purge(last).unwrap();
        }
        cuts.iter().chain([&rig.tables.cut()]).for_each(has_its_bodies);
    }
    drop((cuts, writing));
    rig.checkpoint();
    assert_eq!(rig.bodies_in_sled(), 0, "sled keeps no body that the checkpoint has");
}

#[test]
fn what_sled_loses_while_running_comes_back_from_the_log() {
    let mut rig = Rig::new(None);
    rig.set("archived");
    rig.checkpoint();
    rig.set("recent");
    rig.set("current");
    assert_eq!(rig.bodies_in_sled(), 2);
    rig.tables.cache().with(|db| db.clear()).unwrap();
    has_its_bodies(&rig.tables.cut());
    assert_eq!(rig.bodies_in_sled(), 2);
}

#[test]
fn every_damaged_byte_of_a_checkpoint_is_noticed() {
    let mut rig = Rig::new(None);
    rig.set("body");
    rig.checkpoint();
    let content = std::fs::read(rig.checkpoints.path()).unwrap();
    for at in 0..content.len() {
        let mut flipped = content.clone();
        flipped[at] ^= 0x10;
        for damaged in [&flipped, &content[..at]] {
            std::fs::write(rig.checkpoints.path(), damaged).unwrap();
            assert!(matches!(
                rig.checkpoints.load(),
                Err(OpenError::Corrupt { .. } | OpenError::NewerFormat { .. })
            ));
        }
    }
}

#[test]
fn sled_is_reopened_only_after_a_clean_stop() {
    let mut rig = Rig::new(None);
    rig.set("archived");
    rig.checkpoint();
    rig.set("old");
    rig.set("new");
    rig.tables.close_cleanly().unwrap();

    let reopened = Arc::new(rig.reopen().unwrap());
    assert_eq!(*reopened.state(), rig.bench.state);
    has_its_bodies(&reopened.cut());
    reopened.close();
    assert!(rig.reopen().is_none());
    assert!(super::list(&rig.disk.path.join("state")).unwrap().is_empty());
}

#[test]
fn a_missing_file_of_the_log_is_noticed() {
    for nth in [0, 1] {
        let folder = TempDir::new().unwrap();
        append(&open_log(folder.path(), Arc::default()).unwrap(), (0..2500).map(entry)).unwrap();
        std::fs::remove_file(&wal::files(&folder.path().join("log")).unwrap()[nth]).unwrap();
        assert!(matches!(open_log(folder.path(), Arc::default()), Err(OpenError::Corrupt { .. })));
    }
}

#[test]
fn a_short_write_is_told_from_a_failed_sync() {
    let folder = TempDir::new().unwrap();
    append(&open_log(folder.path(), Arc::default()).unwrap(), (0..1500).map(entry)).unwrap();
    let path = folder.path().join("log");
    let end = wal::end(&wal::open(&path, 1 << 20).unwrap());
    assert_eq!(
        [end, end + 1].map(|wanted| wal::fell_short(&path, wanted, 1 << 20).unwrap()),
        [false, true]
    );
}
