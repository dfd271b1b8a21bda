//! The state that the whole server shares: the published world, the open streams, and what proxies have reported.

mod connection;
mod departures;
mod handle;
mod load_reports;
mod node_index;
mod open_streams;
mod queries;
mod rejections;
mod roster;
mod survey;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Instant;

use chancery_net::Identity;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::connection::ConnectionState;
use self::departures::Departures;
pub(crate) use self::handle::StreamHandle;
use self::load_reports::LoadReports;
pub(crate) use self::load_reports::Reporter;
pub use self::load_reports::{LoadReport, Source};
use self::open_streams::OpenStreams;
use self::queries::Queries;
use self::rejections::Rejections;
use self::roster::Roster;
pub use self::roster::{Cursor, EndReason, RosterEntry, RosterPage, StreamEnd};
pub use self::survey::{ProxyObservation, Survey};
use crate::access;
use crate::access::Denied;
use crate::admission::{Backlog, Changes, Lane, RateLimiter, Refusal};
use crate::balance::{Load, Pool};
use crate::metrics::{GaugeSource, Metrics};
use crate::model::{Target, World};
use crate::names::Name;
use crate::options::Options;
use crate::response::Caches;
use crate::status::{Delivery, ProxyStatus, SyncState, VersionRejected};
use crate::stream::Stream;
use crate::time::{Clock, MILLISECOND, Micros, Now, micros, unix_ms};
use crate::watch::Context;
use crate::wire::Node;
use crate::wire::methods::Mode;

/// A fleet can reject one version thousands of times in a second. The log gets a sample, and the status API has them
/// all.
const LOG_INTERVAL: Micros = 100 * MILLISECOND;

pub struct Hub {
    pub(crate) options: Options,
    pub(crate) clock: Clock,
    /// How far the cluster's steady clock is ahead of `clock`, with wrapping.
    steady_offset_ms: AtomicU64,
    pub(crate) metrics: Metrics,
    pub(crate) caches: Caches,
    world: watch::Sender<Arc<World>>,
    pub(crate) streams: OpenStreams,

    changes: Mutex<Changes>,
    pub(crate) backlog: Backlog,
    /// Streams that a round of the full lane has yet to give a turn.
    pub(crate) full_queued: AtomicUsize,

    pub(crate) limiter: Mutex<RateLimiter>,
    /// Streams that are open or waiting for admission.
    pub(crate) permits: AtomicUsize,
    pub(crate) overloaded: AtomicBool,
    /// When a stream was last refused, or 0.
    pub(crate) last_shed: AtomicU64,
    /// What gRPC health reports.
    pub(crate) serving: AtomicBool,
    pub(crate) stopping: CancellationToken,
    /// Bytes of large requests that have partly arrived.
    pub(crate) buffered: AtomicUsize,
    next_log: AtomicU64,

    departures: Departures,
    rejections: Rejections,
    pub(crate) roster: Roster,
    pub(crate) reports: Mutex<LoadReports>,
    /// Streams of load reports that are open or waiting for admission.
    pub(crate) load_streams: AtomicUsize,
    pub(crate) load_limiter: Mutex<RateLimiter>,
}

impl Hub {
    pub fn new(options: Options, registry: &Registry) -> Arc<Hub> {
        Arc::new_cyclic(|hub: &Weak<Hub>| Hub {
            clock: Clock::start(),
            steady_offset_ms: AtomicU64::new(unix_ms()),
            metrics: Metrics::new(registry, hub.clone()),
            caches: Caches::default(),
            world: watch::Sender::default(),
            streams: OpenStreams::default(),
            changes: Mutex::default(),
            backlog: Backlog::default(),
            full_queued: AtomicUsize::new(0),
            limiter: Mutex::new(RateLimiter::new(&options)),
            permits: AtomicUsize::new(0),
            overloaded: AtomicBool::new(false),
            last_shed: AtomicU64::new(0),
            serving: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            buffered: AtomicUsize::new(0),
            next_log: AtomicU64::new(0),
            departures: Departures::default(),
            rejections: Default::default(),
            roster: Default::default(),
            reports: Mutex::default(),
            load_streams: AtomicUsize::new(0),
            load_limiter: Mutex::new(RateLimiter::new(&options)),
            options,
        })
    }

