//! Who is in a wave, and what proxies and replicas can do to it.

use chancery_catalog::rollouts::{Cause, Phase};

use super::fleet::{Fleet, Proxy, Reaction};
use crate::controllers::rollout::evaluator::Evaluator;

pub fn sizes(fleet: &Fleet) -> Vec<usize> {
    fleet.rollout.waves.iter().map(|wave| wave.proxies).collect()
}

#[test]
fn waves_take_their_share_and_each_bakes() {
    for (size, waves, expected) in [
        (40, "1,25%,100%", &[1, 9, 30][..]),
        (4, "1,25%,100%", &[1, 0, 3]),
        (1, "1,50%", &[1, 0, 0]),
        (9, "20", &[9, 0]),
        (9, "100%", &[9]),
        (9, "region:eu,50%", &[3, 2, 4]),
    ] {
        let mut fleet = Fleet::new(size, waves, "30s", 0);
        fleet.proxies.iter_mut().take(3).for_each(|proxy| proxy.region = "eu".into());
        let bakes = expected.iter().filter(|size| **size > 0).count() as u64;
        assert_eq!(fleet.run(30 * bakes), Phase::Running, "{waves}");
        assert_eq!((fleet.run(10), &sizes(&fleet)[..]), (Phase::Completed, expected), "{waves}");
    }
}

#[test]
fn a_wave_does_not_depend_on_replicas_and_takes_no_newcomer() {
    let chosen = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet::new(30, "5", "1h", 0).all(|proxy| proxy.replica = rng.usize(..3));
        rng.shuffle(&mut fleet.proxies);
        fleet.run_to_wave(1);
        let newcomer = |n| Proxy { id: format!("new-{n}"), ..Proxy::default() };
        fleet.proxies.extend((0..100).map(newcomer));
        fleet.run(2);
        assert_eq!(fleet.touched().len(), 5);
        fleet.members
    };
    (1..5).for_each(|seed| assert_eq!(chosen(seed), chosen(0)));
}

#[test]
fn the_canary_is_one_whose_traffic_can_be_judged() {
    for n in 0..5 {
        let mut fleet =
            Fleet::new(5, "1", "1h", 0).all(|proxy| proxy.reports = proxy.id == format!("p{n}"));
        fleet.run_to_wave(1);
        assert_eq!(fleet.touched()[0].id, format!("p{n}"));
    }
}

#[test]
fn each_fault_stops_at_the_canary_whenever_the_leader_changes() {
    for (reaction, cause) in [
        (Reaction::Rejects, Cause::Rejected),
        (Reaction::Ignores, Cause::Silent),
        (Reaction::Dies, Cause::Vanished),
        (Reaction::Restarts, Cause::Restarted),
        (Reaction::Hangs, Cause::Silent),
    ] {
        for change_after in 0..12 {
            let mut fleet = Fleet::new(6, "1,50%", "2s", 0).all(|proxy| proxy.reaction = reaction);
            fleet.run(change_after);
            fleet.evaluator = Evaluator::default();
            assert_eq!(fleet.outcome(), Some(cause));
            let touched: Vec<_> = fleet.touched().iter().map(|proxy| proxy.id.clone()).collect();
            assert_eq!(Vec::from_iter(fleet.rollout.ending.unwrap().proxy), touched);
        }
    }
}

#[test]
fn a_proxy_that_went_with_its_replica_neither_passes_nor_fails() {
    let mut fleet = Fleet::new(6, "1", "5s", 0).without_reports().started();
    let replica = fleet.touched()[0].replica;
    fleet.down[replica] = true;
    assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![1]));
    fleet.evaluator = Evaluator::default();
    assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![1]));
    assert!(fleet.waiting_for().contains(&fleet.rollout.waves[0].sample[0]));

    fleet.proxies.iter_mut().for_each(|proxy| proxy.replica = (replica + 1) % 3);
    assert_eq!((fleet.outcome(), sizes(&fleet)), (None, vec![1, 5]));
}

