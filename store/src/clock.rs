//! The cluster's two clocks. No member's system clock decides either alone.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// A member whose clock is further from the cluster's gets a warning.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(2);

/// This machine's Unix time.
pub fn system_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[derive(Debug, Default)]
pub struct Clock(Mutex<Readings>);

#[derive(Debug, Default)]
struct Readings {
    /// The other members' system clocks.
    others: HashMap<u64, Reading>,
    voters: Vec<u64>,
    steady: Option<Reading>,
}

/// What another clock showed, and when. The local monotonic clock extrapolates from it.
#[derive(Clone, Copy, Debug)]
struct Reading(u64, Instant);

impl Reading {
    fn now_ms(self) -> u64 {
        self.0.saturating_add(self.1.elapsed().as_millis() as u64)
    }
}

impl Clock {
    /// Unix time, for dates: the median of the voters' clocks and this member's.
    pub fn now_ms(&self) -> u64 {
        let readings = self.0.lock();
        let others = readings.voters.iter().filter_map(|id| readings.others.get(id));
        median(system_ms(), others.map(|reading| reading.now_ms()).collect())
    }

    /// For deadlines and ages. It began as Unix time, is the same on all members that are in touch, and never jumps.
    /// It stands still while all members are down, so a wait can only come out longer.
    pub fn steady_ms(&self) -> u64 {
        Some(self.running_ms()).filter(|ms| *ms > 0).unwrap_or_else(|| self.now_ms())
    }

    /// 0 until the steady clock has started, which it does with cluster version 2.
    pub(crate) fn running_ms(&self) -> u64 {
        self.0.lock().steady.map_or(0, Reading::now_ms)
    }

    /// Takes the steady time from the log, or from another member.
    pub(crate) fn advance(&self, steady_ms: u64) {
        let steady = &mut self.0.lock().steady;
        if steady_ms > steady.map_or(0, Reading::now_ms) {
            *steady = Some(Reading(steady_ms, Instant::now()));
        }
    }

    pub(crate) fn note(&self, member: u64, time_ms: u64, when: Instant) {
        self.0.lock().others.insert(member, Reading(time_ms, when));
    }

    pub(crate) fn set_voters(&self, voters: Vec<u64>) {
        self.0.lock().voters = voters;
    }

    /// How far another member's clock, or else this one's, is ahead of the cluster's.
    pub(crate) fn skew_ms(&self, other: Option<u64>) -> Option<i64> {
        let time_ms = match other {
            Some(id) => self.0.lock().others.get(&id)?.now_ms(),
            None => system_ms(),
        };
        time_ms.checked_signed_diff(self.now_ms())
    }
}

/// With an even number of times, the middle one that is nearer to our own.
fn median(own: u64, mut times: Vec<u64>) -> u64 {
    times.push(own);
    times.sort_unstable();
    own.clamp(times[(times.len() - 1) / 2], times[times.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minority_of_wrong_clocks_does_not_move_the_time() {
        assert_eq!(median(5, vec![]), 5);
        assert_eq!(median(5, vec![900]), 5);
        assert_eq!(median(5, vec![900, 901]), 900);
        assert_eq!(median(900, vec![901, 5]), 900);
        assert_eq!(median(9999, vec![900, 901, 902, 9999]), 902);
    }

    #[test]
    fn the_steady_clock_follows_the_cluster_and_never_goes_back() {
        let clock = Clock::default();
        clock.advance(0);
        assert_eq!(clock.running_ms(), 0);
        clock.advance(1_000_000);
        clock.advance(5);
        assert!((1_000_000..2_000_000).contains(&clock.steady_ms()));
    }
}
