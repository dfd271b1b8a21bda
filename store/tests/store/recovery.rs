use chancery_store::{OpenError, Store};

use crate::cluster::*;

async fn compacting(size: usize) -> Cluster {
    Cluster::plan(size, None).await.with(|config| config.checkpoint_bytes = 8 << 10)
}

/// Writes versions of `a` until the member has purged what its log held before.
async fn write_past_purge(cluster: &Cluster, n: usize) {
    let start = cluster.metric(n, "chancery_raft_applied_index");
    for round in 0.. {
        write(cluster.store(n), set("a", format!("{round:2000}"))).await;
        if round >= 12 && cluster.metric(n, "chancery_raft_purged_index") > start + 5 {
            return;
        }
        assert!(round < 20_000, "the log is never purged");
    }
}

async fn versions(store: &Store) -> Vec<bytes::Bytes> {
    let mut bodies = Vec::new();
    for info in store.history(&key("a"), None, 100).await.unwrap() {
        bodies.push(body_at(store, "a", info.version).await);
    }
    bodies
}

#[tokio::test]
async fn a_member_alone_serves_what_it_served_before_it_stopped() {
    let mut cluster = compacting(3).await.started().await;
    write_past_purge(&cluster, 0).await;
    write(cluster.store(0), set("last", "word")).await;
    let (view, history) = (cluster.settled().await, versions(cluster.store(0)).await);
    assert_eq!(history.len(), 10);
    cluster.kill(0).await;
    cluster.kill(1).await;
    cluster.stop(2).await;
    for n in 0..3 {
        let store = cluster.start(n).await;
        assert_eq!((&store.view(), &versions(&store).await), (&view, &history));
        cluster.kill(n).await;
    }
    let cluster = cluster.started().await;
    assert_eq!(write(cluster.store(1), set("a", "on")).await.revision, view.revision + 1);
}

#[tokio::test]
async fn what_has_been_served_is_in_the_log_files_at_that_moment() {
    let mut cluster = Cluster::of(3).await;
    let [_, follower, _] = cluster.roles().await;
    let committed = write(cluster.store(follower), set("a", "served")).await;
    // A copy holds what a kill would leave: nothing that is still queued in the process.
    let image = cluster.scratch("image");
    copy_folder(&cluster.dir(follower).join("log"), &image.join("log"));
    std::fs::copy(cluster.dir(follower).join("member"), image.join("member")).unwrap();
    for n in 0..3 {
        cluster.kill(n).await;
    }
    cluster.nodes[follower].config.data_dir = image;
    assert_eq!(cluster.start(follower).await.view().revision, committed.revision);
}

#[tokio::test]
async fn a_restarted_leader_never_resumes_its_term() {
    let mut cluster = Cluster::of(1).await;
    cluster.roles().await;
    let term = cluster.metric(0, "chancery_raft_term");
    cluster.kill(0).await;
    write(&cluster.start(0).await, set("a", "1")).await;
    cluster.roles().await;
    assert!(cluster.metric(0, "chancery_raft_term") > term);
}

#[tokio::test]
async fn lagging_members_catch_up_by_checkpoint() {
    let mut cluster = compacting(3).await.started().await;
    cluster.stop(0).await;
    cluster.settled().await;
    let [leader, ..] = cluster.roles().await;
    // More than one chunk of a transfer.
    write(cluster.store(leader), set("large", vec![1; 5 << 20])).await;
    for round in 0..2 {
        write_until_purged(&cluster, leader, round).await;
        cluster.start(0).await;
        let view = cluster.settled().await;
        assert!(cluster.metric(0, "chancery_raft_checkpoints_installed_total") >= 1);
        assert_eq!(versions(cluster.store(0)).await, versions(cluster.store(leader)).await);
        cluster.kill(0).await;
        assert!(cluster.start(0).await.view() == view);
        cluster.stop(0).await;
    }
}

async fn write_until_purged(cluster: &Cluster, n: usize, salt: u8) {
    let start = cluster.metric(n, "chancery_raft_applied_index");
    for round in 0..3 {
        write(cluster.store(n), set("a", vec![10 * salt + round; 1 << 20])).await;
    }
    until("the log is purged", || cluster.metric(n, "chancery_raft_purged_index") > start).await;
}

#[tokio::test]
async fn checkpoints_follow_the_number_of_entries_too_and_free_the_log() {
    let cluster = Cluster::configured(1, |config| config.checkpoint_entries = 20).await;
    for round in 0..25 {
        write(cluster.store(0), set("a", round.to_string())).await;
    }
    until("the log is purged", || cluster.metric(0, "chancery_raft_purged_index") > 0).await;

    let cluster = compacting(1).await.started().await;
    let first = cluster.dir(0).join("log/r-00_000_000_000_000_000_000.wal");
    assert!(first.exists());
    write_past_purge(&cluster, 0).await;
    write_past_purge(&cluster, 0).await;
    until("the first file of the log is gone", || !first.exists()).await;
}

#[tokio::test]
async fn damage_is_named() {
    let mut cluster = compacting(1).await.started().await;
    write_past_purge(&cluster, 0).await;
    let view = cluster.settled().await;
    cluster.stop(0).await;

    for name in ["checkpoint", "member"] {
        let file = cluster.dir(0).join(name);
        let sound = std::fs::read(&file).unwrap();
        let mut damaged = sound.clone();
        damaged[sound.len() - 40] ^= 1;
        std::fs::write(&file, damaged).unwrap();
        assert!(
            matches!(cluster.try_start(0).await, Err(OpenError::Corrupt { path, .. }) if path == file)
        );
        std::fs::write(&file, sound).unwrap();
    }
    for name in ["checkpoint", "log"] {
        let file = cluster.dir(0).join(name);
        std::fs::rename(&file, cluster.scratch("aside")).unwrap();
        assert!(
            matches!(cluster.try_start(0).await, Err(OpenError::Corrupt { path, .. }) if path == file)
        );
        std::fs::rename(cluster.scratch("aside"), &file).unwrap();
    }
    assert_eq!(cluster.start(0).await.view(), view);
}