    /// Replaces the world that is served. `committed` is when this replica learnt of the oldest change in it.
    pub fn publish(&self, world: World, committed: Instant) {
        let world = Arc::new(world);
        // The world is replaced first, because a stream that gets a turn must find the change that the turn is for.
        let old = self.world.send_replace(world.clone());
        let at = self.clock.now().saturating_sub(micros(committed.elapsed())).max(1);
        self.changes.lock().note(&old, &world, at);
        self.backlog.work.notify_one();
    }

    /// Sets the current time of the cluster's steady clock.
    pub fn set_steady_time(&self, steady_ms: u64) {
        self.steady_offset_ms
            .store(steady_ms.wrapping_sub(self.clock.now() / MILLISECOND), Relaxed);
    }

    /// This replica's proxies, sorted by id and then by the process's rank. The streams of one process count once,
    /// in the worst of their states.
    pub fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus> {
        self.queries().proxies(snapshot)
    }

    /// The node ids and process keys that a write to `snapshot` would reach, whether or not it exists yet.
    pub fn audience(&self, snapshot: &str) -> Vec<(String, u64)> {
        self.queries().audience(snapshot)
    }

    /// Whether the proxies of `snapshot`, or of all snapshots, have accepted `revision` or a later one. If that
    /// revision wrote the live endpoints of a `service`, proxies that are not served them are left out.
    pub fn delivery(
        &self,
        snapshot: Option<&str>,
        service: Option<&str>,
        revision: u64,
    ) -> Delivery {
        self.queries().delivery(snapshot, service, revision)
    }

    /// Whether a stream of this replica with node id `id` is in sync with the version.
    pub fn has_accepted(&self, id: &str, snapshot: &str, version: u64) -> bool {
        self.queries().has_accepted(id, snapshot, version)
    }

    /// The names with this prefix under which a proxy waits for a snapshot that does not exist.
    pub fn missing_snapshots(&self, prefix: &str) -> Vec<String> {
        self.queries().missing_snapshots(prefix)
    }

    /// The name of the snapshot that a node gets.
    pub fn snapshot_for(&self, id: &str, cluster: &str) -> Option<String> {
        self.world().snapshot_for(id, cluster).map(|snapshot| snapshot.name.to_string())
    }

    /// Observes the proxies of a snapshot that is being rolled out, and has them report their load for as long as
    /// surveys keep coming. `misplaced` lists, sorted, the processes whose reports should go to another replica.
    pub fn survey(&self, snapshot: &str, cursor: Option<u64>, misplaced: &[u64]) -> Survey {
        let (world, now, name) = (self.world(), self.clock.now(), Name::from(snapshot));
        let mut survey = Survey::of_streams(&name, &self.streams, &self.departures, &world, now);
        let mut reports = self.reports.lock();
        let (reporters, every_seconds) = reports.schedule(&name, &world, now);
        (survey.reporters, survey.sources) = reporters.into_iter().unzip();
        survey.report_every_ms = every_seconds * 1000;
        reports.dismiss_sources(&name, misplaced);
        (survey.reports, survey.cursor) = reports.since(snapshot, cursor, now);
        survey
    }

    /// The next page of the roster. It is empty when the reader is up to date.
    pub fn roster(&self, cursor: Option<Cursor>) -> RosterPage {
        self.roster.page(cursor, self.clock.now())
    }

    /// Waits until the reader is no longer up to date, and returns the next page of the roster.
    pub async fn next_roster_page(&self, cursor: Option<Cursor>) -> RosterPage {
        self.roster.wait_for_page(cursor, self.clock).await
    }

