//! One replica's memory of the streams of all: who is where, and who has left and not turned up again.
//!
//! Rosters and time go in. A proxy has turned up when a later stream of its node has, and each stream answers for one
//! earlier stream only, so processes that share a node id are all accounted for. Times are milliseconds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chancery_xds::{Cursor, Leaving, Presence, RosterPage, proxy_key};

use crate::peers::Absent;

/// How long a proxy is missed that went with its replica or was sent away. It outlasts Envoy's longest default backoff.
const LOST_MS: u64 = 60_000;
/// The same for one that closed its stream, and so has most likely been shut down.
const CLOSED_MS: u64 = 5_000;
/// A member that answers is heard at least this often, and times from two members differ by no more.
const SKEW_MS: u64 = 1_000;
/// How long a stream that follows no other casts doubt on the older ones of its node.
const DOUBT_MS: u64 = 10_000;

#[derive(Clone, Copy)]
struct Gone {
    /// It left between these two times.
    alive: u64,
    left: u64,
    missed_until: u64,
    closed: bool,
    had: u64,
}

impl Gone {
    fn with_replica(heard: u64) -> Gone {
        let (left, missed_until) = (heard + SKEW_MS, heard + LOST_MS);
        Gone { alive: heard, left, missed_until, closed: false, had: 0 }
    }
}

struct Record {
    member: Arc<str>,
    stream: Presence,
    came: u64,
    gone: Option<Gone>,
}

#[derive(Default)]
struct Member {
    cursor: Option<Cursor>,
    heard: Option<u64>,
    /// Until then it may have proxies that this ledger has never been told of.
    unknown_until: u64,
    /// Its open streams when it was last heard.
    streams: usize,
}

/// The key of a node, and a stream.
type Key = (u64, u64);

/// It holds the open streams of the cluster, and those that ended within the last two minutes.
#[derive(Default)]
pub struct Ledger {
    members: HashMap<Arc<str>, Member>,
    records: BTreeMap<Key, Record>,
    ended: BTreeSet<Key>,
    /// The nodes with a stream that has lately come with configuration.
    doubted: HashSet<u64>,
}

/// A node's id and cluster, and its streams that follow no other, each with its age.
pub type Doubt<'a> = (&'a str, &'a str, Vec<(u64, u64)>);

impl Ledger {
    pub fn cursor(&self, member: &str) -> Option<Cursor> {
        self.members.get(member)?.cursor
    }

    /// These members were there before this ledger, or answer without a roster.
    pub fn note_unknown(&mut self, member: &str, now: u64) {
        let member = self.members.entry(member.into()).or_default();
        member.unknown_until = now + LOST_MS;
    }

    pub fn hear(&mut self, name: &str, page: RosterPage, now: u64) {
        if page.afresh {
            self.lose(name);
        }
        let name: Arc<str> = name.into();
        let member = self.members.entry(name.clone()).or_default();
        let before = member.heard.replace(now).unwrap_or(now);
        (member.cursor, member.unknown_until) = (Some(page.cursor), 0);
        for stream in page.streams {
            let node = proxy_key(&stream.id) ^ proxy_key(&stream.cluster).rotate_left(1);
            let key = (node, stream.stream);
            let gone = stream.end.map(|end| {
                let left = now.saturating_sub(end.ago_ms);
                let missed_for = match end.how {
                    Leaving::Closed => CLOSED_MS,
                    Leaving::SentAway => LOST_MS,
                    Leaving::Done => 0,
                };
                // A member that was frozen notices only now.
                let alive = left.saturating_sub(end.quiet_ms).min(before);
                let closed = end.how != Leaving::SentAway;
                Gone { alive, left, missed_until: left + missed_for, closed, had: end.had }
            });
            _ = if gone.is_some() { self.ended.insert(key) } else { self.ended.remove(&key) };
            self.doubted.extend((stream.resumed && gone.is_none()).then_some(node));
            let came = now.saturating_sub(stream.age_ms);
            let old = self.records.insert(key, Record { member: name.clone(), stream, came, gone });
            member.streams += usize::from(gone.is_none());
            member.streams -= usize::from(old.is_some_and(|old| old.gone.is_none()));
        }
    }

    /// Takes the member's open streams to have ended when it was last heard.
    fn lose(&mut self, name: &str) {
        let Some(member) = self.members.get_mut(name) else { return };
        let gone = member.heard.map(Gone::with_replica);
        (member.cursor, member.streams) = (None, 0);
        for (key, record) in &mut self.records {
            if *record.member == *name && record.gone.is_none() {
                record.gone = gone;
                self.ended.insert(*key);
            }
        }
    }

    /// Forgets what is of no more use. `members` are the present ones.
    pub fn age(&mut self, members: &[String], now: u64) {
        for name in self.members.keys().cloned().collect::<Vec<_>>() {
            let Member { cursor, heard, streams, .. } = self.members[&name];
            if !members.iter().any(|member| **member == *name) {
                self.lose(&name);
                self.members.remove(&name);
            } else if cursor.is_some() && heard.is_some_and(|heard| heard + LOST_MS <= now) {
                self.lose(&name);
                self.members.entry(name).or_default().streams = streams;
            }
        }
        // A stream that has ended keeps its successor from passing for another's, also when it is missed no more.
        self.ended.retain(|key| {
            let gone = self.records.get(key).and_then(|it| it.gone);
            let stays = gone.is_some_and(|gone| now < gone.left + 2 * LOST_MS);
            if !stays {
                self.records.remove(key);
            }
            stays
        });
    }

