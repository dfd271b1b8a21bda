//! The simulation. Each proxy's streams are on one replica, and its load reports go to the next.

use chancery_api::policy::{Request, Wave};
use chancery_catalog::rollouts::{Cause, LastGood, Phase, Rollout, Step, Verdict};
use chancery_xds::{LoadReport, ProxyObservation, Source, Survey, Traffic, process, proxy_key};
use fastrand::Rng;

use crate::controllers::rollout::evaluator::Evaluator;
use crate::controllers::rollout::input::Input;
use crate::peers::{Absences, Absent};

const TICK_MS: u64 = 250;

/// What a proxy does once it is given the new version.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reaction {
    #[default]
    Accepts,
    Rejects,
    Ignores,
    Dies,
    /// It dies, and its supervisor starts it again, which takes it to another replica.
    Restarts,
    Hangs,
}

/// One second's successes to each of two clusters, and its errors, given the time and whether on the new version.
pub type Demand = Box<dyn Fn(&mut Rng, u64, bool) -> ([u64; 2], u64)>;

#[derive(Clone, Default)]
pub struct Proxy {
    pub id: String,
    pub region: String,
    pub replica: usize,
    pub reports: bool,
    pub reaction: Reaction,
    /// It is connected to no replica, and none saw it leave.
    pub is_away: bool,
    /// It has moved to a snapshot of its own.
    pub is_elsewhere: bool,
    pub given_at: Option<u64>,
    pub host: u8,
    /// Its present connection: a number of its own, and when it opened if there was one before.
    pub connection: u64,
    pub reconnected_at: Option<u64>,
    /// The wave, from 0, whose version it held when it reconnected.
    pub claim: Option<usize>,
    /// Its reports have been sent on to its own connection.
    pub is_placed: bool,
}

impl Proxy {
    fn process(&self) -> u64 {
        process::of_connection(&self.id, self.connection)
    }
}

pub struct Fleet {
    pub proxies: Vec<Proxy>,
    pub rollout: Rollout,
    pub evaluator: Evaluator,
    pub down: [bool; 3],
    /// They answer, and do not have the version yet.
    pub behind: [bool; 3],
    pub removed: [bool; 3],
    pub frozen: bool,
    /// When a replica was first found down. For a minute the ledger misses its proxies.
    down_since: Option<u64>,
    pub demand: Demand,
    pub now: u64,
    pub members: Vec<Vec<u64>>,
    rng: Rng,
}

/// A draw of the number of independent events with this mean.
pub fn poisson(rng: &mut Rng, mean: f64) -> u64 {
    let mut time = 0.0;
    let arrives = |_: &u64| {
        time -= (1.0 - rng.f64()).ln();
        time < mean
    };
    (0..).take_while(arrives).count() as u64
}

impl Fleet {
    /// The proxies report 50 successes a second.
    pub fn new(size: usize, waves: &str, bake: &str, seed: u64) -> Fleet {
        let request =
            Request { stages: waves.parse().ok(), bake: bake.parse().ok(), ..Request::default() };
        let proxy = |n| Proxy {
            id: format!("p{n}"),
            replica: n % 3,
            connection: n as u64,
            reports: true,
            ..Proxy::default()
        };
        let rollout = Rollout::new(request.over(None).unwrap().unwrap(), LastGood::default());
        Fleet {
            proxies: (0..size).map(proxy).collect(),
            rollout,
            evaluator: Evaluator::default(),
            down: [false; 3],
            behind: [false; 3],
            removed: [false; 3],
            frozen: false,
            down_since: None,
            demand: Box::new(|_, _, _| ([50, 0], 0)),
            now: 1_000_000,
            members: Vec::new(),
            rng: Rng::with_seed(seed),
        }
    }

    pub fn all(mut self, change: impl FnMut(&mut Proxy)) -> Fleet {
        self.proxies.iter_mut().for_each(change);
        self
    }

    /// Runs until the first wave has opened.
    pub fn started(mut self) -> Fleet {
        self.run_to_wave(1);
        self
    }

    pub fn without_reports(self) -> Fleet {
        self.all(|proxy| proxy.reports = false)
    }

    pub fn touched(&mut self) -> Vec<&mut Proxy> {
        self.proxies.iter_mut().filter(|proxy| proxy.given_at.is_some()).collect()
    }

    /// Gives the proxy a new connection to that replica.
    pub fn reconnect(&mut self, index: usize, replica: usize) {
        let wave = self.wave_of(&self.proxies[index]);
        let proxy = &mut self.proxies[index];
        proxy.claim =
            wave.filter(|_| proxy.given_at.is_some() && proxy.reaction != Reaction::Ignores);
        (proxy.replica, proxy.connection) = (replica, self.rng.u64(..));
        (proxy.reconnected_at, proxy.is_placed) = (Some(self.now), false);
    }

    fn wave_of(&self, proxy: &Proxy) -> Option<usize> {
        let covers = |(wave, keys): (&Wave, &Vec<u64>)| match wave {
            Wave::Region(name) => *name == proxy.region,
            _ if *wave == Wave::EVERYONE => true,
            _ => keys
                .binary_search(&proxy_key(&proxy.id))
                .or(keys.binary_search(&proxy.process()))
                .is_ok(),
        };
        proxy.claim.or(self.rollout.policy.waves.iter().zip(&self.members).position(covers))
    }

