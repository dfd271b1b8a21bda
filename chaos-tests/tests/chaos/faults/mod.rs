//! Faults. Each is injected into a healthy cluster of any layout, proves that it took effect, and is healed again.

pub mod clocks;
pub mod crashes;
pub mod disks;
pub mod members;
pub mod partitions;
pub mod processes;
pub mod replies;

use crate::run::Run;

/// The leader, and one of the others at random.
pub async fn leader_and_other(run: &mut Run) -> (usize, usize) {
    let leader = run.lab.leader().await;
    (leader, run.pick(&run.lab.except(&[leader])))
}

/// Picks the leader half of the time, and otherwise a random follower.
pub async fn victim(run: &mut Run) -> usize {
    let (leader, other) = leader_and_other(run).await;
    if run.rng.bool() { leader } else { other }
}

/// `count` members, the leader first.
async fn with_leader(run: &mut Run, count: usize) -> Vec<usize> {
    let leader = run.lab.leader().await;
    let mut others = run.lab.except(&[leader]);
    run.rng.shuffle(&mut others);
    [leader].into_iter().chain(others).take(count).collect()
}

/// The most members that can be lost.
fn minority(run: &Run) -> usize {
    (run.lab.all().len() - 1) / 2
}
