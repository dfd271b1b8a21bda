//! Keeps the ledger up to date, and finds the proxies that no member has.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::{Cursor, Hub, RosterPage};
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use super::questions::{Question, Streams, decode, encode};
use super::{Absent, Fleet};

/// The longest that a member holds back an empty page. The ledger relies on hearing each within a second.
const HOLD: Duration = Duration::from_millis(400);
/// Between two pages, so that a member with much to tell does so in batches.
const PAUSE: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_millis(250);
/// How many absent proxies one member names to another.
const MAX_TOLD: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Roster {
    cursor: Option<Cursor>,
}

impl Question for Roster {
    const TOPIC: &'static str = "fleet.roster.v1";
    type Answer = RosterPage;
}

#[derive(Clone, Serialize, Deserialize)]
struct Missing {
    snapshot: Option<String>,
    /// Leaves out those that had accepted it.
    revision: Option<u64>,
    silent: Vec<String>,
}

impl Question for Missing {
    const TOPIC: &'static str = "fleet.missing.v1";
    type Answer = Absences;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Absences {
    pub proxies: Vec<Absent>,
    /// Silent members that may have had proxies of which nobody has heard.
    pub unknown: Vec<String>,
    /// The streams of each silent member when it was last heard.
    pub last_had: BTreeMap<String, usize>,
}

/// This replica's ledger.
pub struct Book {
    own: String,
    hub: Arc<Hub>,
    started: Instant,
    pub(super) ledger: Mutex<Ledger>,
}

impl Book {
    pub fn new(own: &str, hub: Arc<Hub>) -> Book {
        Book { own: own.to_owned(), hub, started: Instant::now(), ledger: Mutex::default() }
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

    fn absences(&self, Missing { snapshot, revision, silent }: Missing) -> Absences {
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
}

/// Off the async threads, since a silent member can have had many.
async fn look_up(book: Arc<Book>, question: Missing) -> Result<Absences, String> {
    let task = tokio::task::spawn_blocking(move || book.absences(question));
    task.await.map_err(|error| error.to_string())
}

pub fn answer_questions(store: &Store, book: Arc<Book>) {
    async fn roster(hub: Arc<Hub>, body: Bytes) -> Result<Bytes, String> {
        let Roster { cursor } = decode(&body)?;
        let news = tokio::time::timeout(HOLD, hub.roster_news(cursor)).await;
        encode(&news.unwrap_or_else(|_| hub.roster(cursor)))
    }
    async fn missing(book: Arc<Book>, body: Bytes) -> Result<Bytes, String> {
        let mut absences = look_up(book, decode(&body)?).await?;
        absences.proxies.truncate(MAX_TOLD);
        encode(&absences)
    }
    let hub = book.hub.clone();
    store.answer(Roster::TOPIC, Arc::new(move |body| Box::pin(roster(hub.clone(), body))));
    store.answer(Missing::TOPIC, Arc::new(move |body| Box::pin(missing(book.clone(), body))));
}

impl Fleet {
    /// Follows the roster of every member, for as long as the replica runs.
    pub async fn keep_ledger(self) {
        let mut followed = HashMap::new();
        for member in self.members.names() {
            self.book.ledger.lock().note_unknown(&member, self.book.now());
        }
        loop {
            let (members, book) = (self.members.names(), self.book.clone());
            followed.retain(|member, _| members.contains(member));
            for member in members.iter().filter(|it| **it != book.own) {
                followed.entry(member.clone()).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(self.clone().follow(member.clone())))
                });
            }
            _ = tokio::task::spawn_blocking(move || book.tidy(&members)).await;
            tokio::time::sleep(TICK).await;
        }
    }

    async fn follow(self, member: String) {
        loop {
            let (book, name) = (self.book.clone(), member.clone());
            let cursor = book.ledger.lock().cursor(&member);
            if let Some(page) = self.ask(&member, &Roster { cursor }).await {
                let now = book.now();
                _ = tokio::task::spawn_blocking(move || book.ledger.lock().hear(&name, page, now))
                    .await;
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            // An earlier release answers, and keeps no roster.
            if cursor.is_none() && self.ask(&member, &Streams {}).await.is_some_and(|it| it > 0) {
                book.ledger.lock().note_unknown(&member, book.now());
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// The proxies of `snapshot`, or of all, that were lately connected and are now on none but the `silent` members.
    /// With a revision, only those that had not accepted it.
    pub async fn absences(
        &self,
        snapshot: Option<&str>,
        revision: Option<u64>,
        silent: &[String],
    ) -> Absences {
        let question =
            Missing { snapshot: snapshot.map(str::to_owned), revision, silent: silent.to_vec() };
        let own = look_up(self.book.clone(), question.clone()).await;
        let mut all =
            own.unwrap_or_else(|_| Absences { unknown: silent.to_vec(), ..Absences::default() });
        if all.proxies.iter().any(|it| !it.closed) && all.unknown.is_empty() {
            return all;
        }
        // This replica may have started after they left, or have been theirs.
        let mut others = self.members.names();
        others.retain(|member| *member != self.book.own && !silent.contains(member));
        let told = join_all(others.iter().map(|member| self.ask(member, &question))).await;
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
