use std::{
    path::Path,
    sync::{Arc, mpsc},
};

use tempfile::TempDir;

use super::{checkpoint::Checkpoints, log::Log, tables::Tables, wal};
use crate::{
    BodyHash, Op, OpenError,
    format::{self as pb, FORMAT},
    health::Health,
    metrics::Metrics,
    state::tests::{Bench, edit, key, txn},
};

fn open_log(folder: &Path, health: Arc<Health>) -> Result<Log, OpenError> {
    Log::open(folder, false, 1 << 20, Metrics::new().unwrap().fsync_seconds, health)
}

fn entry(index: u64) -> pb::Entry {
    let proposal = pb::Proposal { command: vec![0xab; 1000].into(), ..Default::default() };
    pb::Entry {
        format: FORMAT,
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
        [pb::Entry { format: FORMAT + 1, ..entry(0) }],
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

fn step(bench: &mut Bench, tables: &Tables, op: Op) {
    let command = bench.command(&txn([op]));
    let (_, effects) = bench.apply(&command);
    tables.advance(Arc::new(bench.state.clone()), effects).unwrap();
}

#[test]
fn a_checkpoint_is_the_state_at_its_cut_whatever_happens_meanwhile() {
    let (folder, mut bench) = (TempDir::new().unwrap(), Bench::new(u64::MAX));
    let tables = Arc::new(Tables::create(folder.path()).unwrap());
    step(&mut bench, &tables, edit("a", &[("x", "flushed")], &[], 5));
    tables.flush().unwrap();
    step(&mut bench, &tables, edit("a", &[("x", "unflushed")], &[], 5));
    step(&mut bench, &tables, edit("a", &[("x", "current")], &[], 5));
    let cut = tables.cut();
    step(&mut bench, &tables, Op::Delete { key: key("a") });
    tables.flush().unwrap();

    let checkpoint = Checkpoints::open(folder.path()).unwrap().temporary().unwrap();
    checkpoint.write(&cut).unwrap();
    let loaded = checkpoint.load(folder.path()).unwrap();
    loaded.flush().unwrap();
    assert_eq!(loaded.state(), cut.state);
    for body in ["flushed", "unflushed"] {
        assert_eq!(loaded.body(&BodyHash::of(body.as_bytes())).unwrap(), body);
    }

    drop(cut);
    tables.flush().unwrap();
    assert_eq!(tables.row_count(), bench.state.row_ids().len(), "no body outlives its last reader");
}

#[test]
fn every_damaged_byte_of_a_checkpoint_is_noticed() {
    let (folder, mut bench) = (TempDir::new().unwrap(), Bench::new(u64::MAX));
    let tables = Arc::new(Tables::create(folder.path()).unwrap());
    step(&mut bench, &tables, edit("a", &[("x", "body")], &[], 5));
    let checkpoint = Checkpoints::open(folder.path()).unwrap().temporary().unwrap();
    checkpoint.write(&tables.cut()).unwrap();
    let content = std::fs::read(&checkpoint.path).unwrap();
    for at in 0..content.len() {
        let mut flipped = content.clone();
        flipped[at] ^= 0x10;
        for damaged in [&flipped, &content[..at]] {
            std::fs::write(&checkpoint.path, damaged).unwrap();
            assert!(matches!(
                checkpoint.verify(),
                Err(OpenError::Corrupt { .. } | OpenError::NewerFormat { .. })
            ));
        }
    }
}

#[test]
fn sled_is_reopened_only_after_a_clean_stop() {
    let (folder, mut bench) = (TempDir::new().unwrap(), Bench::new(u64::MAX));
    let tables = Tables::create(folder.path()).unwrap();
    step(&mut bench, &tables, edit("a", &[("x", "old")], &[], 5));
    step(&mut bench, &tables, edit("a", &[("x", "new")], &[], 5));
    tables.close_cleanly(folder.path()).unwrap();

    let reopened = Tables::reopen(folder.path()).unwrap().unwrap();
    assert_eq!(*reopened.state(), bench.state);
    assert_eq!(reopened.body(&BodyHash::of(b"old")).unwrap(), "old");
    reopened.close();
    assert!(Tables::reopen(folder.path()).unwrap().is_none());
    assert!(super::list(&folder.path().join("state")).unwrap().is_empty());
}
