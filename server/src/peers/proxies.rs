//! What replicas ask each other about proxies, and how one answers for its own.
//!
//! Questions and answers are JSON. A topic ends in the version of its format, so a replica refuses by name one that it
//! does not know; fields may be added within a version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_xds::{Delivery, Hub, ProxyStatus, Verdict, process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::census::Roll;
use super::{Filter, processes};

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

/// How many proxies a write of the snapshot would reach, and their ids.
#[derive(Serialize, Deserialize)]
pub struct Audience {
    pub snapshot: String,
    /// Asks for the [labels](processes::label) of processes. An earlier release gives ids, and not all of them.
    #[serde(default)]
    pub by_process: bool,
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
    /// If some processes of that id are still to come, the last one that is not.
    #[serde(default)]
    pub after_process: Option<u64>,
    pub limit: usize,
}

impl Question for Proxies {
    const TOPIC: &'static str = "fleet.proxies.v1";
    type Answer = Vec<ProxyStatus>;
}

/// When each of these proxies connected, for those that are connected. Only an earlier release asks.
#[derive(Serialize, Deserialize)]
pub struct Sightings {
    pub ids: BTreeSet<String>,
}

impl Question for Sightings {
    const TOPIC: &'static str = "fleet.sightings.v1";
    type Answer = Vec<(String, u64)>;
}

/// Where the proxies stand with a revision: as soon as none is pending, and else after `hold_ms`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub snapshot: Option<String>,
    #[serde(default)]
    pub service: Option<String>,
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
    /// The process of each id above, in that order. An earlier release gives none.
    #[serde(default)]
    pub processes: Option<Vec<u64>>,
}

impl From<Delivery> for Tally {
    fn from(Delivery { seen, mut proxies }: Delivery) -> Tally {
        proxies.sort_by(|a, b| a.2.cmp(&b.2));
        let processes = Some(proxies.iter().map(|(_, process, _)| *process).collect());
        let (synced, pending, rejected) = Default::default();
        let mut tally = Tally { seen, synced, pending, rejected, processes };
        for (id, _, verdict) in proxies {
            match verdict {
                Verdict::Accepted => tally.synced.push(id),
                Verdict::Pending => tally.pending.push(id),
                Verdict::Rejected(error) => tally.rejected.entry(error).or_default().push(id),
            }
        }
        tally
    }
}

impl Tally {
    pub fn is_settled(&self) -> bool {
        self.seen && self.pending.is_empty()
    }

    /// Each id with its process and its verdict.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, u64, Verdict<&str>)> {
        let synced = self.synced.iter().map(|id| (id, Verdict::Accepted));
        let pending = self.pending.iter().map(|id| (id, Verdict::Pending));
        let rejected = self
            .rejected
            .iter()
            .flat_map(|(error, ids)| ids.iter().map(|id| (id, Verdict::Rejected(error.as_str()))));
        let processes = self.processes.iter().flatten().copied().chain(std::iter::repeat(0));
        let all = synced.chain(pending).chain(rejected).zip(processes);
        all.map(|((id, verdict), process)| (id.as_str(), process, verdict))
    }
}

/// One replica's own proxies.
pub trait Local: Send + Sync {
    /// Sorted by id and the rank of the process.
    fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus>;
    fn audience(&self, snapshot: &str) -> Vec<(String, u64)>;
    fn stream_count(&self) -> usize {
        self.proxies(None).len()
    }
    fn delivery(&self, question: &Progress) -> Delivery;
}

impl Local for Hub {
    fn stream_count(&self) -> usize {
        let load = self.load();
        load.free + load.homed.values().sum::<usize>()
    }

    fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus> {
        Hub::proxies(self, snapshot)
    }

    fn audience(&self, snapshot: &str) -> Vec<(String, u64)> {
        Hub::audience(self, snapshot)
    }

    fn delivery(&self, Progress { snapshot, service, revision, .. }: &Progress) -> Delivery {
        Hub::delivery(self, snapshot.as_deref(), service.as_deref(), *revision)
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
                let Audience { snapshot, by_process } = decode(&body)?;
                self.scan(move |local| {
                    let name = |(id, process): (String, u64)| match by_process {
                        true => processes::label(&id, process),
                        false => id,
                    };
                    let names: Vec<_> = local.audience(&snapshot).into_iter().map(name).collect();
                    encode(&(names.len(), names))
                })
                .await?
            }
            Streams::TOPIC => self.scan(|local| encode(&local.stream_count())).await?,
            Proxies::TOPIC => {
                let Proxies { filter, after, after_process, limit } = decode(&body)?;
                self.scan(move |local| {
                    let mut proxies = local.proxies(filter.snapshot.as_deref());
                    let last = process::rank(after_process.unwrap_or(0));
                    proxies.retain(|it| {
                        let place = (&it.id, process::rank(it.process));
                        after.as_ref().is_none_or(|id| place > (id, last)) && filter.passes(it)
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
        let deadline = Instant::now() + Duration::from_millis(question.hold_ms).min(MAX_HOLD);
        // Most changes are accepted within milliseconds, so look often at first.
        let mut pause = Duration::from_millis(2);
        loop {
            let question = question.clone();
            let tally = self.scan(move |local| Tally::from(local.delivery(&question))).await?;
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
