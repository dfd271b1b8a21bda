//! Compares this replica's load with the others', and sends proxies away as the balancer says.

use std::time::{Duration, Instant};

use chancery_xds::{Balancer, Load};

use super::frame::Context;
use crate::peers::LoadExchange;

const ROUND: Duration = Duration::from_secs(1);
/// In a large cluster rounds are longer, so that a replica is asked at most ten times a second.
const ROUND_FOR_EACH_MEMBER: Duration = Duration::from_millis(100);

pub struct BalanceOptions {
    pub region: String,
    /// This member was started to join a running cluster.
    pub joins: bool,
    /// The share of its streams that the replica may end each second.
    pub percent: usize,
}

pub async fn run(Context { store, hub, .. }: Context, options: BalanceOptions) {
    let founding = !options.joins && store.view().revision == 0;
    let loads = LoadExchange::register(store.clone());
    let (mut balancer, started, run) =
        (Balancer::new(options.percent), Instant::now(), fastrand::u64(..));
    loop {
        let (returns, region) = (balancer.returns(), options.region.clone());
        let own = Load { run, founding, returns, region, ..hub.load() };
        let members = store.members();
        let others = loads.exchange(&own, &members, 2 * ROUND).await;
        if let Some((pool, count)) = balancer.step(started.elapsed(), &own, &others) {
            tracing::debug!(?pool, count, "sending proxies to other replicas");
            hub.send_away(&pool, count);
        }
        tokio::time::sleep(ROUND.max(ROUND_FOR_EACH_MEMBER * members.len() as u32)).await;
    }
}
