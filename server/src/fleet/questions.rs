//! What replicas ask each other about proxies, and how one answers for its own.
//!
//! Questions and answers are JSON. A topic ends in the version of its format, so a replica refuses by name one that it
//! does not know; fields may be added within a version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_xds::{Delivery, Hub, ProxyStatus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Filter;
use super::census::Roll;

/// The longest that a replica holds an answer back for delivery to finish. Well under the time-out of a question.
pub const MAX_HOLD: Duration = Duration::from_millis(250);
/// Looking at every proxy takes milliseconds in a large fleet; this many threads may do so at once.
const MAX_SCANS: usize = 4;

pub trait Question: Serialize + DeserializeOwned {
    const TOPIC: &'static str;
    type Answer: Serialize + DeserializeOwned;
}

pub const TOPICS: [&str; 6] = [
    Audience::TOPIC,
    Streams::TOPIC,
    Proxies::TOPIC,
    Sightings::TOPIC,
    Progress::TOPIC,
    Roll::TOPIC,
];

/// How many proxies a write of the snapshot would reach, and the ids of those that get it already.
#[derive(Serialize, Deserialize)]
pub struct Audience {
    pub snapshot: String,
}

impl Question for Audience {
    const TOPIC: &'static str = "fleet.audience.v1";
    type Answer = (usize, Vec<String>);
}

/// How many xDS streams are open.
#[derive(Serialize, Deserialize)]
pub struct Streams {}

impl Question for Streams {
    const TOPIC: &'static str = "fleet.streams.v1";
    type Answer = usize;
}

/// The first `limit` proxies past `after` that pass the filter.
#[derive(Serialize, Deserialize)]
pub struct Proxies {
    pub filter: Filter,
    pub after: Option<String>,
    pub limit: usize,
}

impl Question for Proxies {
    const TOPIC: &'static str = "fleet.proxies.v1";
    type Answer = Vec<ProxyStatus>;
}

/// When each of these proxies connected, for those that are connected.
#[derive(Serialize, Deserialize)]
pub struct Sightings {
    pub ids: BTreeSet<String>,
}

impl Question for Sightings {
    const TOPIC: &'static str = "fleet.sightings.v1";
    type Answer = Vec<(String, u64)>;
}

/// Where the proxies stand with a revision: as soon as none is pending, and else after `hold_ms`.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub snapshot: Option<String>,
    pub revision: u64,
    pub hold_ms: u64,
}

impl Question for Progress {
    const TOPIC: &'static str = "fleet.progress.v1";
    type Answer = Tally;
}

/// A [`Delivery`] that gives each error once. A fleet tends to reject with one voice, and an answer that repeated it
/// for thousands of proxies might not arrive in time, which would hide the rejection.
#[derive(Serialize, Deserialize)]
pub struct Tally {
    pub seen: bool,
    pub synced: Vec<String>,
    pub pending: Vec<String>,
    /// Ids by error.
    pub rejected: BTreeMap<String, Vec<String>>,
}

impl From<Delivery> for Tally {
    fn from(delivery: Delivery) -> Tally {
        let mut rejected = BTreeMap::<_, Vec<_>>::new();
        for proxy in delivery.rejected {
            rejected.entry(proxy.error).or_default().push(proxy.id);
        }
        Tally { seen: delivery.seen, synced: delivery.synced, pending: delivery.pending, rejected }
    }
}

impl Tally {
    pub fn is_settled(&self) -> bool {
        self.seen && self.pending.is_empty()
    }
}

/// One replica's own proxies.
pub trait Local: Send + Sync {
    /// Sorted by id.
    fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus>;
    fn proxy_count(&self, snapshot: &str) -> usize;
    fn stream_count(&self) -> usize {
        self.proxies(None).len()
    }
    fn delivery(&self, snapshot: Option<&str>, revision: u64) -> Delivery;
}

