//! A client for the admin API. It never retries.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use hyper::{HeaderMap, Method};
use serde_json::{Value, json};

use crate::{DEADLINE, eventually};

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
    /// `Null` if the body is not JSON.
    pub json: Value,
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

    /// Replaces a snapshot, and gives the reply.
    pub async fn apply(&self, snapshot: &str, body: impl Into<Body>) -> Value {
        self.put(&format!("/v1/snapshots/{snapshot}"), body).await.ok()
    }

    /// Replaces a snapshot with `?wait=`, and gives the `delivery` of the reply.
    pub async fn apply_and_wait(&self, snapshot: &str, body: impl Into<Body>) -> Value {
        let path = format!("/v1/snapshots/{snapshot}?wait={}s", DEADLINE.as_secs());
        self.put(&path, body).await.ok()["delivery"].take()
    }

    /// The sum of the series that start with `prefix`. Panics if there is none, so that a misspelt name is no zero.
    pub async fn metric(&self, prefix: &str) -> u64 {
        let series = self.get("/metrics").await.series(prefix);
        assert!(!series.is_empty(), "no series starts with {prefix}");
        series.values().sum()
    }

    pub async fn rollback(&self, snapshot: &str, version: u64) -> Value {
        self.post(&format!("/v1/snapshots/{snapshot}/rollback"), json!({"version": version}))
            .await
            .ok()
    }

    /// Waits until `/v1/proxies` shows the proxy in this state, and gives its entry.
    pub async fn wait_for_proxy(&self, id: &str, state: &str) -> Value {
        self.wait_for_proxy_where(id, &format!("is {state}"), |proxy| proxy["state"] == state).await
    }

    pub async fn wait_for_proxy_where(
        &self,
        id: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("proxy {id} {what}"), async || {
            let list = self.get(&format!("/v1/proxies?id={id}")).await;
            let mut proxies = list.json["proxies"].as_array().into_iter().flatten();
            proxies.find(|proxy| proxy["id"] == id && holds(proxy)).cloned().ok_or(list)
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
        let text = response.text().await?;
        Ok(Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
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

    /// The JSON of a 2xx reply.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.is_ok(), "expected success, got {self:?}");
        self.json
    }

    #[track_caller]
    pub fn expect_status(self, status: u16) -> Value {
        assert!(self.status == status, "expected {status}, got {self:?}");
        self.json
    }

    /// Of a page of metrics, the whole numbers whose series start with `prefix`, by what follows that.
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
