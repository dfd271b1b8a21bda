//! Compares this replica's load with the others', and sends proxies away as the balancer says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::{Balancer, Hub, Load};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::ServeOptions;

const TOPIC: &str = "load";
const ROUND: Duration = Duration::from_secs(1);
/// In a large cluster rounds are longer, so that a replica is asked at most ten times a second.
const ROUND_FOR_EACH_MEMBER: Duration = Duration::from_millis(100);

pub async fn run(store: Store, hub: Arc<Hub>, options: ServeOptions) {
    let founding = options.join.is_empty() && store.view().revision == 0;
    let region = options.region.clone().unwrap_or_default();
    let told = Arc::new(Mutex::new(Bytes::from_static(b"{}")));
    let latest = told.clone();
    store.answer(TOPIC, Arc::new(move |_| Box::pin(std::future::ready(Ok(latest.lock().clone())))));

    let (mut balancer, started, run) =
        (Balancer::new(options.rebalance_percent()), Instant::now(), fastrand::u64(..));
    loop {
        let own = Load {
            run,
            founding,
            returns: balancer.returns(),
            region: region.clone(),
            ..hub.load()
        };
        *told.lock() = serde_json::to_vec(&own).unwrap_or_default().into();
        let members = store.members();
        let others = members.iter().filter(|member| *member != store.name());
        let answers =
            join_all(others.map(|it| store.ask(it, TOPIC, Bytes::new(), 2 * ROUND))).await;
        let others: Vec<Load> =
            answers.iter().flatten().filter_map(|it| serde_json::from_slice(it).ok()).collect();
        if let Some((pool, count)) = balancer.step(started.elapsed(), &own, &others) {
            tracing::debug!(?pool, count, "sending proxies to other replicas");
            hub.send_away(&pool, count);
        }
        tokio::time::sleep(ROUND.max(ROUND_FOR_EACH_MEMBER * members.len() as u32)).await;
    }
}
