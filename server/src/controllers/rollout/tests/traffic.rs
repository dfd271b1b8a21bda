//! The verdict on seeded, noisy traffic.

use chancery_catalog::rollouts::Cause;
use fastrand::Rng;

use super::fleet::{Fleet, poisson};
use crate::controllers::rollout::evaluator::Evaluator;

/// Means a second: the successes of two clusters, and errors.
type Means = [f64; 3];

/// Why a rollout was undone, and how many proxies it touched.
type Outcome = (Option<Cause>, usize);

/// The outcome of each seed's rollout.
fn outcomes(
    waves: &str,
    bake: &str,
    means: impl Fn(&mut Rng, u64, bool) -> Means + Copy + 'static,
) -> Vec<Outcome> {
    let seeds = std::env::var("CHANCERY_MODEL_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let run = |seed: u64| {
        let mut fleet = Fleet::new(4, waves, bake, seed);
        fleet.now += 1000 * seed;
        fleet.demand = Box::new(move |rng, second, is_new| {
            let [a, b, errors] = means(rng, second, is_new).map(|mean| poisson(rng, mean));
            ([a, b], errors)
        });
        if seed % 2 == 1 {
            fleet.run_to_wave(1);
            fleet.evaluator = Evaluator::default();
        }
        (fleet.outcome(), fleet.touched().len())
    };
    (0..seeds).map(run).collect()
}

fn change(before: Means, after: Means) -> impl Fn(&mut Rng, u64, bool) -> Means + Copy {
    move |_, _, is_new| if is_new { after } else { before }
}

#[track_caller]
fn assert_all(found: Vec<Outcome>, expected: Outcome, case: impl std::fmt::Debug) {
    let wrong: Vec<_> = found.iter().filter(|outcome| **outcome != expected).collect();
    assert!(wrong.is_empty(), "{case:?}: {wrong:?}");
}

#[test]
fn noise_undoes_nothing() {
    for bake in ["2s", "30s"] {
        for means in
            [[0.0; 3], [0.2, 0.0, 0.02], [2.0, 1.0, 0.3], [30.0, 30.0, 0.6], [10.0, 0.0, 10.0]]
        {
            assert_all(outcomes("1,50%", bake, change(means, means)), (None, 4), (bake, means));
        }
        let uneven = |rng: &mut Rng, _, _| [60.0 * (0.4 + 1.2 * rng.f64()), 0.0, 0.1];
        assert_all(outcomes("1,50%", bake, uneven), (None, 4), "uneven");
        let bursts = |_: &mut Rng, second: u64, _| {
            [if second.is_multiple_of(7) { 200.0 } else { 1.0 }, 0.0, 0.0]
        };
        assert_all(outcomes("1,50%", bake, bursts), (None, 4), "bursts");
    }
}

#[test]
fn the_errors_of_a_version_that_was_just_undone_excuse_nothing() {
    let mut fleet = Fleet::new(4, "1,50%", "2s", 0);
    let first = fleet.now / 1000 + 1;
    fleet.demand = Box::new(move |_, second, is_new| match is_new {
        true => ([70, 0], 30),
        false if second == first => ([0, 0], 100),
        false => ([100, 0], 0),
    });
    assert_eq!((fleet.outcome(), fleet.touched().len()), (Some(Cause::Errors), 1));
}

#[test]
fn worse_traffic_stops_at_the_canary() {
    for (before, after, cause) in [
        ([100.0, 0.0, 0.0], [0.0, 0.0, 100.0], Cause::Errors),
        ([100.0, 0.0, 1.0], [75.0, 0.0, 25.0], Cause::Errors),
        ([0.0, 0.0, 0.0], [0.0, 0.0, 20.0], Cause::Errors),
        ([100.0, 0.0, 0.0], [0.0, 0.0, 0.0], Cause::Collapse),
        ([5.0, 0.0, 0.0], [0.0, 0.0, 0.0], Cause::Collapse),
        ([200.0, 0.0, 0.0], [60.0, 0.0, 0.0], Cause::Collapse),
        ([200.0, 130.0, 0.0], [200.0, 0.0, 0.0], Cause::Collapse),
    ] {
        for bake in ["2s", "30s"] {
            let found = outcomes("1,50%", bake, change(before, after));
            assert_all(found, (Some(cause), 1), (bake, before, after));
        }
    }
}

#[test]
fn traffic_that_moves_or_improves_passes() {
    for (before, after) in [
        ([100.0, 0.0, 0.0], [0.0, 100.0, 0.0]),
        ([60.0, 60.0, 0.0], [120.0, 0.0, 0.0]),
        ([0.0, 0.0, 50.0], [50.0, 0.0, 0.0]),
        ([100.0, 0.0, 0.0], [85.0, 0.0, 0.0]),
    ] {
        assert_all(outcomes("1,50%", "10s", change(before, after)), (None, 4), (before, after));
    }
}

/// Changes the traffic of all proxies once that wave is open.
fn outcome_if_all_change(wave: usize, successes: u64, errors: u64) -> Option<Cause> {
    let mut fleet = Fleet::new(4, "1", "30s", 0);
    fleet.run_to_wave(wave);
    fleet.demand = Box::new(move |_, _, _| ([successes, 0], errors));
    fleet.outcome()
}

#[test]
fn what_befalls_the_control_group_too_is_not_the_versions_fault() {
    assert_eq!(outcome_if_all_change(1, 0, 0), None);
    assert_eq!(outcome_if_all_change(1, 25, 25), None);
}

#[test]
fn the_last_wave_is_held_to_its_own_past() {
    assert_eq!(outcome_if_all_change(2, 20, 0), None);
    assert_eq!(outcome_if_all_change(2, 0, 0), Some(Cause::Collapse));
    assert_eq!(outcome_if_all_change(2, 40, 10), Some(Cause::Errors));
    let alone = outcomes("100%", "5s", change([50.0, 0.0, 0.0], [15.0, 0.0, 0.0]));
    assert_all(alone, (Some(Cause::Collapse), 4), "one wave");
}