impl Local for Hub {
    fn stream_count(&self) -> usize {
        let load = self.load();
        load.free + load.homed.values().sum::<usize>()
    }

    fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus> {
        Hub::proxies(self, snapshot)
    }

    fn proxy_count(&self, snapshot: &str) -> usize {
        Hub::proxy_count(self, snapshot)
    }

    fn delivery(&self, snapshot: Option<&str>, revision: u64) -> Delivery {
        Hub::delivery(self, snapshot, revision)
    }
}

#[derive(Clone)]
pub struct Responder {
    local: Arc<dyn Local>,
    scans: Arc<Semaphore>,
}

impl Responder {
    pub fn new(local: Arc<dyn Local>) -> Responder {
        Responder { local, scans: Arc::new(Semaphore::new(MAX_SCANS)) }
    }

    pub async fn answer(self, topic: &'static str, body: Bytes) -> Result<Bytes, String> {
        match topic {
            Audience::TOPIC => {
                let Audience { snapshot } = decode(&body)?;
                self.scan(move |local| {
                    let Delivery { synced, pending, rejected, .. } =
                        local.delivery(Some(&snapshot), 0);
                    let ids = synced
                        .into_iter()
                        .chain(pending)
                        .chain(rejected.into_iter().map(|it| it.id));
                    encode(&(local.proxy_count(&snapshot), ids.collect::<Vec<_>>()))
                })
                .await?
            }
            Streams::TOPIC => self.scan(|local| encode(&local.stream_count())).await?,
            Proxies::TOPIC => {
                let Proxies { filter, after, limit } = decode(&body)?;
                self.scan(move |local| {
                    let mut proxies = local.proxies(filter.snapshot.as_deref());
                    proxies.retain(|it| {
                        after.as_ref().is_none_or(|after| it.id > *after) && filter.passes(it)
                    });
                    proxies.truncate(limit);
                    encode(&proxies)
                })
                .await?
            }
            Roll::TOPIC => {
                let roll: Roll = decode(&body)?;
                self.scan(move |it| encode(&roll.call(it.proxies(roll.filter.snapshot.as_deref()))))
                    .await?
            }
            Sightings::TOPIC => {
                let Sightings { ids } = decode(&body)?;
                self.scan(move |local| {
                    let seen = local.proxies(None).into_iter().filter(|it| ids.contains(&it.id));
                    encode(&seen.map(|it| (it.id, it.connected_ms)).collect::<Vec<_>>())
                })
                .await?
            }
            Progress::TOPIC => encode(&self.progress(decode(&body)?).await?),
            _ => Err(format!("unknown topic {topic:?}")),
        }
    }

    async fn progress(&self, question: Progress) -> Result<Tally, String> {
        let Progress { snapshot, revision, hold_ms } = question;
        let deadline = Instant::now() + Duration::from_millis(hold_ms).min(MAX_HOLD);
        // Most changes are accepted within milliseconds, so look often at first.
        let mut pause = Duration::from_millis(2);
        loop {
            let snapshot = snapshot.clone();
            let tally = self
                .scan(move |local| Tally::from(local.delivery(snapshot.as_deref(), revision)))
                .await?;
            if tally.is_settled() || Instant::now() >= deadline {
                return Ok(tally);
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = (pause * 2).min(MAX_HOLD / 5);
        }
    }

    async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Local) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (local, permit) = (self.local.clone(), self.scans.clone().acquire_owned().await);
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&*local)
        });
        task.await.map_err(|error| error.to_string())
    }
}

pub(super) fn decode<Q: Question>(body: &[u8]) -> Result<Q, String> {
    serde_json::from_slice(body)
        .map_err(|error| format!("unreadable question on {}: {error}", Q::TOPIC))
}

pub(super) fn encode(answer: &impl Serialize) -> Result<Bytes, String> {
    serde_json::to_vec(answer).map(Bytes::from).map_err(|error| error.to_string())
}
