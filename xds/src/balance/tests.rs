//! Simulated fleets on virtual time, a round a second.

use super::*;

struct Proxy {
    at: usize,
    home: Option<&'static str>,
}

#[derive(Default)]
struct Fleet {
    regions: Vec<&'static str>,
    up: Vec<bool>,
    balancers: Vec<Balancer>,
    proxies: Vec<Proxy>,
    /// What the replicas told each other in the last round.
    told: Vec<Load>,
    now: u64,
    ended: usize,
    most_in_a_round: usize,
}

impl Fleet {
    /// All replicas but the last are up, and hold that many proxies each.
    fn new(regions: &[&'static str], each: usize, home: Option<&'static str>) -> Fleet {
        let size = regions.len();
        Fleet {
            regions: regions.to_vec(),
            up: (0..size).map(|at| at + 1 < size).collect(),
            balancers: regions.iter().map(|_| Balancer::new(3)).collect(),
            proxies: (0..each * (size - 1)).map(|n| Proxy { at: n % (size - 1), home }).collect(),
            told: vec![Load::default(); size],
            ..Fleet::default()
        }
    }

    fn after_a_return(regions: &[&'static str], each: usize, home: Option<&'static str>) -> Fleet {
        let mut fleet = Fleet::new(regions, each, home);
        fleet.run(15, |at| at);
        fleet.up.fill(true);
        fleet
    }

    fn load(&self, at: usize) -> Load {
        let mut load = Load {
            run: at as u64,
            founding: true,
            returns: self.balancers[at].returns(),
            region: self.regions[at].to_owned(),
            serving: self.up[at],
            ..Load::default()
        };
        for proxy in self.proxies.iter().filter(|proxy| proxy.at == at) {
            match proxy.home {
                Some(home) => *load.homed.entry(home.into()).or_default() += 1,
                None => load.free += 1,
            }
        }
        load
    }

    /// `next` says where a proxy goes whose stream was ended.
    fn run(&mut self, seconds: u64, mut next: impl FnMut(usize) -> usize) {
        for _ in 0..seconds {
            self.now += 1;
            let loads: Vec<_> = (0..self.up.len()).map(|at| self.load(at)).collect();
            for (at, balancer) in self.balancers.iter_mut().enumerate() {
                let (own, mut others) = (&loads[at], self.told.clone());
                others.remove(at);
                let now = Duration::from_secs(self.now);
                let Some((pool, count)) = balancer.step(now, own, &others) else { continue };
                let here = self.proxies.iter_mut().filter(|proxy| proxy.at == at);
                let chosen = here.filter(|proxy| pool.holds(proxy.home));
                chosen.take(count).for_each(|proxy| proxy.at = next(at));
                self.ended += count;
                self.most_in_a_round = self.most_in_a_round.max(count);
            }
            self.told = loads;
        }
    }

    fn counts(&self) -> Vec<usize> {
        let count = |at| self.proxies.iter().filter(|proxy| proxy.at == at).count();
        (0..self.up.len()).map(count).collect()
    }

    #[track_caller]
    fn assert_even(&self, among: std::ops::RangeFrom<usize>) {
        let counts = &self.counts()[among];
        let (least, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
        assert!(most - least <= (most / 10).max(1), "{counts:?}");
    }
}

#[test]
fn a_returned_replica_gets_its_share_gradually_behind_dns_and_behind_a_load_balancer() {
    let layouts: [&[_]; 4] =
        [&["", "", ""], &["a", "b", "c"], &["a", "a", "b", "b", "c"], &["", ""]];
    for (seed, regions) in (0..40).zip(layouts.into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, each) = (regions.len(), [2, 3, 10, 150, 1000][seed as usize / 4 % 5]);
        let mut fleet = Fleet::after_a_return(regions, each, None);
        if seed % 3 == 0 {
            fleet.proxies.iter_mut().for_each(|proxy| proxy.at = size - 2);
        }
        fleet.run(240, |at| if seed < 20 { (at + 1) % size } else { random.usize(..size) });
        fleet.assert_even(0..);
        assert!(fleet.most_in_a_round <= (fleet.proxies.len() * 3 / 100).max(1), "seed {seed}");

        let ended = fleet.ended;
        fleet.run(30, |at| at);
        assert_eq!(fleet.ended, ended, "seed {seed}: an even fleet is left alone");
    }
}

#[test]
fn the_replica_that_returned_passes_on_what_is_too_much_for_it() {
    let mut fleet = Fleet::after_a_return(&["a", "b", "c"], 3, None);
    fleet.proxies.iter_mut().for_each(|proxy| proxy.at = 1);
    fleet.run(30, |at| (at + 1) % 3);
    assert_eq!(fleet.counts(), [2, 2, 2]);
}

#[test]
fn nothing_moves_while_no_replica_returns() {
    let mut fleet = Fleet::new(&["", "", ""], 100, None);
    fleet.up.fill(true);
    fleet.run(100, |at| (at + 1) % 3);
    assert_eq!(fleet.counts(), [100, 100, 0]);
}

#[test]
fn proxies_that_cannot_reach_the_replica_are_soon_left_alone_for_good() {
    let mut fleet = Fleet::after_a_return(&["", "", ""], 100, None);
    fleet.run(900, |at| 1 - at);
    let ended = fleet.ended;
    assert!((1..=300).contains(&ended), "{ended}");
    fleet.run(900, |at| 1 - at);
    assert_eq!(fleet.ended, ended);
}

#[test]
fn a_replica_that_dns_lists_late_still_gets_its_share() {
    let mut fleet = Fleet::after_a_return(&["", "", ""], 100, None);
    fleet.run(120, |at| 1 - at);
    fleet.run(200, |at| (at + 1) % 3);
    fleet.assert_even(0..);
}

#[test]
fn proxies_go_back_to_the_region_that_they_prefer() {
    let mut fleet = Fleet::after_a_return(&["a", "b", "c"], 30, Some("c"));
    fleet.run(60, |_| 2);
    assert_eq!(fleet.counts(), [0, 0, 60]);
}

#[test]
fn proxies_are_evened_out_within_the_region_that_they_prefer() {
    let mut fleet = Fleet::new(&["far", "a", "a", "a"], 90, Some("a"));
    fleet.proxies.retain(|proxy| proxy.at > 0);
    fleet.run(15, |at| at);
    fleet.up.fill(true);
    fleet.run(60, |at| at % 3 + 1);
    fleet.assert_even(1..);
}

#[test]
fn a_rate_of_zero_moves_nobody() {
    let mut fleet = Fleet::after_a_return(&["", "", ""], 100, None);
    fleet.balancers.iter_mut().for_each(|balancer| balancer.percent = 0);
    fleet.run(60, |at| (at + 1) % 3);
    assert_eq!(fleet.ended, 0);
}
