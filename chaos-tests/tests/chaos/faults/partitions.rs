//! Lost packets between members.

use chancery_chaos_tests::eventually;

use super::{leader_and_other, minority, victim, with_leader};
use crate::run::Run;

/// Waits until the cuts have dropped a packet, which proves that they took effect, and then removes them.
pub async fn heal(run: &Run) {
    eventually("the cuts drop packets", async || run.lab.network.dropped() > 0).await;
    run.note(format!("heal, after {} dropped packets", run.lab.network.dropped()));
    run.lab.network.heal();
}

/// The leader is in the minority. Its proxies must leave for the other side.
pub async fn isolate_leader(run: &mut Run) {
    let side = with_leader(run, minority(run)).await;
    run.note(format!("cut off {}, with the leader", run.lab.names(&side)));
    run.lab.isolate(&side);
    run.writes_fail(&side).await;
    run.writes_pass(&run.lab.except(&side)).await;
    run.changes_arrive().await;
    heal(run).await;
}

/// The follower keeps asking for pre-votes. They must not raise its term, or it would depose the leader on its return.
pub async fn isolate_follower(run: &mut Run) {
    let (_, follower) = leader_and_other(run).await;
    run.note(format!("cut off the follower {}", run.lab[follower].name));
    run.lab.isolate(&[follower]);
    run.writes_fail(&[follower]).await;
    let member = &run.lab[follower];
    let (term, asked) =
        (member.metric("raft_term").await, member.metric("raft_pre_votes_total").await);
    eventually("it asks for more pre-votes", async || {
        member.metric("raft_pre_votes_total").await > asked + 2
    })
    .await;
    assert_eq!(member.metric("raft_term").await, term, "a member that is cut off raised its term");
    heal(run).await;
}

/// The leader's packets get out, but it hears nothing.
pub async fn deafen_leader(run: &mut Run) {
    one_way(run, true).await;
}

pub async fn mute_leader(run: &mut Run) {
    one_way(run, false).await;
}

async fn one_way(run: &mut Run, inwards: bool) {
    let leader = run.lab.leader().await;
    let others = run.lab.except(&[leader]);
    let (from, to) =
        if inwards { (&others[..], &[leader][..]) } else { (&[leader][..], &others[..]) };
    run.note(format!("drop packets from {} to {}", run.lab.names(from), run.lab.names(to)));
    run.lab.network.cut(&run.lab.hosts(from), &run.lab.hosts(to));
    run.lab.leader_among(&others).await;
    run.writes_pass(&others).await;
    run.changes_arrive().await;
    heal(run).await;
}

/// Only the link between the leader and one follower fails; the others reach both.
pub async fn cut_one_link(run: &mut Run) {
    let (leader, follower) = leader_and_other(run).await;
    run.note(format!("cut the link between {}", run.lab.names(&[leader, follower])));
    run.lab.separate(&[leader], &[follower]);
    run.pause(2000..3000).await;
    run.writes_pass(&run.lab.except(&[leader, follower])).await;
    run.changes_arrive().await;
    heal(run).await;
}

/// Of five voters, one is down and the leader reaches only one follower. Its heartbeats must not keep that follower
/// from voting, since the other two cannot elect anybody without it.
pub async fn strand_leader(run: &mut Run) {
    strand(run, true).await;
}

/// The same, but what the other two send still reaches the leader.
pub async fn strand_leader_one_way(run: &mut Run) {
    strand(run, false).await;
}

async fn strand(run: &mut Run, both_ways: bool) {
    let [leader, down, bridge, one, other] = with_leader(run, usize::MAX).await[..] else {
        return cut_one_link(run).await;
    };
    let (name, far) = (|member| run.lab.names(&[member]), [one, other]);
    run.note(format!(
        "{} is down, and the leader {} reaches only {}",
        name(down),
        name(leader),
        name(bridge)
    ));
    run.lab[down].kill();
    if both_ways {
        run.lab.separate(&[leader], &far);
    } else {
        run.lab.network.cut(&run.lab.hosts(&[leader]), &run.lab.hosts(&far));
    }
    run.lab.leader_among(&[bridge, one, other]).await;
    run.writes_pass(&[bridge, one, other]).await;
    run.changes_arrive().await;
    heal(run).await;
    run.lab[down].start().await;
}

/// Cuts that last about as long as an election takes to begin.
pub async fn flap(run: &mut Run) {
    let mut member = run.lab.leader().await;
    for _ in 0..4 {
        run.note(format!("flap {}", run.lab[member].name));
        run.lab.isolate(&[member]);
        run.pause(700..2200).await;
        heal(run).await;
        run.pause(100..700).await;
        if run.rng.bool() {
            member = run.pick(&run.lab.all());
        }
    }
}

/// The leader's region goes dark, for proxies and clients too.
pub async fn lose_region(run: &mut Run) {
    let leader = run.lab.leader().await;
    let lost = run.lab.region(&run.lab[leader].region);
    run.note(format!("lose the region of {}", run.lab.names(&lost)));
    run.lab.network.black_out(&run.lab.hosts(&lost));
    run.lab.leader_among(&run.lab.except(&lost)).await;
    run.writes_pass(&run.lab.except(&lost)).await;
    run.changes_arrive().await;
    heal(run).await;
}

/// The host keeps its name. The old address answers nothing, not even with a reset.
pub async fn change_address(run: &mut Run) {
    let member = victim(run).await;
    let old = run.lab[member].host.ip;
    run.lab[member].host.renumber();
    run.note(format!("{} moves from {old} to {}", run.lab[member].name, run.lab[member].host.ip));
    run.lab.publish().await;
    assert_ne!(run.lab[member].host.ip, old);
    run.writes_pass(&run.lab.all()).await;
}