#[test]
fn the_last_wave_waits_for_the_proxies_of_a_replica_that_died_before_it() {
    let mut fleet = Fleet::new(6, "1", "5s", 0).without_reports().started();
    let other = (fleet.touched()[0].replica + 1) % 3;
    fleet.down[other] = true;
    assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![1, 5]));
    fleet.down[other] = false;
    assert_eq!(fleet.outcome(), None);
}

#[test]
fn a_new_leader_waits_for_the_proxies_of_the_dead_one() {
    let mut fleet = Fleet::new(3, "1", "5s", 0).without_reports().started();
    let canary = fleet.touched()[0].replica;
    let dead = (canary + 1) % 3;
    let untouched = fleet.proxies.iter_mut().filter(|proxy| proxy.given_at.is_none());
    untouched.for_each(|proxy| proxy.replica = dead);
    (fleet.down[dead], fleet.evaluator) = (true, Evaluator::default());
    assert_eq!((fleet.run(50), sizes(&fleet)), (Phase::Running, vec![1]));
    assert!(fleet.waiting_for().contains(&format!("of replica \"r{dead}\" and 1 more")));
    assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![1, 2]));
    fleet.proxies.iter_mut().for_each(|proxy| proxy.replica = canary);
    assert_eq!(fleet.outcome(), None);
}

#[test]
fn the_proxies_of_a_removed_replica_are_owed_no_wave() {
    let mut fleet = Fleet::new(6, "1", "5s", 0).without_reports().started();
    let other = (fleet.touched()[0].replica + 1) % 3;
    fleet.down[other] = true;
    fleet.run(2);
    fleet.removed[other] = true;
    assert_eq!((fleet.outcome(), sizes(&fleet)), (None, vec![1, 3]));
}

#[test]
fn the_canary_has_a_baseline_although_its_reports_go_to_a_replica_that_is_behind() {
    let mut fleet = Fleet::new(4, "1", "10s", 0).all(|proxy| proxy.replica = 0);
    fleet.demand = Box::new(|_, _, is_new| ([if is_new { 0 } else { 50 }, 0], 0));
    fleet.behind[1] = true;
    fleet.run(1);
    fleet.behind[1] = false;
    assert_eq!((fleet.outcome(), sizes(&fleet)), (Some(Cause::Collapse), vec![1]));
}

#[test]
fn a_replica_that_stays_behind_does_not_hold_a_rollout() {
    let mut fleet = Fleet::new(4, "1", "5s", 0).all(|proxy| proxy.replica = 0);
    fleet.behind[2] = true;
    assert_eq!((fleet.outcome(), sizes(&fleet)), (None, vec![1, 3]));
}

#[test]
fn a_wave_whose_proxies_have_all_moved_to_other_snapshots_waits_for_one() {
    let mut fleet = Fleet::new(3, "1", "5s", 0).started();
    fleet.touched()[0].is_elsewhere = true;
    assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![1]));
    fleet.touched()[0].is_elsewhere = false;
    fleet.run(4);
    assert_eq!(sizes(&fleet), [1]);
    fleet.run_to_wave(2);
    // Nobody is left to protect from the last wave.
    fleet.proxies.iter_mut().for_each(|proxy| proxy.is_elsewhere = true);
    assert_eq!(fleet.outcome(), None);
}

#[test]
fn passing_one_wave_releases_nothing_to_a_fleet_that_is_yet_to_connect() {
    let mut fleet = Fleet::new(3, "1,50%", "1h", 0).all(|proxy| proxy.is_away = true);
    fleet.rollout.waved_through = true;
    assert_eq!((fleet.run(60), sizes(&fleet)), (Phase::Running, vec![]));
    fleet.proxies.iter_mut().for_each(|proxy| proxy.is_away = false);
    assert_eq!((fleet.run(60), sizes(&fleet)), (Phase::Running, vec![1]));
}

#[test]
fn passing_one_wave_does_not_pass_a_misspelt_region() {
    let mut fleet = Fleet::new(3, "1,region:ue", "1h", 0).started();
    fleet.rollout.waved_through = true;
    assert_eq!((fleet.run(60), sizes(&fleet)), (Phase::Running, vec![1]));
}

