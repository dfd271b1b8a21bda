use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use chancery_store::{Change, ChangeError, Store, WriteError};

use crate::cluster::*;

async fn led_by(cluster: &Cluster, n: usize) {
    until("that member leads", || cluster.metric(n, "chancery_raft_is_leader") == 1).await;
}

/// Only a handover changes the leader, even if the machine stalls for seconds.
async fn steady() -> Cluster {
    let cluster = Cluster::plan(3, None).await.with(|config| {
        config.election_timeout = Duration::from_secs(10);
        (config.leader_wait, config.write_deadline) = (TIMEOUT, TIMEOUT);
    });
    cluster.started().await
}

fn lead(name: impl Into<Option<String>>) -> Change {
    Change::Lead { name: name.into() }
}

#[tokio::test]
async fn leadership_moves_on_request_to_a_healthy_voter_only() {
    let mut cluster = steady().await;
    let [old, transferee, other] = cluster.roles().await;
    for is_new in [true, false] {
        assert_eq!(changed(cluster.store(other), lead(cluster.name(transferee))).await, is_new);
        assert_eq!(cluster.store(other).status().await.leader, Some(cluster.name(transferee)));
    }
    cluster.kill(old).await;
    assert_change_refused(cluster.store(transferee), lead(cluster.name(old)), "unreachable").await;
    assert!(changed(cluster.store(transferee), lead(None)).await);
    led_by(&cluster, other).await;

    cluster.store(transferee).retire().await;
    assert_change_refused(cluster.store(transferee), lead(None), "shutting down").await;
}

#[tokio::test]
async fn the_leader_follows_the_preferred_region() {
    let mut cluster = steady().await;
    let [old, preferred, _] = cluster.roles().await;
    let region = Some(cluster.nodes[preferred].config.region.clone());
    for is_new in [true, false] {
        assert_eq!(changed(cluster.store(old), Change::PreferRegion(region.clone())).await, is_new);
    }
    led_by(&cluster, preferred).await;
    assert_change_refused(cluster.store(old), lead(cluster.name(old)), "preferred region").await;

    cluster.stop(preferred).await;
    write(cluster.store(old), set("a", "elsewhere")).await;
    assert_eq!(cluster.start(preferred).await.status().await.preferred_region, region);
    led_by(&cluster, preferred).await;
    assert!(changed(cluster.store(old), Change::PreferRegion(None)).await);
    assert_eq!(cluster.store(old).status().await.preferred_region, None);
}

async fn write_until(store: Store, name: String, is_done: &AtomicBool) -> u64 {
    let (mut count, mut revision) = (0, None);
    while count == 0 || !is_done.load(Relaxed) {
        revision =
            Some(store.write(set_if(&name, revision, count.to_string())).await.unwrap().revision);
        count += 1;
    }
    count
}

#[tokio::test]
async fn a_rolling_restart_fails_no_write() {
    let (mut cluster, mut written) = (steady().await, 0);
    for round in 0..3 {
        let [leader, follower, _] = cluster.roles().await;
        let (has_retired, has_restarted) = (AtomicBool::new(false), AtomicBool::new(false));
        let (near, far, ()) = tokio::join!(
            write_until(cluster.store(leader).clone(), format!("near-{round}"), &has_retired),
            write_until(cluster.store(follower).clone(), format!("far-{round}"), &has_restarted),
            async {
                write(cluster.store(leader), set("before", round.to_string())).await;
                cluster.store(leader).retire().await;
                assert_ne!(cluster.store(leader).status().await.leader, Some(cluster.name(leader)));
                write(cluster.store(leader), set("retired", round.to_string())).await;
                has_retired.store(true, Relaxed);
                tokio::task::yield_now().await;
                cluster.stop(leader).await;
                read(&cluster.start(leader).await).await;
                has_restarted.store(true, Relaxed);
            }
        );
        written += near + far + 2;
    }
    assert_eq!(cluster.settled().await.revision, written);
}

#[tokio::test]
async fn a_member_that_is_cut_off_says_so_without_waiting() {
    let mut cluster =
        Cluster::configured(3, |config| config.leader_wait = Duration::from_secs(2)).await;
    let [leader, alone, other] = cluster.roles().await;
    cluster.kill(leader).await;
    cluster.kill(other).await;
    let error = cluster.store(alone).read(10 * TIMEOUT).await.unwrap_err().to_string();
    assert!(error.contains("has been cut off"), "{error}");
    // On a stalled machine a write can time out before the probes do.
    let told = async {
        loop {
            match cluster.store(alone).write(set("a", "1")).await {
                Err(WriteError::NotApplied(why)) if why.contains("has been cut off") => break,
                other => assert!(matches!(other, Err(WriteError::NotApplied(_))), "{other:?}"),
            }
        }
    };
    tokio::time::timeout(TIMEOUT, told).await.expect("writes never fail fast");
    assert!(matches!(
        cluster.store(alone).change(lead(None)).await,
        Err(ChangeError::NotApplied(_))
    ));
    cluster.start(other).await;
    assert_eq!(cluster.settled().await.revision, 0);
}
