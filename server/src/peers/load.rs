//! Tells the other replicas this one's load, and asks for theirs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::Load;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::rpc::answer;

/// The request is empty, and the reply is a [`Load`] as JSON.
const TOPIC: &str = "load";

pub struct LoadExchange {
    store: Store,
    own: Arc<Mutex<Bytes>>,
}

impl LoadExchange {
    pub fn register(store: Store) -> LoadExchange {
        let own = Arc::new(Mutex::new(Bytes::from_static(b"{}")));
        let latest = own.clone();
        answer(&store, TOPIC, move |_| std::future::ready(Ok(latest.lock().clone())));
        LoadExchange { store, own }
    }

    /// Publishes this replica's load, and returns that of each other member that replies in time.
    pub async fn exchange(&self, own: &Load, members: &[String], within: Duration) -> Vec<Load> {
        *self.own.lock() = serde_json::to_vec(own).unwrap_or_default().into();
        let others = members.iter().filter(|member| *member != self.store.name());
        let ask = |member| self.store.ask(member, TOPIC, Bytes::new(), within);
        let replies = join_all(others.map(String::as_str).map(ask)).await;
        replies.iter().flatten().filter_map(|reply| serde_json::from_slice(reply).ok()).collect()
    }
}
