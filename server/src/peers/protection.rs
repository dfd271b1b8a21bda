//! Asks the other replicas whether the API needs a token, which this one may not have learnt from the log yet.

use bytes::Bytes;
use chancery_catalog::is_protected;
use chancery_store::Store;
use futures_util::future::join_all;

use super::rpc::{Transport, answer};

/// The request is empty. The reply is one byte: 1 if the API needs a token according to the member's view.
const TOPIC: &str = "access.protected.v1";

pub fn answer_peers(store: &Store) {
    let views = store.watch();
    let reply = move || Bytes::from(vec![u8::from(is_protected(&views.borrow()))]);
    answer(store, TOPIC, move |_| std::future::ready(Ok(reply())));
}

pub async fn any_peer_is_protected(store: &Store) -> bool {
    let others = store.members().into_iter().filter(|member| member != store.name());
    let ask = async |member: String| store.call(&member, TOPIC, Bytes::new()).await;
    join_all(others.map(ask)).await.into_iter().flatten().any(|answer| answer[..] == [1])
}
