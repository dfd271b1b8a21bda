use std::time::Duration;

use chancery_store::{Change, ChangeError, OpenError};

use crate::{cluster::*, mounts::is_inside};

fn remove(name: &str) -> Change {
    Change::Remove { name: name.into() }
}

fn promote(name: &str) -> Change {
    Change::Promote { name: name.into() }
}

async fn refused(cluster: &Cluster, n: usize, change: Change, expected: &str) {
    read(cluster.store(n)).await;
    assert_change_refused(cluster.store(n), change, expected).await;
}

async fn stops_with(cluster: &mut Cluster, n: usize, expected: &[&str]) {
    let reason = failure(cluster.store(n)).await;
    assert!(expected.iter().all(|part| reason.contains(part)), "{reason}");
    cluster.kill(n).await;
}

#[tokio::test]
async fn members_join_at_once_catch_up_and_restart_with_the_same_settings() {
    let mut cluster = Cluster::configured(1, |config| config.checkpoint_entries = 8).await;
    for round in 0..20 {
        write(cluster.store(0), set("a", round.to_string())).await;
    }
    until("the log is purged", || cluster.metric(0, "chancery_raft_purged_index") > 0).await;
    // d asks a member that is itself still joining.
    for (name, through) in [("b", 0), ("c", 0), ("d", 1)] {
        cluster.add_joiner(name, through).await;
    }
    cluster.nodes[3].config.learner = true;
    for n in [3, 2, 1] {
        cluster.start(n).await;
    }
    cluster.expect_members(3, "a b c d?").await;
    assert_eq!(write(cluster.store(3), set("a", "through a learner")).await.revision, 21);

    cluster.kill(0).await;
    for n in 1..4 {
        cluster.kill(n).await;
        cluster.start(n).await;
    }
    assert_eq!(cluster.settled().await.revision, 21);
    cluster.expect_members(1, "a b c d?").await;
    for is_new in [true, false] {
        assert_eq!(changed(cluster.store(2), promote("d")).await, is_new);
    }
    cluster.expect_members(2, "a b c d").await;
}

#[tokio::test]
async fn a_member_added_before_it_starts_joins_by_name() {
    let mut cluster = Cluster::of(1).await;
    let b = cluster.add_joiner("b", 0).await;
    let peer_addr = cluster.nodes[b].config.advertise.clone();
    let add = |name: &str, peer_addr: &str| Change::Add {
        name: name.into(),
        peer_addr: peer_addr.into(),
        learner: true,
    };
    for is_new in [true, false] {
        assert_eq!(changed(cluster.store(0), add("b", &peer_addr)).await, is_new);
    }
    refused(&cluster, 0, add("b", "127.0.0.1:1"), "remove it first").await;
    refused(&cluster, 0, add("c", &peer_addr), "has the address").await;
    refused(&cluster, 0, promote("b"), "unreachable").await;
    refused(&cluster, 0, remove("a"), "the only voter").await;
    for bad in
        [add("", "127.0.0.1:1"), add("c", "no-port"), Change::PreferRegion(Some("\n".into()))]
    {
        assert!(matches!(cluster.store(0).change(bad).await, Err(ChangeError::Invalid(_))));
    }
    assert_eq!(
        cluster.store(0).change(remove("x")).await,
        Err(ChangeError::NoSuchMember("x".into()))
    );

    write(&cluster.start(b).await, set("a", "1")).await;
    cluster.expect_members(b, "a b?").await;
    refused(&cluster, b, Change::Lead { name: Some("b".into()) }, "promote it first").await;
    assert!(changed(cluster.store(b), remove("b")).await);
    stops_with(&mut cluster, b, &["was removed"]).await;
    cluster.expect_members(0, "a").await;
}

