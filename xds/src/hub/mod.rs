//! Where published worlds meet open streams.

mod awaited;
mod connection;
mod handle;
mod load;
mod load_reports;
mod queries;
mod rejections;
mod roster;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use prometheus::Registry;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::connection::Line;
pub(crate) use self::handle::{Dismissal, Link, Seat};
pub(crate) use self::load_reports::Reporter;
pub use self::load_reports::{LoadReport, Source, Traffic};
pub use self::rejections::VersionRejected;
pub use self::roster::{Cursor, End, Leaving, Presence, RosterPage};
pub use self::survey::{Sighting, Survey};
use crate::admission::{Changes, Lane, Pace};
use crate::cache::Shared;
use crate::gate::Refusal;
use crate::metrics::Metrics;
use crate::model::World;
use crate::names::Name;
use crate::options::Options;
use crate::stream::Context;
use crate::time::{Clock, MILLISECOND, Micros, Now, micros, unix_ms};
use crate::wire::Node;

/// A fleet can reject one version thousands of times in a second. The status API has them all; the log need not.
const LOG_INTERVAL: Micros = 100 * MILLISECOND;

pub struct Hub {
    pub(crate) options: Options,
    pub(crate) clock: Clock,
    /// How far the cluster's steady clock is ahead of `clock`, with wrapping.
    steady_offset_ms: AtomicU64,
    pub(crate) metrics: Metrics,
    shared: Shared,
    world: watch::Sender<Arc<World>>,
    links: RwLock<Links>,

    changes: Mutex<Changes>,
    /// Wakes the pump: there are changes, or a lane has emptied.
    pub(crate) work: Notify,
    /// For each lane, the streams that have a turn and have not taken it.
    backlog: [AtomicUsize; 2],
    /// Streams whose turn in the partial lane waits for their proxy's ACK.
    pub(crate) deferred: AtomicUsize,
    pub(crate) full_queued: AtomicUsize,

    pub(crate) pace: Mutex<Pace>,
    /// Streams that are open or waiting for admission.
    seats: AtomicUsize,
    pub(crate) overloaded: AtomicBool,
    pub(crate) last_shed: AtomicU64,
    /// What gRPC health reports.
    pub(crate) serving: AtomicBool,
    pub(crate) stopping: CancellationToken,
    /// Bytes of large requests that have partly arrived.
    pub(crate) buffered: AtomicUsize,
    next_log: AtomicU64,

    departures: Mutex<survey::Departures>,
    rejections: rejections::Rejections,
    roster: roster::Roster,
    pub(crate) reports: Mutex<load_reports::Reports>,
    /// Streams of load reports that are open or waiting for admission.
    pub(crate) load_streams: AtomicUsize,
    pub(crate) load_pace: Mutex<Pace>,
}

#[derive(Default)]
struct Links {
    next_id: u64,
    all: BTreeMap<u64, Arc<Link>>,
    /// Under both its node's id and its cluster, since a snapshot of either name concerns it.
    by_name: BTreeMap<(Name, u64), Arc<Link>>,
}

impl Links {
    fn named(&self, name: &Name) -> impl Iterator<Item = &Arc<Link>> {
        self.by_name.range((name.clone(), 0)..=(name.clone(), u64::MAX)).map(|(_, link)| link)
    }
}

impl Hub {
    pub fn new(options: Options, registry: &Registry) -> Arc<Hub> {
        Arc::new_cyclic(|hub| Hub {
            clock: Clock::start(),
            steady_offset_ms: AtomicU64::new(unix_ms()),
            metrics: Metrics::new(registry, hub.clone()),
            shared: Shared::default(),
            world: watch::Sender::default(),
            links: RwLock::default(),
            changes: Mutex::default(),
            work: Notify::new(),
            backlog: Default::default(),
            deferred: AtomicUsize::new(0),
            full_queued: AtomicUsize::new(0),
            pace: Mutex::new(Pace::new(&options)),
            seats: AtomicUsize::new(0),
            overloaded: AtomicBool::new(false),
            last_shed: AtomicU64::new(0),
            serving: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            buffered: AtomicUsize::new(0),
            next_log: AtomicU64::new(0),
            departures: Mutex::default(),
            rejections: Default::default(),
            roster: Default::default(),
            reports: Mutex::default(),
            load_streams: AtomicUsize::new(0),
            load_pace: Mutex::new(Pace::new(&options)),
            options,
        })
    }