    pub fn is_unknown(&self, member: &str, now: u64) -> bool {
        self.members.get(member).is_some_and(|it| now < it.unknown_until)
    }

    pub fn last_had(&self, member: &str) -> Option<usize> {
        self.members.get(member).filter(|it| it.heard.is_some()).map(|it| it.streams)
    }

    /// The proxies that are missed, given the members that do not answer.
    pub fn missing(&self, silent: &[String], now: u64) -> Vec<Absent> {
        let is_missed = |key: &&Key| {
            self.records.get(key).and_then(|it| it.gone).is_some_and(|it| now < it.missed_until)
        };
        let mut nodes: BTreeSet<u64> = self.ended.iter().filter(is_missed).map(|it| it.0).collect();
        let is_silent = |member: &str| silent.iter().any(|it| it == member);
        if silent.iter().any(|it| self.cursor(it).is_some()) {
            let there = self.records.iter().filter(|(_, it)| is_silent(&it.member));
            nodes.extend(there.map(|(key, _)| key.0));
        }
        let gone = nodes.into_iter().flat_map(|node| self.pair(node, is_silent).0);
        let mut processes = HashSet::new();
        gone.filter(|(it, gone)| now < gone.missed_until && processes.insert(it.stream.process))
            .map(|(Record { member, stream, .. }, gone)| Absent {
                id: stream.id.clone(),
                cluster: stream.cluster.clone(),
                region: stream.region.clone(),
                process: stream.process,
                snapshot: None,
                replica: member.to_string(),
                closed: gone.closed,
                returned: stream.returned,
                had: gone.had,
                quiet_ms: now.saturating_sub(gone.alive),
            })
            .collect()
    }

    /// Hands each doubt to `examine`, which says whether to do so again next time.
    pub fn doubts(&mut self, now: u64, mut examine: impl FnMut(Doubt<'_>) -> bool) {
        let mut doubted = std::mem::take(&mut self.doubted);
        let is_silent = |member: &str| {
            self.members.get(member).and_then(|it| it.heard).is_none_or(|it| it + SKEW_MS < now)
        };
        doubted.retain(|node| {
            let mut new = self.pair(*node, is_silent).1;
            new.retain(|it| it.gone.is_none() && now < it.came + DOUBT_MS);
            let ages = new.iter().map(|it| (it.stream.stream, now.saturating_sub(it.came)));
            let ages = ages.collect();
            new.first().is_some_and(|it| examine((&it.stream.id, &it.stream.cluster, ages)))
        });
        self.doubted = doubted;
    }

    /// Pairs a node's streams that are gone with later ones. Returns those that have no successor, and those that came
    /// with configuration and have no predecessor.
    fn pair(
        &self,
        node: u64,
        is_silent: impl Fn(&str) -> bool,
    ) -> (Vec<(&Record, Gone)>, Vec<&Record>) {
        let mut all: Vec<_> =
            self.records.range((node, 0)..=(node, u64::MAX)).map(|(_, it)| it).collect();
        all.sort_by_key(|it| it.came);
        let gone_of = |it: &Record| {
            let heard = || self.members.get(&it.member).filter(|_| is_silent(&it.member))?.heard;
            it.gone.or_else(|| heard().map(Gone::with_replica))
        };
        let gone: Vec<_> = all.iter().filter_map(|it| Some((*it, gone_of(it)?))).collect();
        let is_alone = all.len() - gone.len() <= 1;
        // Those with configuration go first, since each of them has had an earlier stream.
        let (resumed, fresh) = all.into_iter().partition(|it| it.stream.resumed);
        let (gone, unpaired) = hand_on(gone, resumed, |_, _| true);
        // One without has restarted, if the id is its own. Among twins it is as likely a newcomer.
        let has_restarted =
            |gone: &Gone, it: &Record| gone.left <= it.came && (is_alone || gone.closed);
        (hand_on(gone, fresh, has_restarted).0, unpaired)
    }
}

/// Gives each of `arrivals`, oldest first, the latest of `gone` that it `follows`. Returns what is left of both.
///
/// Closed streams go first: they are missed only briefly, so in doubt the one that is missed for longer remains.
fn hand_on<'a>(
    mut gone: Vec<(&'a Record, Gone)>,
    arrivals: Vec<&'a Record>,
    follows: impl Fn(&Gone, &Record) -> bool,
) -> (Vec<(&'a Record, Gone)>, Vec<&'a Record>) {
    let earliest_heir =
        |(it, gone): &(&Record, Gone)| gone.alive.saturating_sub(SKEW_MS).max(it.came + 1);
    gone.sort_by_key(|it| std::cmp::Reverse(earliest_heir(it)));
    let mut earlier: Vec<(&Record, Gone)> = Vec::new();
    let (mut expired, mut unpaired) = (Vec::new(), Vec::new());
    for record in arrivals {
        while let Some(next) = gone.pop_if(|it| earliest_heir(it) <= record.came) {
            let place = if next.1.closed {
                earlier.len()
            } else {
                earlier.partition_point(|it| !it.1.closed)
            };
            earlier.insert(place, next);
        }
        while let Some(old) = earlier.pop_if(|(_, gone)| gone.missed_until < record.came) {
            expired.push(old);
        }
        if earlier.pop_if(|(_, gone)| follows(gone, record)).is_none() {
            unpaired.push(record);
        }
    }
    ([expired, earlier, gone].concat(), unpaired)
}

#[cfg(test)]
mod tests;