    /// Ends the streams that a node left behind on dead connections. `arrivals` are its streams that resumed although
    /// none had ended, each with its age in milliseconds. For each of them, one older stream is ended if it does not
    /// answer a ping. Returns whether any older stream has yet to answer.
    pub fn drop_superseded(&self, id: &str, cluster: &str, arrivals: &[(u64, u64)]) -> bool {
        self.streams.drop_superseded(id, cluster, arrivals, self.clock.now())
    }

    /// Fills in `serving` and the counts of streams. The caller knows the other fields.
    pub fn load(&self) -> Load {
        self.streams.load(self.serving.load(Relaxed))
    }

    /// Ends `count` streams of the pool, so that their proxies try another replica.
    pub fn send_away(&self, pool: &Pool, count: usize) {
        self.streams.send_away(pool, count);
    }

    pub fn queue_rejection(&self, rejected: VersionRejected) {
        self.rejections.push(rejected);
    }

    /// Only one task may call this.
    pub async fn next_rejection(&self) -> VersionRejected {
        self.rejections.pop().await
    }

    pub(crate) fn world(&self) -> Arc<World> {
        self.world.borrow().clone()
    }

    pub(crate) fn worlds(&self) -> watch::Receiver<Arc<World>> {
        self.world.subscribe()
    }

    pub(crate) fn context(&self) -> Context<'_> {
        let at = self.clock.now();
        let steady_ms = self.steady_offset_ms.load(Relaxed).wrapping_add(at / MILLISECOND);
        Context {
            caches: &self.caches,
            now: Now { at, steady_ms },
            retire_after: micros(self.options.retire_after),
        }
    }

    pub(crate) fn take_changes(&self, partial_too: bool) -> Changes {
        let mut changes = self.changes.lock();
        if partial_too {
            return std::mem::take(&mut *changes);
        }
        Changes { full: std::mem::take(&mut changes.full), ..Changes::default() }
    }

    pub(crate) fn note_shed(&self, refusal: Refusal) {
        self.metrics.shed.with_label_values(&[refusal.label()]).inc();
        self.last_shed.store(self.clock.now(), Relaxed);
    }

    /// Rate-limits log lines that every proxy could cause at once.
    pub(crate) fn may_log(&self, now: Micros) -> bool {
        self.next_log
            .fetch_update(Relaxed, Relaxed, |next| (now >= next).then_some(now + LOG_INTERVAL))
            .is_ok()
    }

    /// Checks that a client may get `target`, and counts a denial.
    pub(crate) fn check_access(
        &self,
        identity: Option<&Identity>,
        node: &Node,
        target: Option<&Target>,
    ) -> Result<(), Denied> {
        access::check(identity, node, target).inspect_err(|_| self.metrics.denied.inc())
    }

    /// Records that a stream has ended, for rollouts and for the other replicas.
    pub(crate) fn note_end(&self, handle: &StreamHandle, stream: &Stream) {
        if stream.node().is_none() {
            return;
        }
        let (world, now) = (self.world(), self.clock.now());
        if handle.dismissal().is_none() {
            self.departures.note(handle, stream, &world, now);
        }
        self.roster.note_end(handle, stream, &world, now);
    }

    fn queries(&self) -> Queries<'_> {
        Queries { streams: &self.streams, world: self.world(), now: self.clock.now() }
    }
}

impl GaugeSource for Hub {
    fn stream_counts(&self) -> Vec<(Mode, SyncState, usize)> {
        self.queries().stream_counts()
    }

    fn queue_depths(&self) -> [(&'static str, usize); 3] {
        let backlog = &self.backlog;
        [
            ("admission", self.permits.load(Relaxed).saturating_sub(self.streams.count())),
            (Lane::Partial.label(), backlog.of(Lane::Partial) + backlog.deferred.load(Relaxed)),
            (Lane::Full.label(), backlog.of(Lane::Full) + self.full_queued.load(Relaxed)),
        ]
    }

    fn first_certificate_expiry_ms(&self) -> Option<u64> {
        self.streams.all().iter().filter_map(|handle| handle.certificate_expires_ms).min()
    }
}
