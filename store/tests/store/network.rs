use std::time::Duration;

use bytes::Bytes;
use chancery_store::{Op, Txn, WriteError};

use crate::cluster::*;

async fn relayed(delay_ms: u64) -> Cluster {
    Cluster::plan(3, Some(Duration::from_millis(delay_ms))).await.started().await
}

/// The leader's lease outlasts the test, however long calls are held.
async fn with_lasting_leader() -> Cluster {
    Cluster::plan(3, Some(Duration::ZERO))
        .await
        .with(|config| config.election_timeout = 2 * TIMEOUT)
}

async fn assert_replicates_without_an_election(cluster: &Cluster, bytes: usize) {
    let [leader, follower, _] = cluster.roles().await;
    let term = cluster.metric(leader, "chancery_raft_term");
    let large = Bytes::from(vec![7; bytes]);
    write(cluster.store(follower), set("large", large.clone())).await;
    write(cluster.store(follower), set("small", "after")).await;
    assert!(body(&*cluster.settled().await, "large").unwrap() == large);
    assert_eq!([0, 1, 2].map(|n| cluster.metric(n, "chancery_raft_term")), [term; 3]);
}

#[tokio::test]
async fn a_write_of_64_mib_causes_no_election() {
    assert_replicates_without_an_election(&Cluster::of(3).await, 64 << 20).await;
}

#[tokio::test]
async fn a_large_entry_passes_at_150_ms_round_trip() {
    assert_replicates_without_an_election(&relayed(75).await, 6 << 20).await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_applies_once() {
    let cluster = relayed(0).await;
    let [leader, follower, _] = cluster.roles().await;
    write(cluster.store(follower), set("connect", "")).await;
    cluster.relay(leader).hold_replies.send_replace(true);
    let (outcome, ()) =
        tokio::join!(cluster.store(follower).write(set_if("a", None, "once")), async {
            until("the leader has applied it", || {
                body(&cluster.store(leader).view(), "a").is_some()
            })
            .await;
            cluster.relay(leader).cut();
            cluster.relay(leader).hold_replies.send_replace(false);
        });
    // A second run would have been a conflict.
    assert_eq!(outcome.unwrap().versions, [(key("a"), 1)]);
    assert_eq!(cluster.settled().await.revision, 2);
}

#[tokio::test]
async fn a_lagging_member_resends_a_collected_body_and_never_reads_stale() {
    let cluster = with_lasting_leader().await.started().await;
    let [leader, lagging, _] = cluster.roles().await;
    write(cluster.store(lagging), set("a", "shared")).await;
    cluster.relay(lagging).hold_calls.send_replace(true);
    write(cluster.store(leader), Txn { ops: vec![Op::Delete { key: key("a") }], ..Txn::default() })
        .await;
    assert!(cluster.store(lagging).read(Duration::from_millis(200)).await.is_err());
    assert!(body(&cluster.store(lagging).view(), "a").is_some());

    tokio::join!(write(cluster.store(lagging), set("b", "shared")), async {
        until("the leader has it", || body(&cluster.store(leader).view(), "b").is_some()).await;
        cluster.relay(lagging).hold_calls.send_replace(false);
    });
    assert_eq!(body(&*cluster.settled().await, "b").unwrap(), "shared");
}

#[tokio::test]
async fn a_write_that_may_yet_apply_is_called_unknown() {
    let cluster =
        with_lasting_leader().await.with(|config| config.leader_wait = Duration::from_secs(1));
    let cluster = cluster.started().await;
    let [leader, followers @ ..] = cluster.roles().await;
    let hold = |held| followers.map(|n| cluster.relay(n).hold_calls.send_replace(held));
    hold(true);
    assert!(matches!(
        cluster.store(leader).write(set("a", "late")).await,
        Err(WriteError::Unknown(_))
    ));
    assert!(cluster.store(leader).read(Duration::from_millis(200)).await.is_err());
    hold(false);
    until("it is applied after all", || body(&cluster.store(leader).view(), "a").is_some()).await;
}
