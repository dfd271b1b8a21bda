use std::time::{Duration, SystemTime};

use chancery_store::{Config, Role, View};

use crate::cluster::*;

#[tokio::test]
async fn a_cluster_forms_once_all_members_are_there() {
    let unix_time = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, mut cluster) = (unix_time(), Cluster::plan(3, None).await);
    let first = cluster.start(2).await;
    cluster.start(0).await;
    assert!(first.read(Duration::from_secs(1)).await.is_err());
    assert_eq!(
        (&*first.view(), first.in_touch()),
        (&View { version: 1, ..View::default() }, false)
    );
    assert_eq!(first.members(), ["a", "b", "c"]);

    cluster.start(1).await;
    assert!((before..=unix_time() + TIMEOUT.as_secs()).contains(&cluster.settled().await.epoch));
    let [leader, follower, other] = cluster.roles().await;
    let status = cluster.store(follower).status().await;
    assert_eq!(status.version, chancery_store::NEWEST_VERSION);
    assert!(status.members.iter().all(|member| member.version == Some(status.version)));
    assert_eq!((status.id.len(), &status.id), (32, &cluster.store(other).status().await.id));
    assert_eq!(status.leader.as_deref(), Some(cluster.store(leader).name()));
    assert_eq!([leader, follower].map(|n| status.members[n].role), [Role::Leader, Role::Follower]);
    assert!(
        status
            .members
            .iter()
            .all(|member| member.voter && member.region == format!("region-{}", member.name))
    );
    until("no member lags", || {
        cluster.metric(leader, "chancery_raft_replication_lag_entries") == 0
    })
    .await;
}

#[tokio::test]
async fn wiped_members_are_refused_and_form_no_second_cluster() {
    let mut cluster = Cluster::of(3).await;
    write(cluster.store(0), set("a", "kept")).await;
    cluster.settled().await;
    cluster.kill(2).await;
    for n in [0, 1] {
        cluster.kill(n).await;
        std::fs::rename(cluster.dir(n), cluster.scratch(&format!("aside-{n}"))).unwrap();
    }
    let wiped = [cluster.start(0).await, cluster.start(1).await];
    assert!(wiped[0].read(Duration::from_secs(1)).await.is_err());
    cluster.start(2).await;
    for wiped in wiped {
        let reason = failure(&wiped).await;
        assert!(
            reason.contains("has run in this cluster before")
                && reason.contains("keep the folders"),
            "{reason}"
        );
        assert_eq!(wiped.view().epoch, 0);
    }
    cluster.kill(0).await;
    cluster.kill(1).await;
    cluster.nodes[1].config.data_dir = cluster.scratch("aside-1");
    cluster.start(1).await;
    assert_eq!(body(&*cluster.settled().await, "a").unwrap(), "kept");
}

#[tokio::test]
async fn an_old_copy_of_a_data_folder_is_refused() {
    let mut cluster = Cluster::of(3).await;
    let [leader, follower, other] = cluster.roles().await;
    cluster.kill(follower).await;
    copy_folder(&cluster.dir(follower), &cluster.scratch("copy"));
    cluster.start(follower).await;
    // With the third member away, an acknowledged write is one that the follower has confirmed.
    cluster.kill(other).await;
    write(cluster.store(leader), set("a", "1")).await;
    cluster.start(other).await;
    cluster.settled().await;
    cluster.kill(follower).await;
    cluster.nodes[follower].config.data_dir = cluster.scratch("copy");
    let reason = failure(&cluster.start(follower).await).await;
    assert!(reason.contains("older copy"), "{reason}");
    assert!(write(cluster.store(leader), set("a", "2")).await.changed);
}

#[tokio::test]
async fn two_clusters_cannot_take_each_others_members() {
    let (mut ours, mut theirs) = (Cluster::of(3).await, Cluster::of(3).await);
    write(ours.store(0), set("owner", "us")).await;
    write(theirs.store(0), set("owner", "them")).await;
    theirs.settled().await;

    // Their c, with its data, comes up at the address of ours.
    ours.stop(2).await;
    theirs.stop(2).await;
    ours.nodes[2].config.data_dir = theirs.dir(2);
    let stray = ours.start(2).await;
    let reason = failure(&stray).await;
    assert!(reason.contains("a majority of the members refuse it"), "{reason}");
    assert!(reason.contains("Keep this folder") && !reason.contains("empty"), "{reason}");
    assert_eq!(body(&stray.view(), "owner").unwrap(), "them");
    ours.kill(2).await;

    // A new member of theirs is given our addresses for a and b.
    let config = &mut theirs.nodes[2].config;
    config.initial_cluster[..2].clone_from_slice(&ours.nodes[0].config.initial_cluster[..2]);
    config.data_dir = ours.scratch("new");
    let reason = failure(&theirs.start(2).await).await;
    assert!(reason.contains("--initial-cluster differs"), "{reason}");
    theirs.kill(2).await;
    assert_eq!(body(&*ours.settled().await, "owner").unwrap(), "us");
}

#[tokio::test]
async fn a_clone_does_not_displace_the_running_original() {
    let mut cluster = Cluster::of(3).await;
    cluster.kill(2).await;
    copy_folder(&cluster.dir(2), &cluster.scratch("clone"));
    write(&cluster.start(2).await, set("a", "1")).await;
    let (n, original) = (cluster.add_node("c", None).await, cluster.nodes[2].config.clone());
    for advertise in [cluster.nodes[n].config.advertise.clone(), original.advertise.clone()] {
        let data_dir = cluster.scratch("clone");
        cluster.nodes[n].config = Config { advertise, data_dir, ..original.clone() };
        let reason = failure(&cluster.start(n).await).await;
        assert!(reason.contains("is a copy of a running member's"), "{reason}");
        cluster.kill(n).await;
        write(cluster.store(2), set("a", "2")).await;
        assert_eq!(cluster.store(0).status().await.members[2].peer_addr, original.advertise);
    }
}

#[tokio::test]
async fn the_steady_clock_outlasts_a_restart_of_all_members() {
    let mut cluster = Cluster::of(3).await;
    let before = cluster.store(1).clock().steady_ms();
    write(cluster.store(1), set("a", "1")).await;
    cluster.settled().await;
    for n in 0..3 {
        cluster.kill(n).await;
    }
    let stopped = chancery_store::system_ms();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let restarted = std::time::Instant::now();
    let steady = cluster.start(1).await.clock().steady_ms();
    assert!((before..stopped + 500 + restarted.elapsed().as_millis() as u64).contains(&steady));
}
