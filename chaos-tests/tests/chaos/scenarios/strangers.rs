//! Processes that claim to be a member that they are not, and a cluster that calls on a member which is not its own.

use std::fs;

use chancery_chaos_tests::eventually;

use crate::faults::{disks, leader_and_other, members};
use crate::lab::Layout;
use crate::run::Run;

in_sandbox!(wiped_member, foreign_cluster);

/// A wiped member must neither act as the old one nor start a new cluster. Once removed, it can join under its name.
async fn wiped_member() {
    let mut run = Run::start(Layout::THREE).await;
    let (leader, wiped) = leader_and_other(&mut run).await;
    run.note(format!("wipe {}", run.lab[wiped].name));
    run.lab[wiped].kill();
    fs::remove_dir_all(&run.lab[wiped].data_dir).expect("the folder can be removed");
    disks::expect_refused_start(&mut run, wiped, &["has run in this cluster before"]).await;

    members::command(&run.lab, &["remove", &run.lab[wiped].name]).await;
    fs::remove_dir_all(&run.lab[wiped].data_dir).expect("the folder can be removed");
    let join = format!("--join={}", run.lab[leader].peer_addr());
    run.lab[wiped].flags.retain(|flag| !flag.starts_with("--initial-cluster"));
    run.lab[wiped].flags.push(join);
    run.lab[wiped].start().await;
    members::expect_voters(&run.lab, &run.lab.all()).await;
    run.finish().await;
}

/// The other cluster has the higher term, so a member that listened to it would follow it.
async fn foreign_cluster() {
    let mut run = Run::start(Layout::THREE).await;
    let id = run.lab[0].status().await.expect("the member answers").id;
    let foreign = [(); 3].map(|()| run.lab.add_host("elsewhere"));
    foreign.iter().for_each(|&member| run.lab[member].in_cluster = false);
    run.lab.bootstrap(&foreign).await;
    let leader = eventually("the other cluster has the higher term", async || {
        let leader = run.lab.leader_among(&foreign).await;
        if run.lab[leader].metric("raft_term").await > run.lab[0].metric("raft_term").await {
            return Some(leader);
        }
        run.lab[leader].kill();
        run.lab[leader].start().await;
        None
    })
    .await;

    // The same position in both lists, and so perhaps the same id in both clusters.
    let ours = foreign.iter().position(|&member| member != leader).expect("it has a follower");
    run.note(format!(
        "the name of {} now leads to {}",
        run.lab[foreign[ours]].name, run.lab[ours].name
    ));
    run.lab.misdirected = Some((foreign[ours], ours));
    run.lab.publish().await;
    run.lab[foreign[ours]].kill();
    run.lab.network.count_packets(&run.lab.hosts(&foreign), &run.lab.hosts(&[ours]));
    eventually("the other cluster calls", async || run.lab.network.counted_packets() > 20).await;
    run.writes_pass(&run.lab.all()).await;
    assert_eq!(run.lab[ours].status().await.expect("the member answers").id, id);
    assert!(run.lab.all().contains(&run.lab.leader().await));
    run.finish().await;
}
