//! Decides when streams get their turn in the full lane.
//!
//! Each snapshot is pushed in rounds. A round gives turns to a few streams at a time, and only while no partial push
//! waits, unless it would otherwise exceed the maximum delay.

use std::collections::BTreeMap;

use crate::names::Name;
use crate::options::Options;
use crate::time::{MILLISECOND, Micros, micros};

/// How often a round that is held back checks whether its maximum delay calls for more streams.
const TICK: Micros = 10 * MILLISECOND;

/// `T` identifies a stream.
pub struct FullLane<T> {
    interval: Micros,
    /// Half the maximum delay: a change waits at most this for its round, and the round takes at most as long.
    spread: Micros,
    batches: BTreeMap<Name, Batch<T>>,
}

struct Batch<T> {
    /// The time of the oldest commit that no round has started on, and the number of such commits.
    waiting: Option<(Micros, u64)>,
    round: Option<Round<T>>,
    rests_until: Micros,
}

struct Round<T> {
    committed: Micros,
    started: Micros,
    size: usize,
    left: Vec<T>,
}

pub struct Grants<T> {
    /// The streams that get a turn, each with the time of the oldest commit that it is to deliver.
    pub granted: Vec<(T, Micros)>,
    /// For each round that started, how many commits it merged.
    pub merged: Vec<u64>,
    pub next_poll: Option<Micros>,
    pub queued: usize,
}

impl<T> FullLane<T> {
    pub fn new(options: &Options) -> FullLane<T> {
        let spread = (micros(options.push_max_delay) / 2).max(1);
        FullLane { interval: micros(options.push_interval), spread, batches: BTreeMap::new() }
    }

    pub fn note(&mut self, snapshot: Name, at: Micros, commits: u64) {
        let idle = Batch { waiting: None, round: None, rests_until: 0 };
        let batch = self.batches.entry(snapshot).or_insert(idle);
        batch.waiting.get_or_insert((at, 0)).1 += commits;
    }

    /// `capacity` is how many streams may get a turn. Overdue streams get one even beyond that.
    pub fn poll(
        &mut self,
        now: Micros,
        mut capacity: usize,
        streams_of: impl Fn(&Name) -> Vec<T>,
    ) -> Grants<T> {
        let mut grants =
            Grants { granted: Vec::new(), merged: Vec::new(), next_poll: None, queued: 0 };
        let (interval, spread) = (self.interval, self.spread);
        let starts_at =
            |batch: &Batch<T>| batch.waiting.map(|(at, _)| batch.rests_until.min(at + spread));
        for (name, batch) in &mut self.batches {
            if batch.round.is_none()
                && starts_at(batch).is_some_and(|at| at <= now)
                && let Some((committed, commits)) = batch.waiting.take()
            {
                let left = streams_of(name);
                batch.round = Some(Round { committed, started: now, size: left.len(), left });
                grants.merged.push(commits);
            }
        }

        // Short rounds go first, so that a change for a few proxies does not wait behind one for thousands.
        let mut running: Vec<_> =
            self.batches.values_mut().filter(|batch| batch.round.is_some()).collect();
        running.sort_by_key(|batch| batch.round.as_ref().map(|round| round.left.len()));
        for batch in running {
            let Some(round) = &mut batch.round else { continue };
            let elapsed = now - round.started;
            let due = (round.size as u64 * elapsed.min(spread)).div_ceil(spread) as usize;
            let overdue = due.saturating_sub(round.size - round.left.len());
            let count = overdue.max(capacity).min(round.left.len());
            capacity = capacity.saturating_sub(count);
            let from = round.left.len() - count;
            grants.granted.extend(round.left.drain(from..).map(|stream| (stream, round.committed)));
            grants.queued += round.left.len();
            if round.left.is_empty() {
                // A snapshot rests for as long as its round ran, so a burst of changes takes at most half of the
                // machine's time.
                batch.rests_until = now + interval.max(elapsed);
                batch.round = None;
            }
        }

        self.batches.retain(|_, batch| {
            batch.round.is_some() || batch.waiting.is_some() || batch.rests_until > now
        });
        let next = |batch: &Batch<T>| {
            if batch.round.is_some() { Some(now + TICK) } else { starts_at(batch) }
        };
        grants.next_poll = self.batches.values().filter_map(next).min();
        grants
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::SECOND;

    fn lane() -> FullLane<usize> {
        FullLane::new(&Options::default())
    }

    fn fleet(name: &Name) -> Vec<usize> {
        if &**name == "big" { (0..1000).collect() } else { vec![9999] }
    }

    #[test]
    fn an_isolated_change_leaves_at_once() {
        let mut lane = lane();
        lane.note("small".into(), SECOND, 1);
        assert_eq!(lane.poll(SECOND, 128, fleet).granted, [(9999, SECOND)]);
    }

    #[test]
    fn a_burst_is_merged() {
        let mut lane = lane();
        let mut merged = Vec::new();
        for at in (0..100).map(|step| SECOND + step * MILLISECOND) {
            lane.note("small".into(), at, 1);
            merged.extend(lane.poll(at, 128, fleet).merged);
        }
        let next = lane.poll(SECOND + 99 * MILLISECOND, 128, fleet).next_poll.unwrap();
        merged.extend(lane.poll(next, 128, fleet).merged);
        assert_eq!(merged, [1, 25, 25, 25, 24]);
    }

    #[test]
    fn a_round_stays_within_capacity_and_a_small_one_goes_first() {
        let mut lane = lane();
        lane.note("big".into(), SECOND, 1);
        lane.note("small".into(), SECOND, 1);
        assert!(lane.poll(SECOND, 0, fleet).granted.is_empty());
        let grants = lane.poll(SECOND, 10, fleet);
        assert_eq!((grants.granted.len(), grants.granted[0].0, grants.queued), (10, 9999, 991));
    }

    #[test]
    fn nobody_waits_beyond_the_maximum_delay_when_there_is_no_capacity() {
        let mut lane = lane();
        let limit = micros(Options::default().push_max_delay) + 2 * TICK;
        let mut last_turn = vec![SECOND; 1000];
        for now in (0..2000).map(|step| SECOND + step * TICK) {
            lane.note("big".into(), now, 1);
            for (stream, committed) in lane.poll(now, 0, fleet).granted {
                assert!(now - committed <= limit);
                last_turn[stream] = now;
            }
            assert!(last_turn.iter().all(|at| now - at <= limit));
        }
    }
}
