//! Processes that share a node id.

use chancery_catalog::rollouts::{Cause, Phase};

use super::fleet::{Fleet, Reaction};
use super::proxies::sizes;
use crate::controllers::rollout::evaluator::Evaluator;

fn twins(size: usize, waves: &str, seed: u64) -> Fleet {
    Fleet::new(size, waves, "5s", seed).all(|proxy| proxy.id = "twin".into())
}

#[test]
fn waves_take_processes_however_they_and_the_leader_move() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fleet = twins(8, "1,50%", seed).without_reports();
        while fleet.run(1).is_active() {
            let reached: usize = sizes(&fleet).iter().sum();
            assert!(fleet.touched().len() <= reached, "seed {seed}");
            // One that a wave has just taken is the next test's.
            let is_settled = fleet.touched().len() == reached;
            match rng.u8(..12) {
                0 => fleet.evaluator = Evaluator::default(),
                1..8 if is_settled => {
                    (0..2).for_each(|_| fleet.reconnect(rng.usize(..8), rng.usize(..3)))
                }
                _ => {}
            }
            assert!(fleet.now < 3_000_000, "seed {seed} waits for {}", fleet.waiting_for());
        }
        assert_eq!((fleet.outcome(), sizes(&fleet)), (None, vec![1, 3, 4]), "seed {seed}");
    }
}

#[test]
fn one_that_moves_before_it_has_the_version_is_left_to_a_later_wave() {
    let mut fleet = twins(4, "2", 0).started();
    let moved = fleet.proxies.iter().position(|proxy| proxy.given_at.is_some()).unwrap();
    fleet.proxies[moved].given_at = None;
    fleet.reconnect(moved, 0);
    assert_eq!((fleet.outcome(), sizes(&fleet)), (None, vec![2, 3]));
}

#[test]
fn a_twin_does_not_stand_in_for_a_canary_that_fails() {
    for (reaction, cause) in [
        (Reaction::Rejects, Cause::Rejected),
        (Reaction::Dies, Cause::Vanished),
        (Reaction::Hangs, Cause::Silent),
    ] {
        let mut fleet = twins(4, "1", 0).all(|proxy| proxy.reaction = reaction).started();
        let other = fleet.proxies.iter().position(|proxy| proxy.given_at.is_none()).unwrap();
        fleet.run(1);
        fleet.reconnect(other, 0);
        assert_eq!((fleet.outcome(), fleet.touched().len()), (Some(cause), 1));
    }
}

#[test]
fn load_reports_are_told_apart_by_their_host_or_else_brought_to_their_connection() {
    for share_a_host in [false, true] {
        let mut fleet = twins(4, "1", 0)
            .all(|proxy| proxy.host = if share_a_host { 0 } else { proxy.connection as u8 });
        fleet.demand = Box::new(|_, _, is_new| if is_new { ([0, 0], 50) } else { ([50, 0], 0) });
        assert_eq!((fleet.outcome(), fleet.touched().len()), (Some(Cause::Errors), 1));
        assert!(fleet.proxies.iter().all(|proxy| proxy.is_placed == share_a_host));
    }
}

#[test]
fn a_new_leader_waits_for_the_twins_of_the_dead_one() {
    let mut fleet = twins(3, "1", 0).without_reports().started();
    let canary = fleet.touched()[0].replica;
    let dead = (canary + 1) % 3;
    // Neither of these is the stranded one.
    [canary, (canary + 2) % 3].into_iter().for_each(|index| fleet.reconnect(index, index));
    fleet.run(4);
    (fleet.down[dead], fleet.evaluator) = (true, Evaluator::default());
    assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![1, 2]));
    fleet.reconnect(dead, canary);
    assert_eq!(fleet.outcome(), None);
}
