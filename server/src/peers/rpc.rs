//! Sends a request to a member of the cluster, and decodes its reply.
//!
//! Requests and replies are JSON. A topic ends in the version of its format, so a replica refuses by name one that it
//! does not know. Fields may be added within a version.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::Store;
use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How long a member that does not answer delays a request.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Reaches the members of the cluster, this one included.
pub trait Transport: Send + Sync {
    fn members(&self) -> Vec<String>;
    fn call<'a>(
        &'a self,
        member: &'a str,
        topic: &'static str,
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, String>>;
}

impl Transport for Store {
    fn members(&self) -> Vec<String> {
        Store::members(self)
    }

    fn call<'a>(
        &'a self,
        member: &'a str,
        topic: &'static str,
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, String>> {
        Box::pin(async move {
            Store::ask(self, member, topic, body, TIMEOUT).await.map_err(|error| error.to_string())
        })
    }
}

pub trait PeerRequest: Serialize + DeserializeOwned {
    const TOPIC: &'static str;
    type Reply: Serialize + DeserializeOwned;
}

/// The members of the cluster, this one included. Cheap to clone.
#[derive(Clone)]
pub struct Peers(Arc<dyn Transport>);

impl Peers {
    pub fn new(transport: impl Transport + 'static) -> Peers {
        Peers(Arc::new(transport))
    }

    pub fn members(&self) -> Vec<String> {
        self.0.members()
    }

    /// `None` if the member gives no usable reply in time.
    pub async fn call<R: PeerRequest>(&self, member: &str, request: &R) -> Option<R::Reply> {
        let body = serde_json::to_vec(request).ok()?;
        let reply = self.0.call(member, R::TOPIC, body.into()).await;
        let reply = reply
            .and_then(|bytes| serde_json::from_slice(&bytes).map_err(|error| error.to_string()));
        reply
            .inspect_err(|error| tracing::debug!(member, topic = R::TOPIC, error, "no answer"))
            .ok()
    }

    /// Calls these members at once. The replies are in their order.
    pub async fn call_each<R: PeerRequest>(
        &self,
        members: &[String],
        request: &R,
    ) -> Vec<Option<R::Reply>> {
        join_all(members.iter().map(|member| self.call(member, request))).await
    }
}

/// Makes this replica answer a topic.
pub fn answer<F: Future<Output = Result<Bytes, String>> + Send + 'static>(
    store: &Store,
    topic: &'static str,
    handler: impl Fn(Bytes) -> F + Send + Sync + 'static,
) {
    store.answer(topic, Arc::new(move |body| Box::pin(handler(body))));
}

/// Runs the work of a handler off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
}

pub fn decode<R: PeerRequest>(body: &[u8]) -> Result<R, String> {
    serde_json::from_slice(body)
        .map_err(|error| format!("unreadable request on {}: {error}", R::TOPIC))
}

pub fn encode(reply: &impl Serialize) -> Result<Bytes, String> {
    serde_json::to_vec(reply).map(Bytes::from).map_err(|error| error.to_string())
}
