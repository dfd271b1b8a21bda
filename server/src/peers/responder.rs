//! Replies the other replicas' requests about this replica's proxies.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::{Delivery, Hub, ProxyStatus, process};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::processes;
use super::proxies::{
    AudienceRequest, CensusRequest, ConnectedRequest, DeliveryReply, DeliveryRequest, MAX_HOLD,
    ProxiesRequest, StreamsRequest,
};
use super::rpc::{PeerRequest, decode, encode};

/// Looking at every proxy takes milliseconds in a large fleet; this many threads may do so at once.
const MAX_SCANS: usize = 4;

const TOPICS: [&str; 6] = [
    AudienceRequest::TOPIC,
    StreamsRequest::TOPIC,
    ProxiesRequest::TOPIC,
    ConnectedRequest::TOPIC,
    DeliveryRequest::TOPIC,
    CensusRequest::TOPIC,
];

/// One replica's own proxies.
pub trait LocalProxies: Send + Sync {
    /// Sorted by id and the rank of the process.
    fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus>;
    fn audience(&self, snapshot: &str) -> Vec<(String, u64)>;
    fn stream_count(&self) -> usize {
        self.proxies(None).len()
    }
    fn delivery(&self, request: &DeliveryRequest) -> Delivery;
}

impl LocalProxies for Hub {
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

    fn delivery(
        &self,
        DeliveryRequest { snapshot, service, revision, .. }: &DeliveryRequest,
    ) -> Delivery {
        Hub::delivery(self, snapshot.as_deref(), service.as_deref(), *revision)
    }
}

#[derive(Clone)]
pub struct Responder {
    local: Arc<dyn LocalProxies>,
    scans: Arc<Semaphore>,
}

impl Responder {
    pub fn new(local: Arc<dyn LocalProxies>) -> Responder {
        Responder { local, scans: Arc::new(Semaphore::new(MAX_SCANS)) }
    }

    /// Makes this the handler of its topics.
    pub fn register(self, store: &Store) {
        for topic in TOPICS {
            let responder = self.clone();
            store.answer(
                topic,
                Arc::new(move |body| Box::pin(responder.clone().answer(topic, body))),
            );
        }
    }

    pub async fn answer(self, topic: &'static str, body: Bytes) -> Result<Bytes, String> {
        match topic {
            AudienceRequest::TOPIC => {
                let AudienceRequest { snapshot, by_process } = decode(&body)?;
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
            StreamsRequest::TOPIC => self.scan(|local| encode(&local.stream_count())).await?,
            ProxiesRequest::TOPIC => {
                let ProxiesRequest { filter, after, after_process, limit } = decode(&body)?;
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
            CensusRequest::TOPIC => {
                let census: CensusRequest = decode(&body)?;
                self.scan(move |it| {
                    encode(&census.reply(it.proxies(census.filter.snapshot.as_deref())))
                })
                .await?
            }
            ConnectedRequest::TOPIC => {
                let ConnectedRequest { ids } = decode(&body)?;
                self.scan(move |local| {
                    let seen = local.proxies(None).into_iter().filter(|it| ids.contains(&it.id));
                    encode(&seen.map(|it| (it.id, it.connected_ms)).collect::<Vec<_>>())
                })
                .await?
            }
            DeliveryRequest::TOPIC => encode(&self.progress(decode(&body)?).await?),
            _ => Err(format!("unknown topic {topic:?}")),
        }
    }

    async fn progress(&self, request: DeliveryRequest) -> Result<DeliveryReply, String> {
        let deadline = Instant::now() + Duration::from_millis(request.hold_ms).min(MAX_HOLD);
        // Most changes are accepted within milliseconds, so look often at first.
        let mut pause = Duration::from_millis(2);
        loop {
            let request = request.clone();
            let reply =
                self.scan(move |local| DeliveryReply::from(local.delivery(&request))).await?;
            if reply.is_settled() || Instant::now() >= deadline {
                return Ok(reply);
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = (pause * 2).min(MAX_HOLD / 5);
        }
    }

    async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn LocalProxies) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (local, permit) = (self.local.clone(), self.scans.clone().acquire_owned().await);
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&*local)
        });
        task.await.map_err(|error| error.to_string())
    }
}
