//! The streams that this replica holds or has lately lost, for the other replicas to follow. They need it when this one
//! falls silent.
//!
//! Each stream has one entry, which moves to the end whenever it changes. So one cursor serves for the first reading and
//! for the changes since.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::handle::Link;
use crate::admission::Dismissal;
use crate::model::World;
use crate::status::Verdict;
use crate::stream::{Stream, report};
use crate::time::{Clock, MILLISECOND, Micros, SECOND};
use crate::wire::Node;

const PAGE: usize = 2000;
const MAX_ENDED: usize = 65_536;
const ENDED_KEPT_FOR: Micros = 60 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    /// No two streams of a cluster share it.
    pub stream: u64,
    pub process: u64,
    pub id: String,
    pub cluster: String,
    pub region: String,
    /// It came with configuration from an earlier stream.
    pub resumed: bool,
    /// That was a rollout's new version.
    pub returned: bool,
    pub age_ms: u64,
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub how: Leaving,
    pub ago_ms: u64,
    /// How long before that the proxy was last known to be there.
    pub quiet_ms: u64,
    /// It had accepted every revision up to this one.
    pub had: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leaving {
    /// The proxy has been shut down, or is about to connect again.
    Closed,
    /// It is looking for another replica.
    SentAway,
    /// Nothing more is expected of this stream.
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    run: u64,
    after: u64,
    /// Where the roster ended when the reading began. What had ended by then, the reader need not learn.
    began: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RosterPage {
    /// It starts from the beginning: a stream that the reader knows, and that is not listed again, has ended.
    pub afresh: bool,
    pub streams: Vec<Presence>,
    pub cursor: Cursor,
}

struct Entry {
    stream: u64,
    process: u64,
    node: Arc<Node>,
    resumed: bool,
    returned: bool,
    opened: Micros,
    end: Option<(Micros, End)>,
}

pub struct Roster {
    /// Drawn at random when the replica starts.
    run: u64,
    entries: Mutex<Entries>,
    grown: watch::Sender<()>,
}

#[derive(Default)]
struct Entries {
    by_place: BTreeMap<u64, Entry>,
    last: u64,
    /// Oldest first, with their places.
    ended: VecDeque<(Micros, u64)>,
    /// The last place from which an ended stream has been dropped.
    forgotten: u64,
}

impl Default for Roster {
    fn default() -> Roster {
        Roster { run: fastrand::u64(..), entries: Mutex::default(), grown: Default::default() }
    }
}

impl Roster {
    /// Replaces what is at `place`, and returns the new place.
    fn put(&self, place: u64, entry: Entry, now: Micros) -> u64 {
        let entries = &mut *self.entries.lock();
        entries.by_place.remove(&place);
        entries.last += 1;
        entries.ended.extend(entry.end.map(|_| (now, entries.last)));
        entries.by_place.insert(entries.last, entry);
        while let Some(&(at, place)) = entries.ended.front()
            && (entries.ended.len() > MAX_ENDED || at + ENDED_KEPT_FOR < now)
        {
            entries.ended.pop_front();
            entries.by_place.remove(&place);
            entries.forgotten = place;
        }
        self.grown.send_replace(());
        entries.last
    }

    pub fn page(&self, cursor: Option<Cursor>, now: Micros) -> RosterPage {
        let entries = self.entries.lock();
        let cursor =
            cursor.filter(|it| it.run == self.run && entries.forgotten <= it.after.max(it.began));
        let mut page = RosterPage {
            afresh: cursor.is_none(),
            streams: Vec::new(),
            cursor: cursor.unwrap_or(Cursor { run: self.run, after: 0, began: entries.last }),
        };
        let since = |at: Micros| now.saturating_sub(at) / MILLISECOND;
        for (place, entry) in entries.by_place.range(page.cursor.after + 1..).take(PAGE) {
            page.cursor.after = *place;
            page.streams.push(Presence {
                stream: entry.stream,
                process: entry.process,
                id: entry.node.id.clone(),
                cluster: entry.node.cluster.clone(),
                region: entry.node.region().to_owned(),
                resumed: entry.resumed,
                returned: entry.returned,
                age_ms: since(entry.opened),
                end: entry.end.map(|(at, end)| End { ago_ms: since(at), ..end }),
            });
        }
        page
    }

    /// Lists a stream that has said who it is, or lists it anew.
    pub fn note_open(&self, link: &Link, stream: &Stream, now: Micros) {
        self.record(link, stream, None, now);
    }

    /// For a stream that has ended.
    pub fn note_end(&self, link: &Link, stream: &Stream, world: &World, now: Micros) {
        let Some(node) = stream.node().filter(|_| link.place.load(Relaxed) > 0) else { return };

        let quiet_ms = now.saturating_sub(link.line.answered()) / MILLISECOND;
        let (how, quiet_ms) = match link.dismissal() {
            _ if link.line.is_dead.load(Relaxed) => (Leaving::Done, quiet_ms),
            Some(Dismissal::Superseded) => (Leaving::Done, quiet_ms),
            // Whatever has cut this replica off may have made the proxy leave long ago.
            Some(Dismissal::OutOfTouch) => (Leaving::SentAway, quiet_ms),
            Some(_) => (Leaving::SentAway, 0),
            None if stream.lasts_as_long_as_its_proxy() => (Leaving::Closed, 0),
            None => (Leaving::Done, 0),
        };
        let is_current = link.target(world, node).is_some_and(|target| {
            !target.snapshot.side.held_back
                && report::verdict(stream, &target, world.revision, now) == Verdict::Accepted
        });
        let had = if is_current { world.revision } else { 0 };
        self.record(link, stream, Some((now, End { how, ago_ms: 0, quiet_ms, had })), now);
    }

    fn record(&self, link: &Link, stream: &Stream, end: Option<(Micros, End)>, now: Micros) {
        let Some(node) = stream.node().cloned() else { return };
        let entry = Entry {
            stream: link.mark,
            process: link.process(),
            node,
            resumed: stream.is_resumed(),
            returned: link.claimed.load(Relaxed) > 0,
            opened: stream.opened(),
            end,
        };
        let place = self.put(link.place.load(Relaxed), entry, now);
        link.place.store(place, Relaxed);
    }

    /// Waits until the page would not be empty.
    pub async fn wait_for_page(&self, cursor: Option<Cursor>, clock: Clock) -> RosterPage {
        let mut grown = self.grown.subscribe();
        loop {
            let page = self.page(cursor, clock.at());
            if page.afresh || !page.streams.is_empty() || grown.changed().await.is_err() {
                return page;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashMap};

    use super::*;

    #[test]
    fn a_reader_ends_up_with_the_open_streams_however_seldom_it_reads() {
        for seed in 0..20 {
            let (mut rng, roster) = (fastrand::Rng::with_seed(seed), Roster::default());
            let node = Arc::new(Node::named("n", "web"));
            let (mut open, mut known, mut cursor) = (HashMap::new(), BTreeSet::new(), None);
            let mut read = |now| {
                let page = roster.page(cursor, now);
                known.retain(|_| !page.afresh);
                for it in &page.streams {
                    _ = if it.end.is_some() {
                        known.remove(&it.stream)
                    } else {
                        known.insert(it.stream)
                    };
                }
                cursor = Some(page.cursor);
                page.streams.is_empty().then(|| known.clone())
            };
            let steps = 8000;
            for now in (0..steps).map(|step| step * SECOND / 10) {
                let (stream, node) = (rng.u64(..5000), node.clone());
                let end = End { how: Leaving::Closed, ago_ms: 0, quiet_ms: 0, had: 0 };
                let place = open.remove(&stream);
                let end = place.map(|_| (now, end));
                let (process, resumed, returned, opened) = Default::default();
                let entry = Entry { stream, process, node, resumed, returned, opened, end };
                let new = roster.put(place.unwrap_or(0), entry, now);
                open.extend(end.is_none().then_some((stream, new)));
                if rng.u64(..1 + seed * 60) == 0 && seed > 0 {
                    read(now);
                }
            }
            let known = (0..10).find_map(|_| read(steps * SECOND / 10));
            assert_eq!(known, Some(open.into_keys().collect()), "seed {seed}");
        }
    }
}
