//! An HTTP client for Chancery's REST API and Envoy's admin pages. Unlike the client in `chancery-api`, it never
//! retries or fails over, so a test sees exactly what one replica answered.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use chancery_api::cluster::{Cluster as ClusterStatus, StateHash};
use chancery_api::delivery::Delivery;
use chancery_api::problem::Problem;
use chancery_api::proxies::{Proxy, ProxyList, SyncState};
use chancery_api::snapshots::{ListedVersion, Snapshot, SnapshotWritten, Version, VersionList};
use hyper::{HeaderMap, Method};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{DEADLINE, config, eventually};

#[derive(Clone)]
pub struct Rest {
    client: reqwest::Client,
    base: String,
}

pub struct Body(Vec<u8>);

/// Sent when awaited; `try_send` is for a server that may be gone.
#[must_use]
pub struct Request(reqwest::RequestBuilder);

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Rest {
    pub fn new(addr: SocketAddr) -> Rest {
        // Without a pool, no request meets a connection to a process that has been killed since.
        let client = reqwest::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .timeout(3 * DEADLINE)
            .build();
        Rest {
            client: client.expect("the client's settings are valid"),
            base: format!("http://{addr}"),
        }
    }

    pub fn request(&self, method: Method, path: &str) -> Request {
        Request(self.client.request(method, format!("{}{path}", self.base)))
    }

    pub fn get(&self, path: &str) -> Request {
        self.request(Method::GET, path)
    }

    pub fn delete(&self, path: &str) -> Request {
        self.request(Method::DELETE, path)
    }

    pub fn put(&self, path: &str, body: impl Into<Body>) -> Request {
        self.request(Method::PUT, path).body(body)
    }

    pub fn patch(&self, path: &str, body: impl Into<Body>) -> Request {
        self.request(Method::PATCH, path).body(body)
    }

    pub fn post(&self, path: &str, body: impl Into<Body>) -> Request {
        self.request(Method::POST, path).body(body)
    }

    /// Replaces a snapshot.
    pub async fn apply(&self, snapshot: &str, body: impl Into<Body>) -> SnapshotWritten {
        self.put(&format!("/v1/snapshots/{snapshot}"), body).await.parse()
    }

    /// Replaces a snapshot with `?wait=`.
    pub async fn apply_and_wait(&self, snapshot: &str, body: impl Into<Body>) -> Delivery {
        let path = format!("/v1/snapshots/{snapshot}?wait={}s", DEADLINE.as_secs());
        let written: SnapshotWritten = self.put(&path, body).await.parse();
        written.delivery.expect("a write that waits reports its delivery")
    }

    /// Adds or replaces some resources of a snapshot.
    pub async fn upsert(&self, snapshot: &str, resources: impl IntoIterator<Item = Value>) {
        self.patch(&format!("/v1/snapshots/{snapshot}"), config::resources(resources)).await.ok();
    }

    pub async fn rollback(&self, snapshot: &str, version: u64) {
        let path = format!("/v1/snapshots/{snapshot}/rollback");
        self.post(&path, json!({"version": version})).await.ok();
    }

    /// The current version of a snapshot, by a linearizable read.
    pub async fn current(&self, snapshot: &str) -> Version {
        self.get(&format!("/v1/snapshots/{snapshot}")).await.parse::<Snapshot>().version
    }

    /// The number of a snapshot's version in this replica's own copy, if it has one.
    pub async fn local_version(&self, snapshot: &str) -> Option<u64> {
        let reply = self.get(&format!("/v1/snapshots/{snapshot}?stale=true")).await;
        Some(reply.parse_if_ok::<Snapshot>()?.version.version)
    }

    /// The versions of a snapshot, newest first.
    pub async fn history(&self, snapshot: &str) -> Vec<ListedVersion> {
        self.get(&format!("/v1/snapshots/{snapshot}/versions"))
            .await
            .parse::<VersionList>()
            .versions
    }

    pub async fn delivery(&self, snapshot: &str) -> Delivery {
        self.get(&format!("/v1/snapshots/{snapshot}/delivery")).await.parse()
    }

    pub async fn status(&self) -> ClusterStatus {
        self.get("/v1/cluster").await.parse()
    }

    /// The name of the leader, if this replica answers and knows one.
    pub async fn leader(&self) -> Option<String> {
        self.get("/v1/cluster").try_send().await.ok()?.parse_if_ok::<ClusterStatus>()?.leader
    }

    pub async fn state_hash(&self) -> StateHash {
        self.get("/v1/cluster/hash").await.parse()
    }

    pub async fn proxies(&self) -> Vec<Proxy> {
        self.get("/v1/proxies").await.parse::<ProxyList>().proxies
    }

    /// The sum of the series that start with `prefix`. Panics if there is none, so that a misspelt name is no zero.
    pub async fn metric(&self, prefix: &str) -> u64 {
        let series = self.get("/metrics").await.series(prefix);
        assert!(!series.is_empty(), "no series starts with {prefix}");
        series.values().sum()
    }

    /// Waits until `/v1/proxies` shows the proxy in this state, and gives its entry.
    pub async fn wait_for_proxy(&self, id: &str, state: SyncState) -> Proxy {
        self.wait_for_proxy_where(id, &format!("is {state}"), |proxy| proxy.state == state).await
    }

    /// Waits until the proxy is synced on this version of its snapshot.
    pub async fn wait_for_version(&self, id: &str, version: u64) -> Proxy {
        let has_it =
            |proxy: &Proxy| proxy.state == SyncState::Synced && proxy.version == Some(version);
        self.wait_for_proxy_where(id, &format!("has accepted version {version}"), has_it).await
    }

    pub async fn wait_until_synced(&self, id: &str) -> Proxy {
        self.wait_for_proxy(id, SyncState::Synced).await
    }

    pub async fn wait_for_proxy_where(
        &self,
        id: &str,
        what: &str,
        holds: impl Fn(&Proxy) -> bool,
    ) -> Proxy {
        eventually(&format!("proxy {id} {what}"), async || {
            let reply = self.get(&format!("/v1/proxies?id={id}")).await;
            let proxies = reply.parse_if_ok::<ProxyList>().map(|list| list.proxies);
            proxies.into_iter().flatten().find(|proxy| proxy.id == id && holds(proxy)).ok_or(reply)
        })
        .await
    }
}

