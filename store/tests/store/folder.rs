use std::path::Path;

use chancery_store::{Config, OpenError, Store};
use prometheus::Registry;
use tokio::net::TcpListener;

use crate::cluster::*;

async fn refusal(config: Config) -> OpenError {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    Store::open(config, listener, &Registry::new()).await.err().expect("the store opened")
}

#[tokio::test]
async fn a_folder_serves_one_process_member_cluster_and_format() {
    let mut cluster = Cluster::of(1).await;
    let config = Config { initial_cluster: Vec::new(), ..cluster.nodes[0].config.clone() };
    assert!(matches!(refusal(config.clone()).await, OpenError::Locked(_)));
    cluster.stop(0).await;

    assert!(matches!(
        refusal(Config { name: "b".into(), ..config.clone() }).await,
        OpenError::OtherMember { .. }
    ));
    let initial_cluster =
        vec![("a".into(), "127.0.0.1:1".into()), ("b".into(), "127.0.0.1:2".into())];
    assert!(matches!(
        refusal(Config { initial_cluster, ..config.clone() }).await,
        OpenError::OtherCluster { .. }
    ));

    let checkpoint = cluster.dir(0).join("checkpoint");
    std::fs::write(&checkpoint, b"CHANCKPT\0\0\0\x03").unwrap();
    assert!(
        matches!(refusal(config.clone()).await, OpenError::NewerFormat { path, found: 3 } if path == checkpoint)
    );
    std::fs::write(cluster.dir(0).join("member"), "chancery data folder, format 3\nanything")
        .unwrap();
    let message = refusal(config).await.to_string();
    assert!(
        message.contains("member\" has format 3, and this release reads up to format 2"),
        "{message}"
    );
}

#[tokio::test]
async fn a_folder_with_other_files_is_left_alone() {
    let mut cluster = Cluster::plan(1, None).await;
    std::fs::create_dir_all(cluster.dir(0).join("lost+found")).unwrap();
    std::fs::write(cluster.dir(0).join("notes.txt"), "mine").unwrap();
    assert!(
        matches!(cluster.try_start(0).await, Err(OpenError::NotOurs { found, .. }) if found == "notes.txt")
    );
    assert_eq!(std::fs::read_dir(cluster.dir(0)).unwrap().count(), 2);
    std::fs::remove_file(cluster.dir(0).join("notes.txt")).unwrap();
    assert!(cluster.try_start(0).await.is_ok());
}

#[tokio::test]
async fn all_faults_of_the_settings_are_reported_at_once() {
    let mut config = Cluster::plan(1, None).await.nodes[0].config.clone();
    config.initial_cluster =
        vec![("b".into(), "no-port".into()), ("b".into(), "127.0.0.1:1".into())];
    let message = refusal(config).await.to_string();
    for expected in ["is not HOST:PORT", "the name \"b\" twice", "does not list this member"] {
        assert!(message.contains(expected), "{message}");
    }
}

/// Never regenerate this folder: it stands for the disks of everyone who ran format 1.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

#[tokio::test]
async fn a_data_folder_of_format_1_still_opens() {
    // With the quota and region that it last ran with, the member writes nothing, and so expires no idempotency key.
    let mut cluster = Cluster::plan(1, None).await.with(|config| config.quota_bytes = 2 << 30);
    copy_folder(Path::new(FORMAT_1), &cluster.dir(0));
    std::fs::create_dir_all(cluster.dir(0).join("state/cache")).unwrap();
    let store = cluster.start(0).await;
    assert!(!cluster.dir(0).join("state").exists());
    let view = store.view();
    // Revisions up to 7 are in the checkpoint, the rest in the log.
    assert_eq!(
        (view.revision, view.deleted[&key("gone")], view.deleted[&key("later")]),
        (11, 6, 11)
    );
    let record = &view.records[&key("a")];
    assert_eq!(
        (record.created, &record.meta[..], record.pins["good"], record.pins["next"]),
        (1, &b"meta"[..], 1, 4)
    );
    assert_eq!(
        (&record.item("g", "item").unwrap().body[..], record.item("h", "extra")),
        (&b"two"[..], None)
    );
    let history = store.history(&key("a"), None, 10).await.unwrap();
    assert_eq!(history.iter().map(|info| info.version).collect::<Vec<_>>(), [4, 3, 2, 1]);
    let third = &history[1];
    assert_eq!(
        (&*third.hash, &*third.author, &*third.message, third.time_ms),
        ("hash", "ada", "third", 1234)
    );
    assert_eq!(body_at(&store, "a", 1).await, "one");
    assert_eq!(
        store.record_at(&key("a"), 3).await.unwrap().unwrap().item("h", "extra").unwrap().meta,
        "m"
    );
    assert_eq!(["k", "l"].map(|key| store.replay(key, b"f").unwrap().unwrap().revision), [7, 10]);

    let status = store.status().await;
    assert_eq!(
        (&*status.id, status.epoch, status.fill.used),
        ("b1f12785daa1523b7509e62afbfdfada", 1798182239, 1080)
    );
    assert_eq!(write(&store, set("a", "today")).await.versions, [(key("a"), 5)]);
}
