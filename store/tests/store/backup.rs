use std::{path::Path, time::SystemTime};

use chancery_store::{
    Change, Idempotency, OpenError, ReadError, Txn,
    backup::{self, Backup, BackupInfo},
};
use futures_util::TryStreamExt;

use crate::cluster::*;

pub async fn save(Backup { info, chunks }: Backup, file: &Path) -> BackupInfo {
    let chunks: Vec<_> = chunks.try_collect().await.unwrap();
    std::fs::write(file, chunks.concat()).unwrap();
    assert_eq!(backup::verify(file).unwrap(), info);
    info
}

#[tokio::test]
async fn a_backup_is_one_revision_and_restores_into_a_new_cluster() {
    let old = Cluster::configured(1, |config| config.checkpoint_bytes = 1 << 20).await;
    let store = old.store(0);
    write(store, set("empty", "")).await;
    for round in 0..4 {
        write(store, set("a", vec![round; 1 << 20])).await;
    }
    let (hash, backup) = (store.state_hash().await.unwrap(), store.backup(false).await.unwrap());
    // Writes push its versions out, and checkpoints replace the file that they were in.
    for round in 4..20 {
        write(store, set("a", vec![round; 1 << 20])).await;
    }
    let file = old.scratch("backup");
    let info = save(backup, &file).await;
    assert_eq!(
        (&info.cluster, info.epoch, info.revision),
        (&store.status().await.id, hash.epoch, 5)
    );

    let mut new = Cluster::plan(3, None).await;
    let restored = backup::restore(&file, &new.nodes[1].config).unwrap();
    assert!(restored.epoch > info.epoch && restored.cluster != info.cluster);
    let first = new.start(1).await;
    assert_eq!(
        (first.view().epoch, first.state_hash().await.unwrap().hash),
        (restored.epoch, hash.hash)
    );
    assert_eq!(first.view().version, chancery_store::NEWEST_VERSION);
    new.expect_members(1, "a? b c?").await;
    assert_eq!(write(&first, set("a", "on")).await.versions, [(key("a"), 5)]);
    new.nodes[2].config.join = vec![new.nodes[1].config.advertise.clone()];
    new.start(0).await;
    new.start(2).await;
    new.expect_members(1, "a b c").await;
    new.kill(1).await;
    assert_eq!(new.settled().await.revision, 6);
    assert_eq!(new.store(2).status().await.id, restored.cluster);
    assert!(body_at(new.store(2), "a", 1).await == vec![0; 1 << 20]);
}

#[tokio::test]
async fn the_last_member_of_a_lost_quorum_gives_its_data_running_or_stopped() {
    let mut cluster = Cluster::of(3).await;
    let [leader, last, other] = cluster.roles().await;
    changed(cluster.store(last), Change::PreferRegion(Some("gone".into()))).await;
    let idempotency = Some(Idempotency { key: "k".into(), ..Default::default() });
    write(cluster.store(last), Txn { idempotency, ..set("a", "kept") }).await;
    cluster.kill(leader).await;
    cluster.kill(other).await;
    assert!(matches!(cluster.store(last).backup(false).await, Err(ReadError::Unavailable(_))));
    let (online, offline) = (cluster.scratch("online"), cluster.scratch("offline"));
    let info = save(cluster.store(last).backup(true).await.unwrap(), &online).await;
    assert!(matches!(
        backup::from_folder(&cluster.dir(last), &offline, None),
        Err(OpenError::Locked(_))
    ));
    cluster.kill(last).await;
    let stopped = backup::from_folder(&cluster.dir(last), &offline, None).unwrap();
    assert_eq!(
        (&stopped, &stopped),
        (&BackupInfo { time_ms: stopped.time_ms, ..info }, &backup::verify(&offline).unwrap())
    );

    let error = backup::restore(&offline, &cluster.nodes[last].config).unwrap_err().to_string();
    assert!(error.contains("is not empty"), "{error}");
    for n in [last, other] {
        cluster.nodes[n].config.data_dir = cluster.scratch(&format!("new-{n}"));
    }
    backup::restore(&offline, &cluster.nodes[last].config).unwrap();
    let store = cluster.start(last).await;
    cluster.start(other).await;
    assert_eq!(body(&*cluster.settled().await, "a").unwrap(), "kept");
    assert!(store.replay("k", b"").unwrap().is_some());
    assert_eq!(store.status().await.preferred_region, None);
    let reason = failure(&cluster.start(leader).await).await;
    assert!(reason.contains("a majority of the members refuse it"), "{reason}");
}

#[tokio::test]
async fn only_a_few_backups_run_at_once() {
    let (cluster, mut open) = (Cluster::of(1).await, Vec::new());
    while let Ok(backup) = cluster.store(0).backup(true).await {
        open.push(backup);
        assert!(open.len() <= 4);
    }
    open.pop();
    assert!(cluster.store(0).backup(true).await.is_ok());
}

/// Never regenerate these files: they stand for the backups of everyone who ran format 1.
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/backups");

#[tokio::test]
async fn backups_of_format_1_still_restore() {
    let keys = chancery_store::Keys::load(&Path::new(FIXTURES).join("keys")).unwrap();
    for (name, keys) in [("format-1", None), ("format-1-encrypted", Some(keys))] {
        let file = Path::new(FIXTURES).join(name);
        let info = backup::verify(&file).unwrap();
        assert_eq!(
            (&*info.cluster, info.epoch, info.revision),
            ("b1f12785daa1523b7509e62afbfdfada", 1798182239, 11)
        );
        let mut cluster = Cluster::plan(1, None).await.with(|config| config.keys = keys.clone());
        let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(
            backup::restore(&file, &cluster.nodes[0].config).unwrap().epoch
                >= before.max(info.epoch + 1)
        );
        let store = cluster.start(0).await;
        let view = store.view();
        assert_eq!((view.deleted[&key("gone")], view.records[&key("a")].pins["good"]), (6, 1));
        assert_eq!(
            (body_at(&store, "a", 1).await, body(&view, "a").unwrap()),
            ("one".into(), "two".into())
        );
        assert_eq!(store.history(&key("a"), Some(4), 1).await.unwrap()[0].author, "ada");
    }
}

#[tokio::test]
async fn a_bad_backup_is_named_and_leaves_no_folder() {
    let cluster = Cluster::plan(1, None).await;
    let (sound, file) =
        (std::fs::read(Path::new(FIXTURES).join("format-1")).unwrap(), cluster.scratch("bad"));
    let mut flipped = sound.clone();
    flipped[sound.len() - 38] ^= 1;
    for content in [&flipped[..], &sound[..sound.len() - 1], b"", b"resources: []"] {
        std::fs::write(&file, content).unwrap();
        for outcome in [backup::verify(&file), backup::restore(&file, &cluster.nodes[0].config)] {
            assert!(matches!(outcome, Err(OpenError::BadBackup { path, .. }) if path == file));
        }
    }
    std::fs::write(&file, b"CHANBKUP\0\0\0\x03").unwrap();
    assert!(matches!(backup::verify(&file), Err(OpenError::NewerFormat { found: 3, .. })));
    assert!(backup::from_folder(&cluster.dir(0), &file, None).is_err());
    assert!(!cluster.dir(0).exists());
}