#[tokio::test]
async fn a_join_whose_answer_is_lost_in_a_crash_is_taken_up_again() {
    let mut cluster = Cluster::plan(1, Some(Default::default())).await.started().await;
    let b = cluster.add_joiner("b", 0).await;
    cluster.relay(0).hold_replies.send_replace(true);
    cluster.start(b).await;
    cluster.expect_members(0, "a b?").await;
    cluster.kill(b).await;
    cluster.kill(0).await;
    cluster.relay(0).hold_replies.send_replace(false);
    cluster.started().await.expect_members(b, "a b").await;
}

#[tokio::test]
async fn a_removal_that_only_a_crashed_leader_knew_to_be_committed_holds() {
    let mut cluster = Cluster::plan(3, Some(Duration::from_millis(20))).await.started().await;
    // A member's first write follows its announcement, so the members write nothing of their own after these.
    for n in 0..3 {
        write(cluster.store(n), set("a", n.to_string())).await;
    }
    cluster.settled().await;
    let [leader, gone, stays] = cluster.roles().await;
    let mut expected = [cluster.name(leader), cluster.name(stays)];
    expected.sort();
    let applied = cluster.metric(leader, "chancery_raft_applied_index");
    let (store, change) = (cluster.store(leader).clone(), remove(&cluster.name(gone)));
    let removal = tokio::spawn(async move { store.change(change).await });
    while cluster.metric(leader, "chancery_raft_applied_index") == applied {
        tokio::task::yield_now().await;
    }
    // The relays run on this thread, so nobody has heard of the commit.
    for n in 0..3 {
        cluster.relay(n).hold_calls.send_replace(true);
    }
    cluster.kill(leader).await;
    let removal = removal.await.unwrap();
    assert!(matches!(removal, Ok(true) | Err(ChangeError::Unknown(_))), "{removal:?}");
    for n in 0..3 {
        cluster.relay(n).cut();
        cluster.relay(n).hold_calls.send_replace(false);
    }
    cluster.start(leader).await;
    cluster.expect_members(stays, &expected.join(" ")).await;
    stops_with(&mut cluster, gone, &["was removed"]).await;
    write(cluster.store(stays), set("a", "on")).await;
}

#[tokio::test]
async fn a_wiped_member_is_told_how_to_come_back_and_does() {
    let mut cluster = Cluster::of(3).await;
    write(cluster.store(0), set("a", "kept")).await;
    let [leader, lost, other] = cluster.roles().await;
    let (name, old) = (cluster.name(lost), cluster.nodes[lost].config.clone());
    cluster.kill(lost).await;
    for needed in [leader, other] {
        refused(&cluster, other, remove(&cluster.name(needed)), "would lose quorum").await;
    }

    cluster.nodes[lost].config.data_dir = cluster.scratch("wiped");
    for join in [vec![], vec![cluster.nodes[other].config.advertise.clone()]] {
        cluster.nodes[lost].config.join = join;
        cluster.start(lost).await;
        stops_with(&mut cluster, lost, &[&format!("member remove {name}"), "--join"]).await;
    }
    assert!(changed(cluster.store(other), remove(&name)).await);
    let new = std::mem::replace(&mut cluster.nodes[lost].config, old.clone());

    // The old folder turns up. It was down when it was removed.
    cluster.start(lost).await;
    stops_with(&mut cluster, lost, &["was removed", "--join"]).await;
    assert!(matches!(cluster.try_start(lost).await, Err(OpenError::Removed { .. })));
    cluster.nodes[lost].config.data_dir = cluster.scratch("wiped again");
    cluster.start(lost).await;
    stops_with(&mut cluster, lost, &["was removed", "--join"]).await;

    cluster.nodes[lost].config = new;
    cluster.start(lost).await;
    cluster.expect_members(leader, "a b c").await;
    cluster.kill(leader).await;
    assert_eq!(body(&*cluster.settled().await, "a").unwrap(), "kept");
}