#[test]
fn a_proxy_that_nobody_saw_leave_has_a_minute_once_all_replicas_answer() {
    let mut fleet = Fleet::new(3, "1", "5s", 0).started();
    fleet.touched()[0].is_away = true;
    assert_eq!(fleet.run(59), Phase::Running);
    assert_eq!(fleet.outcome(), Some(Cause::Vanished));
}

#[test]
fn a_canary_that_dies_fails_although_another_replica_is_down() {
    let mut fleet = Fleet::new(3, "1", "5s", 0)
        .all(|proxy| (proxy.reaction, proxy.replica) = (Reaction::Dies, 0));
    fleet.down[2] = true;
    assert_eq!(fleet.outcome(), Some(Cause::Vanished));
}

#[test]
fn a_wave_waits_for_load_reports_that_went_with_their_replica() {
    let mut fleet = Fleet::new(3, "1", "5s", 0).all(|proxy| proxy.replica = 0).started();
    fleet.down[1] = true;
    for _ in 0..2 {
        assert_eq!((fleet.run(300), sizes(&fleet)), (Phase::Running, vec![1]));
        fleet.evaluator = Evaluator::default();
    }
    fleet.down[1] = false;
    assert_eq!(fleet.outcome(), None);
}

#[test]
fn a_new_leader_bakes_the_wave_again() {
    let mut fleet = Fleet::new(3, "1", "30s", 0).started();
    fleet.run(25);
    fleet.evaluator = Evaluator::default();
    fleet.run(29);
    assert_eq!(sizes(&fleet), [1]);
    fleet.run(3);
    assert_eq!(sizes(&fleet), [1, 2]);
}

#[test]
fn a_pause_or_a_freeze_opens_no_wave_and_still_undoes() {
    for frozen in [false, true] {
        let mut fleet = Fleet::new(3, "1", "5s", 0).started();
        (fleet.frozen, fleet.rollout.phase) =
            (frozen, if frozen { Phase::Running } else { Phase::Paused });
        assert!(fleet.run(600).is_active() && sizes(&fleet) == [1]);
        fleet.demand = Box::new(|_, _, is_new| if is_new { ([0, 0], 50) } else { ([50, 0], 0) });
        assert_eq!((fleet.run(10), fleet.outcome()), (Phase::Reverted, Some(Cause::Errors)));
    }
}

#[test]
fn nothing_passes_for_lack_of_proxies() {
    for (size, waves, wanted) in [(0, "1", "a proxy that gets"), (3, "region:ue", "\"ue\"")] {
        let mut fleet = Fleet::new(size, waves, "1s", 0);
        assert_eq!((fleet.run(600), sizes(&fleet)), (Phase::Running, vec![]));
        assert!(fleet.waiting_for().contains(wanted), "{}", fleet.waiting_for());
        fleet.proxies.push(Proxy { id: "late".into(), region: "ue".into(), ..Proxy::default() });
        assert_eq!(fleet.outcome(), None);
    }
}

#[test]
fn tolerance_covers_its_share_and_no_more() {
    for (dying, outcome) in [(2, None), (3, Some(Cause::Vanished))] {
        let mut fleet = Fleet::new(100, "1", "5s", 0);
        fleet.rollout.policy.tolerate = "2%".parse().unwrap();
        fleet.run_to_wave(1);
        let untouched = fleet.proxies.iter_mut().filter(|proxy| proxy.given_at.is_none());
        untouched.take(dying).for_each(|proxy| proxy.reaction = Reaction::Dies);
        assert_eq!(fleet.outcome(), outcome);
    }
}

#[test]
fn a_wave_of_thousands_adds_little_to_the_state() {
    let mut fleet = Fleet::new(15_000, "100%", "0s", 0);
    assert_eq!((fleet.outcome(), sizes(&fleet)), (None, vec![15_000]));
    assert!(serde_json::to_string(&fleet.rollout).unwrap().len() < 2000);
}
