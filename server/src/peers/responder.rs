//! Answers the other replicas' requests about this replica's proxies.

use std::collections::BTreeMap;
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
    ProxiesRequest, ProxyGroup, StreamsRequest,
};
use super::rpc::{PeerRequest, answer, blocking, decode, encode};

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

    fn delivery(&self, request: &DeliveryRequest) -> Delivery {
        let DeliveryRequest { snapshot, service, secret, revision, .. } = request;
        match secret {
            Some(secret) => self.secret_delivery(snapshot.as_deref(), secret, *revision),
            None => Hub::delivery(self, snapshot.as_deref(), service.as_deref(), *revision),
        }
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
            answer(store, topic, move |body| responder.clone().answer(topic, body));
        }
    }

    pub async fn answer(self, topic: &'static str, body: Bytes) -> Result<Bytes, String> {
        match topic {
            AudienceRequest::TOPIC => self.reply(decode(&body)?, audience).await,
            StreamsRequest::TOPIC => self.scan(|local| encode(&local.stream_count())).await?,
            ProxiesRequest::TOPIC => self.reply(decode(&body)?, page).await,
            CensusRequest::TOPIC => self.reply(decode(&body)?, census).await,
            ConnectedRequest::TOPIC => self.reply(decode(&body)?, connected).await,
            DeliveryRequest::TOPIC => encode(&self.progress(decode(&body)?).await?),
            _ => Err(format!("unknown topic {topic:?}")),
        }
    }

    async fn reply<R: PeerRequest + Send + 'static>(
        &self,
        request: R,
        work: fn(&dyn LocalProxies, R) -> R::Reply,
    ) -> Result<Bytes, String> {
        self.scan(move |local| encode(&work(local, request))).await?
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
        blocking(move || {
            let _permit = permit;
            work(&*local)
        })
        .await
    }
}

fn audience(local: &dyn LocalProxies, request: AudienceRequest) -> (usize, Vec<String>) {
    let name = |(id, process): (String, u64)| {
        if request.by_process { processes::label(&id, process) } else { id }
    };
    let names: Vec<_> = local.audience(&request.snapshot).into_iter().map(name).collect();
    (names.len(), names)
}

fn page(local: &dyn LocalProxies, request: ProxiesRequest) -> Vec<ProxyStatus> {
    let ProxiesRequest { filter, after, after_process, limit } = request;
    let last = after.as_ref().map(|id| (id, process::rank(after_process.unwrap_or(0))));
    let is_wanted = |proxy: &ProxyStatus| {
        Some((&proxy.id, process::rank(proxy.process))) > last && filter.passes(proxy)
    };
    local.proxies(filter.snapshot.as_deref()).into_iter().filter(is_wanted).take(limit).collect()
}

fn census(
    local: &dyn LocalProxies,
    request: CensusRequest,
) -> Vec<(ProxyGroup, Vec<(String, u64)>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let proxies = local.proxies(request.filter.snapshot.as_deref());
    for proxy in proxies.into_iter().filter(|proxy| request.filter.passes(proxy)) {
        let ProxyStatus { id, process, snapshot, version, region, state, .. } = proxy;
        let group = ProxyGroup { snapshot, version, region, state };
        groups.entry(group).or_default().push((id, process));
    }
    groups.into_iter().collect()
}

fn connected(local: &dyn LocalProxies, request: ConnectedRequest) -> Vec<(String, u64)> {
    let seen = local.proxies(None).into_iter().filter(|proxy| request.ids.contains(&proxy.id));
    seen.map(|proxy| (proxy.id, proxy.connected_ms)).collect()
}
