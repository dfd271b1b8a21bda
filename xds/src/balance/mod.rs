//! Decides how many proxies to send away, so that a replica that has returned gets its share.
//!
//! A replica can only end a proxy's stream. It cannot say where the proxy should go, and some proxies can reach no
//! other replica. So proxies are moved only after a replica has returned, a few in each round, and only while that
//! helps.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The wait after a replica returns, so that it can settle and a rolling restart can move on.
const SETTLE: Duration = Duration::from_secs(3);
/// A founding member that appears this soon after the replica started does not count as having returned.
const FORMING: Duration = Duration::from_secs(10);
/// DNS and load balancers may take minutes to notice a replica. Each backoff is twice the one before.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFFS: u32 = 6;
/// An attempt backs off after this many rounds and this many streams without progress.
const FUTILE_ROUNDS: u32 = 5;
const FUTILE_STREAMS: usize = 12;
/// A pool must be even for this many rounds: the other replicas' counts are a round old, and proxies take a moment to
/// arrive.
const EVEN_ROUNDS: u32 = 5;
const MAX_PER_ROUND: usize = 250;

/// What a replica tells the others about its streams. Later releases may add fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// Differs each time that the replica starts.
    pub run: u64,
    /// The replica is one of the first members, and started with no data.
    pub founding: bool,
    /// How often the replica has seen another return. A rise makes all replicas rebalance, because the one that
    /// returned may be sent too many proxies.
    pub returns: u64,
    pub region: String,
    /// The replica is current, and admits new streams.
    pub serving: bool,
    /// Streams that prefer no region.
    pub free: usize,
    /// The other streams, by the region that they prefer.
    pub homed: BTreeMap<String, usize>,
}

impl Load {
    fn count(&self, pool: &Pool) -> usize {
        let at_home = |region| self.homed.get(region).copied().unwrap_or(0);
        match pool {
            Pool::Strays(region) => at_home(region),
            Pool::Region(region) => self.free + at_home(region),
            Pool::Free => self.free,
        }
    }
}

/// A set of streams that is evened out apart from the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    /// Streams that prefer this region, which is not the replica's own. All of them should go back.
    Strays(String),
    /// Streams that prefer the replica's own region or none, evened out within that region.
    Region(String),
    /// Streams that prefer no region, evened out among all replicas.
    Free,
}

impl Pool {
    /// Whether a stream that prefers `home` belongs to the pool.
    pub fn holds(&self, home: Option<&str>) -> bool {
        match self {
            Pool::Strays(region) => home == Some(region),
            Pool::Region(region) => home.is_none_or(|home| home == region),
            Pool::Free => home.is_none(),
        }
    }
}

#[derive(Default)]
pub struct Balancer {
    /// The percentage of its streams that a replica ends in one round.
    percent: usize,
    /// The `returns` of the replicas that were serving in the last round, by run.
    seen: BTreeMap<u64, u64>,
    returns: u64,
    starts_at: Option<Duration>,
    attempts: BTreeMap<Pool, Attempt>,
}

#[derive(Default)]
struct Attempt {
    resumes_at: Duration,
    backoffs: u32,
    even_rounds: u32,
    /// The smallest shortfall so far. `rounds` and `streams` count from when it was reached.
    best: usize,
    rounds: u32,
    streams: usize,
}

/// How many streams the replicas lack to be even, and how many this replica has too many.
struct Imbalance {
    shortfall: usize,
    surplus: usize,
}

impl Balancer {
    pub fn new(percent: usize) -> Balancer {
        Balancer { percent, ..Balancer::default() }
    }

    pub fn returns(&self) -> u64 {
        self.returns
    }