#[tokio::test]
async fn the_leader_can_be_removed_down_to_one_voter() {
    let mut cluster = Cluster::of(3).await;
    for _ in 0..2 {
        let leader = cluster.leader().await;
        assert!(changed(cluster.store(leader), remove(&cluster.name(leader))).await);
        stops_with(&mut cluster, leader, &["was removed"]).await;
    }
    let last = cluster.leader().await;
    assert_eq!(cluster.store(last).members(), [cluster.name(last)]);
    write(cluster.store(last), set("a", "1")).await;
}

#[tokio::test]
async fn a_folder_of_another_cluster_cannot_join() {
    let (ours, mut theirs) = (Cluster::of(1).await, Cluster::of(1).await);
    theirs.stop(0).await;
    theirs.nodes[0].config.join = vec![ours.nodes[0].config.advertise.clone()];
    theirs.start(0).await;
    stops_with(&mut theirs, 0, &["--join names another", "empty --data-dir"]).await;
    assert_eq!(ours.store(0).members(), ["a"]);
}

#[tokio::test]
async fn members_move_to_new_addresses_even_when_the_quorum_needs_them() {
    let mut cluster = Cluster::of(3).await;
    cluster.kill(2).await;
    cluster.kill(1).await;
    cluster.move_node(1);
    write(&cluster.start(1).await, set("a", "1")).await;
    // c knows only b's old address, and learns the new one.
    cluster.start(2).await;
    cluster.settled().await;
    while cluster.store(2).status().await.members[1].peer_addr != cluster.nodes[1].config.advertise
    {
        tokio::task::yield_now().await;
    }

    // With all gone at once, only --initial-cluster has the new addresses.
    for n in 0..3 {
        cluster.kill(n).await;
        cluster.move_node(n);
    }
    let list: Vec<_> =
        (0..3).map(|n| (cluster.name(n), cluster.nodes[n].config.advertise.clone())).collect();
    let cluster = cluster.with(|config| config.initial_cluster = list.clone()).started().await;
    assert_eq!(write(cluster.store(0), set("a", "2")).await.revision, 2);
}

#[tokio::test]
async fn a_member_is_found_again_when_its_name_leads_elsewhere() {
    if !is_inside() {
        return;
    }
    let mut cluster = Cluster::of(1).await;
    let (b, hosts) = (cluster.add_joiner("b", 0).await, cluster.scratch("hosts"));
    std::fs::write(&hosts, "127.0.0.1 b.test\n").unwrap();
    let mounted =
        std::process::Command::new("mount").arg("--bind").arg(&hosts).arg("/etc/hosts").status();
    assert!(mounted.unwrap().success());
    cluster.nodes[b].config.advertise =
        cluster.nodes[b].config.advertise.replace("localhost", "b.test");
    cluster.start(b).await;
    cluster.expect_members(0, "a b").await;

    cluster.kill(b).await;
    cluster.move_host(b, [127, 0, 0, 2]);
    std::fs::write(&hosts, "127.0.0.2 b.test\n").unwrap();
    cluster.start(b).await;
    cluster.settled().await;
    write(cluster.store(0), set("a", "needs both")).await;
    let found = async { while !cluster.store(0).status().await.members[b].reachable {} };
    tokio::time::timeout(TIMEOUT, found).await.expect("a never finds b");
}

#[tokio::test]
async fn a_wiped_first_member_does_not_stay_a_cluster_of_its_own() {
    let mut cluster = Cluster::of(1).await;
    for name in ["b", "c"] {
        let n = cluster.add_joiner(name, 0).await;
        cluster.start(n).await;
    }
    cluster.expect_members(1, "a b c").await;
    cluster.stop(0).await;
    write(cluster.store(1), set("a", "kept")).await;
    cluster.nodes[0].config.data_dir = cluster.scratch("wiped");
    cluster.start(0).await;
    stops_with(&mut cluster, 0, &["has run in this cluster before", "member remove a"]).await;
    assert!(matches!(cluster.try_start(0).await, Err(OpenError::Wiped { .. })));
    assert_eq!(body(&*cluster.settled().await, "a").unwrap(), "kept");
}