    fn absences(&mut self) -> Absences {
        let is_down = |replica: usize| self.down[replica] && !self.removed[replica];
        self.down_since = self.down_since.or(Some(self.now)).filter(|_| (0..3).any(is_down));
        let quiet_ms = self.now - self.down_since.unwrap_or(self.now);
        let absent = |proxy: &Proxy| Absent {
            id: proxy.id.clone(),
            process: proxy.process(),
            replica: format!("r{}", proxy.replica),
            returned: proxy.claim.is_some(),
            quiet_ms,
            ..Absent::default()
        };
        let missed =
            self.proxies.iter().filter(|proxy| is_down(proxy.replica) && quiet_ms < 60_000);
        Absences { proxies: missed.map(absent).collect(), ..Absences::default() }
    }

    pub fn waiting_for(&self) -> &str {
        self.evaluator.progress.waiting_for.as_deref().unwrap_or_default()
    }

    /// Runs for that many seconds, or until the rollout ends.
    pub fn run(&mut self, seconds: u64) -> Phase {
        for _ in 0..seconds * 1000 / TICK_MS {
            if self.rollout.phase.is_active() {
                self.tick();
            }
        }
        self.rollout.phase
    }

    pub fn run_to_wave(&mut self, wave: usize) {
        for _ in 0..10_000 {
            self.tick();
            if self.rollout.waves.len() >= wave {
                return self.tick();
            }
        }
        panic!("wave {wave} never opens: {}", self.waiting_for());
    }

    /// Why it ended, or `None` if it completed.
    pub fn outcome(&mut self) -> Option<Cause> {
        assert!(!self.run(3600).is_active(), "it waits for {}", self.waiting_for());
        self.rollout.ending.as_ref().map(|ending| ending.cause)
    }

    fn tick(&mut self) {
        self.now += TICK_MS;
        let now = self.now;
        let survey = |behind: bool| Survey {
            revision: u64::from(!behind),
            report_every_ms: 1000,
            ..Survey::default()
        };
        let mut surveys = self.behind.map(survey);
        let waves: Vec<_> = self.proxies.iter().map(|proxy| self.wave_of(proxy)).collect();
        for (proxy, wave) in self.proxies.iter_mut().zip(waves).filter(|(proxy, _)| !proxy.is_away)
        {
            if proxy.is_elsewhere {
                surveys[proxy.replica].elsewhere.push(proxy.id.clone());
                continue;
            }
            let (own, host) =
                (proxy.process(), process::of_host(&proxy.id, [10, 0, 0, proxy.host].into()));
            let apart = process::of_connection(&proxy.id, !proxy.connection);
            proxy.is_placed |= self.evaluator.misplaced().contains(&apart);
            let age = wave.map(|_| now - *proxy.given_at.get_or_insert(now));
            let does = |reaction| proxy.reaction == reaction && age >= Some(2 * TICK_MS);
            let (id, mut replica) = (proxy.id.clone(), proxy.replica);
            if does(Reaction::Dies) || does(Reaction::Restarts) {
                surveys[replica].departures.push((id.clone(), age.unwrap() - 2 * TICK_MS));
                surveys[replica].departed.push(own);
                replica = (replica + 1) % 3;
            }
            if does(Reaction::Dies) {
                continue;
            }
            let refuses = matches!(proxy.reaction, Reaction::Rejects | Reaction::Ignores);
            surveys[replica].proxies.push(ProxyObservation {
                id: id.clone(),
                region: proxy.region.clone(),
                process: own,
                host,
                connected_ms: 0,
                age_ms: now - proxy.reconnected_at.unwrap_or(0),
                resumed: proxy.reconnected_at.is_some(),
                returned: proxy.claim.is_some(),
                wave: wave.map(|index| index + 1),
                accepted: age.is_none_or(|age| age > 0 && !refuses),
                rejected: does(Reaction::Rejects).then(|| "no such file".to_owned()),
                started_afresh: does(Reaction::Restarts),
            });
            let (process, to) =
                if proxy.is_placed { (own, replica) } else { (apart, (replica + 1) % 3) };
            let Some(survey) = surveys.get_mut(to).filter(|_| proxy.reports) else {
                continue;
            };
            survey.reporters.push(id.clone());
            survey.sources.push(Source { process, host });
            if now.is_multiple_of(1000) && !does(Reaction::Hangs) {
                let ([a, b], errors) = (self.demand)(&mut self.rng, now / 1000, age.is_some());
                let mut clusters = vec![("a".to_owned(), a), ("b".to_owned(), b)];
                clusters.retain(|(_, successes)| *successes > 0);
                let traffic = Traffic { millis: 1000, successes: a + b, errors, clusters };
                survey.reports.push(LoadReport { id, process, age_ms: 0, traffic });
            }
        }
        let answer =
            |(n, survey): (usize, _)| (format!("r{n}"), Some(survey).filter(|_| !self.down[n]));
        let members = (0..3).zip(surveys).filter(|(n, _)| !self.removed[*n]);
        let surveys = members.map(answer).collect();
        let absences = self.absences();
        let (rollout, members, frozen) = (&self.rollout, &self.members[..], self.frozen);
        let (revision, by_process, asked) = (1, true, now);
        let input =
            Input { rollout, members, revision, frozen, surveys, absences, by_process, asked, now };
        match self.evaluator.step(input) {
            None => {}
            Some(Step::Undo(ending)) => self.rollout.end(ending, now),
            Some(Step::Complete) => self.rollout.complete(now),
            Some(Step::Open(opening)) => {
                self.rollout.judge(Verdict::Passed);
                self.rollout.skip_to(opening.index, now);
                self.rollout.waves.push(opening.wave);
                self.members.resize(opening.index, Vec::new());
                self.members.push(opening.members);
            }
        }
    }
}