    /// Replaces what is served. `committed` is when this replica learnt of the oldest change in it.
    pub fn publish(&self, world: World, committed: Instant) {
        let world = Arc::new(world);
        // The world goes first: a stream that gets a turn must find the change that the turn is for.
        let old = self.world.send_replace(world.clone());
        let at = self.clock.at().saturating_sub(micros(committed.elapsed())).max(1);
        self.changes.lock().note(&old, &world, at);
        self.work.notify_one();
    }

    /// Tells the time by the cluster's steady clock.
    pub fn set_steady_time(&self, steady_ms: u64) {
        self.steady_offset_ms.store(steady_ms.wrapping_sub(self.clock.at() / MILLISECOND), Relaxed);
    }

    pub(crate) fn world(&self) -> Arc<World> {
        self.world.borrow().clone()
    }

    pub(crate) fn worlds(&self) -> watch::Receiver<Arc<World>> {
        self.world.subscribe()
    }

    pub(crate) fn context(&self) -> Context<'_> {
        let at = self.clock.at();
        let steady_ms = self.steady_offset_ms.load(Relaxed).wrapping_add(at / MILLISECOND);
        Context {
            shared: &self.shared,
            now: Now { at, steady_ms },
            retire_after: micros(self.options.retire_after),
        }
    }

    pub(crate) fn age_caches(&self) {
        self.shared.age();
    }

    pub(crate) fn add(&self, link: &Arc<Link>) -> u64 {
        let mut links = self.links.write();
        links.next_id += 1;
        let id = links.next_id;
        links.all.insert(id, link.clone());
        id
    }

    /// From here on the link gets turns. Its stream must look at the world afterwards, not before.
    pub(crate) fn name(&self, id: u64, link: &Arc<Link>, node: &Node) {
        self.links.write().by_name.extend(keys(id, node).map(|key| (key, link.clone())));
    }

    pub(crate) fn remove(&self, id: u64, node: Option<&Node>) {
        let mut links = self.links.write();
        links.all.remove(&id);
        for key in node.into_iter().flat_map(|node| keys(id, node)) {
            links.by_name.remove(&key);
        }
    }

    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.links.read().all.values().cloned().collect()
    }

    pub(crate) fn links_named(&self, name: &Name) -> Vec<Arc<Link>> {
        self.links.read().named(name).cloned().collect()
    }

    pub(crate) fn take_changes(&self, partial_too: bool) -> Changes {
        let mut changes = self.changes.lock();
        if partial_too {
            return std::mem::take(&mut *changes);
        }
        Changes { full: std::mem::take(&mut changes.full), ..Changes::default() }
    }

    pub(crate) fn fan_out(&self, everyone: Option<Micros>, snapshots: &BTreeMap<Name, Micros>) {
        let links = self.links.read();
        for (name, at) in snapshots {
            links.named(name).for_each(|link| link.give_turn(Lane::Partial, *at, self));
        }
        if let Some(at) = everyone {
            links.all.values().for_each(|link| link.give_turn(Lane::Partial, at, self));
        }
    }

    pub(crate) fn backlog(&self, lane: Lane) -> usize {
        self.backlog[lane as usize].load(SeqCst)
    }

    pub(crate) fn note_shed(&self, refusal: Refusal) {
        self.metrics.shed.with_label_values(&[refusal.label()]).inc();
        self.last_shed.store(self.clock.at(), Relaxed);
    }

    /// Whether there is room in the log for something that every proxy could cause at once.
    pub(crate) fn may_log(&self, now: Micros) -> bool {
        self.next_log
            .fetch_update(Relaxed, Relaxed, |next| (now >= next).then_some(now + LOG_INTERVAL))
            .is_ok()
    }
}

fn keys(id: u64, node: &Node) -> impl Iterator<Item = (Name, u64)> {
    [&node.id, &node.cluster].into_iter().map(move |name| (Name::from(name.as_str()), id))
}
