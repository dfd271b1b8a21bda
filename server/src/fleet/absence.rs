//! Keeps the ledger up to date, and finds the proxies that no member has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::Hub;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use crate::peers::{
    Absences, MissingRequest, PeerRequest, Peers, RosterRequest, StreamsRequest, decode, encode,
};

/// The longest that a member holds back an empty page. The ledger relies on hearing each within a second.
const HOLD: Duration = Duration::from_millis(400);
/// Between two pages, so that a member with much to tell does so in batches.
const PAUSE: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_millis(250);
/// How many absent proxies one member names to another.
const MAX_TOLD: usize = 10_000;

/// Keeps this replica's ledger of the streams of all members.
pub struct AbsenceTracker {
    peers: Peers,
    own: String,
    hub: Arc<Hub>,
    started: Instant,
    pub(super) ledger: Mutex<Ledger>,
}

impl AbsenceTracker {
    pub fn new(peers: Peers, own: &str, hub: Arc<Hub>) -> AbsenceTracker {
        AbsenceTracker {
            peers,
            own: own.to_owned(),
            hub,
            started: Instant::now(),
            ledger: Mutex::default(),
        }
    }

    /// Far from zero, since streams can be older than this replica.
    pub(super) fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64 + (1 << 40)
    }

    /// With this replica's own streams as they are at this moment.
    fn current(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock();
        loop {
            let page = self.hub.roster(ledger.cursor(&self.own));
            let is_last = page.streams.is_empty();
            ledger.hear(&self.own, page, self.now());
            if is_last {
                return ledger;
            }
        }
    }

    fn missing(&self, MissingRequest { snapshot, revision, silent }: MissingRequest) -> Absences {
        let (ledger, now) = (self.current(), self.now());
        let mut proxies = ledger.missing(&silent, now);
        proxies.retain_mut(|it| {
            it.snapshot = self.hub.snapshot_for(&it.id, &it.cluster);
            // This replica may not have the snapshot yet.
            let gets_it = snapshot.as_ref().map_or(it.snapshot.is_some(), |name| {
                it.id == *name || (it.cluster == *name && it.snapshot.as_ref() != Some(&it.id))
            });
            it.snapshot = snapshot.clone().or(it.snapshot.take());
            gets_it && revision.is_none_or(|revision| it.had < revision)
        });
        let last_had = silent.iter().filter_map(|it| Some((it.clone(), ledger.last_had(it)?)));
        let unknown = silent.iter().filter(|it| ledger.is_unknown(it, now)).cloned().collect();
        Absences { proxies, unknown, last_had: last_had.collect() }
    }

    fn tidy(&self, members: &[String]) {
        let (mut ledger, now) = (self.current(), self.now());
        ledger.age(&[members, std::slice::from_ref(&self.own)].concat(), now);
        ledger.doubts(now, |(id, cluster, new)| self.hub.drop_superseded(id, cluster, &new));
    }

    /// Follows the roster of every member, for as long as the replica runs.
    pub async fn run(self: Arc<Self>) {
        let mut followed = HashMap::new();
        for member in self.peers.members() {
            self.ledger.lock().note_unknown(&member, self.now());
        }
        loop {
            let (members, tracker) = (self.peers.members(), self.clone());
            followed.retain(|member, _| members.contains(member));
            for member in members.iter().filter(|it| **it != tracker.own) {
                followed.entry(member.clone()).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(self.clone().follow(member.clone())))
                });
            }
            _ = tokio::task::spawn_blocking(move || tracker.tidy(&members)).await;
            tokio::time::sleep(TICK).await;
        }
    }

    async fn follow(self: Arc<Self>, member: String) {
        loop {
            let (tracker, name) = (self.clone(), member.clone());
            let cursor = tracker.ledger.lock().cursor(&member);
            if let Some(page) = self.peers.call(&member, &RosterRequest { cursor }).await {
                let now = tracker.now();
                _ = tokio::task::spawn_blocking(move || {
                    tracker.ledger.lock().hear(&name, page, now)
                })
                .await;
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            // An earlier release answers, and keeps no roster.
            if cursor.is_none()
                && self.peers.call(&member, &StreamsRequest {}).await.is_some_and(|it| it > 0)
            {
                tracker.ledger.lock().note_unknown(&member, tracker.now());
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// The proxies of `snapshot`, or of all, that were lately connected and are now on none but the `silent` members.
    /// With a revision, only those that had not accepted it.
    pub async fn find(
        self: &Arc<Self>,
        snapshot: Option<&str>,
        revision: Option<u64>,
        silent: &[String],
    ) -> Absences {
        let request = MissingRequest {
            snapshot: snapshot.map(str::to_owned),
            revision,
            silent: silent.to_vec(),
        };
        let own = look_up(self.clone(), request.clone()).await;
        let mut all =
            own.unwrap_or_else(|_| Absences { unknown: silent.to_vec(), ..Absences::default() });
        if all.proxies.iter().any(|it| !it.closed) && all.unknown.is_empty() {
            return all;
        }
        // This replica may have started after they left, or have been theirs.
        let mut others = self.peers.members();
        others.retain(|member| *member != self.own && !silent.contains(member));
        let told = self.peers.call_each(&others, &request).await;
        for told in told.into_iter().flatten() {
            all.unknown.retain(|member| told.unknown.contains(member));
            all.last_had.extend(told.last_had);
            // Two ledgers may miss different twins for the same one, so their lists are not joined.
            if told.proxies.len() > all.proxies.len() {
                all.proxies = told.proxies;
            }
        }
        all
    }
}

/// Off the async threads, since a silent member can have had many.
async fn look_up(
    tracker: Arc<AbsenceTracker>,
    request: MissingRequest,
) -> Result<Absences, String> {
    let task = tokio::task::spawn_blocking(move || tracker.missing(request));
    task.await.map_err(|error| error.to_string())
}

/// Makes this replica answer the others' requests for its roster and its absences.
pub fn register(store: &Store, tracker: Arc<AbsenceTracker>) {
    async fn roster(hub: Arc<Hub>, body: Bytes) -> Result<Bytes, String> {
        let RosterRequest { cursor } = decode(&body)?;
        let news = tokio::time::timeout(HOLD, hub.roster_news(cursor)).await;
        encode(&news.unwrap_or_else(|_| hub.roster(cursor)))
    }
    async fn missing(tracker: Arc<AbsenceTracker>, body: Bytes) -> Result<Bytes, String> {
        let mut absences = look_up(tracker, decode(&body)?).await?;
        absences.proxies.truncate(MAX_TOLD);
        encode(&absences)
    }
    let hub = tracker.hub.clone();
    store.answer(RosterRequest::TOPIC, Arc::new(move |body| Box::pin(roster(hub.clone(), body))));
    store.answer(
        MissingRequest::TOPIC,
        Arc::new(move |body| Box::pin(missing(tracker.clone(), body))),
    );
}