impl Request {
    pub fn header(self, name: &str, value: &str) -> Request {
        Request(self.0.header(name, value))
    }

    pub fn body(self, body: impl Into<Body>) -> Request {
        Request(self.0.body(body.into().0))
    }

    pub async fn try_send(self) -> reqwest::Result<Reply> {
        let response = self.0.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Reply { status, headers, text: response.text().await? })
    }
}

impl IntoFuture for Request {
    type Output = Reply;
    type IntoFuture = futures_util::future::BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            self.try_send().await.unwrap_or_else(|error| panic!("no reply: {error:?}"))
        })
    }
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Panics unless the status is 2xx.
    #[track_caller]
    pub fn ok(self) -> Reply {
        assert!(self.is_ok(), "expected success, got {self:?}");
        self
    }

    #[track_caller]
    pub fn expect_status(self, status: u16) -> Reply {
        assert!(self.status == status, "expected {status}, got {self:?}");
        self
    }

    /// The body of a 2xx reply, as one of the types in `chancery-api`.
    #[track_caller]
    pub fn parse<T: DeserializeOwned>(&self) -> T {
        assert!(self.is_ok(), "expected success, got {self:?}");
        self.decode()
    }

    /// `None` for an error status. A 2xx reply that does not fit the type still panics.
    #[track_caller]
    pub fn parse_if_ok<T: DeserializeOwned>(&self) -> Option<T> {
        self.is_ok().then(|| self.decode())
    }

    /// The body of an error reply.
    #[track_caller]
    pub fn problem(&self) -> Problem {
        self.decode()
    }

    /// The body of a 2xx reply without a type: for Envoy's JSON, for manifests, and for tests that pin field names.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.parse()
    }

    #[track_caller]
    fn decode<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The integer samples on a page of metrics whose series start with `prefix`, keyed by the rest of the series.
    pub fn series(&self, prefix: &str) -> BTreeMap<String, u64> {
        let read = |line: &str| {
            let (rest, value) = line.strip_prefix(prefix)?.rsplit_once(' ')?;
            Some((rest.to_owned(), value.parse().ok()?))
        };
        self.text.lines().filter_map(read).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.3000}", self.status, self.text)
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Body {
        Body(bytes)
    }
}

impl From<String> for Body {
    fn from(text: String) -> Body {
        Body(text.into_bytes())
    }
}

impl From<&str> for Body {
    fn from(text: &str) -> Body {
        Body(text.into())
    }
}

impl From<&String> for Body {
    fn from(text: &String) -> Body {
        text.as_str().into()
    }
}

impl From<&Value> for Body {
    fn from(value: &Value) -> Body {
        value.to_string().into()
    }
}

impl From<Value> for Body {
    fn from(value: Value) -> Body {
        (&value).into()
    }
}