    /// Runs one round, at `now` since the replica started. Returns how many streams of which pool to end.
    pub fn step(&mut self, now: Duration, own: &Load, others: &[Load]) -> Option<(Pool, usize)> {
        let others: Vec<_> = others.iter().filter(|load| load.serving).collect();
        let mut arrivals = others.iter().filter(|load| !self.seen.contains_key(&load.run));
        let has_returned = arrivals.any(|load| !load.founding || now > FORMING);
        self.returns += u64::from(has_returned);
        let saw_a_return = |load: &&Load| load.returns > *self.seen.get(&load.run).unwrap_or(&0);
        if has_returned || others.iter().any(saw_a_return) {
            self.starts_at = Some(now + SETTLE);
            self.attempts.clear();
        }
        self.seen = others.iter().map(|load| (load.run, load.returns)).collect();
        if self.starts_at.take_if(|at| *at <= now).is_some() {
            let strays = own.homed.keys().filter(|home| **home != own.region).cloned();
            let pools =
                strays.map(Pool::Strays).chain([Pool::Region(own.region.clone()), Pool::Free]);
            self.attempts = pools.map(|pool| (pool, Attempt::starting_at(now))).collect();
        }
        self.attempts.retain(|_, attempt| attempt.backoffs <= MAX_BACKOFFS);
        if !own.serving || self.percent == 0 {
            return None;
        }

        let mut chosen = None;
        self.attempts.retain(|pool, attempt| {
            if chosen.is_some() || now < attempt.resumes_at {
                return true;
            }
            let Some(imbalance) = imbalance(pool, own, &others) else {
                attempt.even_rounds += 1;
                return attempt.even_rounds < EVEN_ROUNDS;
            };
            attempt.even_rounds = 0;
            let held = own.count(pool);
            let count = (held * self.percent / 100).clamp(1, MAX_PER_ROUND).min(imbalance.surplus);
            if attempt.record_round(now, imbalance.shortfall, count, held) && count > 0 {
                chosen = Some((pool.clone(), count));
            }
            true
        });
        chosen
    }
}

/// Returns `None` if the pool is even enough.
fn imbalance(pool: &Pool, own: &Load, others: &[&Load]) -> Option<Imbalance> {
    let held = own.count(pool);
    let counts: Vec<usize> = match pool {
        Pool::Strays(home) => {
            let can_return = held > 0 && others.iter().any(|load| load.region == *home);
            return can_return.then_some(Imbalance { shortfall: held, surplus: held });
        }
        // With a single region, `Region` already covers all replicas.
        Pool::Free if others.iter().all(|load| load.region == own.region) => return None,
        Pool::Free => others.iter().map(|load| load.count(pool)).chain([held]).collect(),
        Pool::Region(region) => {
            let near = others.iter().filter(|load| load.region == *region);
            near.map(|load| load.count(pool)).chain([held]).collect()
        }
    };
    let (total, least, most) =
        (counts.iter().sum::<usize>(), counts.iter().min()?, counts.iter().max()?);
    let (low, high) = (total / counts.len(), total.div_ceil(counts.len()));
    let tolerance = (low / 10).max(1);
    let is_over = held > low && held - least > tolerance;
    (most - least > tolerance).then(|| Imbalance {
        shortfall: counts.iter().map(|count| high.saturating_sub(*count)).sum(),
        surplus: if is_over { held.saturating_sub(high).max(1) } else { 0 },
    })
}

impl Attempt {
    fn starting_at(at: Duration) -> Attempt {
        Attempt { resumes_at: at, best: usize::MAX, ..Attempt::default() }
    }

    /// Records a round that would end `count` of `held` streams. Returns `false` if the attempt backs off instead.
    fn record_round(&mut self, now: Duration, shortfall: usize, count: usize, held: usize) -> bool {
        if shortfall < self.best {
            (self.best, self.rounds, self.streams) = (shortfall, 0, 0);
        }
        let has_tried = count == 0 || self.streams >= FUTILE_STREAMS.min(3 * held);
        if self.rounds >= FUTILE_ROUNDS && has_tried {
            let resumes_at = now + FIRST_BACKOFF * (1 << self.backoffs);
            *self = Attempt { backoffs: self.backoffs + 1, ..Attempt::starting_at(resumes_at) };
            return false;
        }
        self.rounds += 1;
        self.streams += count;
        true
    }
}

#[cfg(test)]
mod tests;
