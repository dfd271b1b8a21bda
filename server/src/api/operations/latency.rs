//! The push histograms of all replicas in one answer. A page can read the metrics of its own replica only.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::Store;
use futures_util::future::join_all;
use prometheus::Registry;
use prometheus::proto::MetricFamily;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use super::App;
use super::extract::{Query, ReadParams};
use super::reply::Reply;

/// The answer is [`Lanes`] as JSON.
const TOPIC: &str = "metrics.latency.v1";
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const FAMILY: &str = "chancery_xds_commit_to_ack_seconds";

type Lanes = BTreeMap<String, Histogram>;

/// From a commit reaching a replica to a proxy's ACK, over all resource types, since the replica started.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
struct Histogram {
    /// The buckets' upper bounds, in microseconds.
    bounds_us: Vec<u64>,
    /// How many took at most as long as each bound.
    within: Vec<u64>,
    count: u64,
}

#[derive(Serialize, ToSchema)]
struct Latency {
    /// By replica, and then by lane: `partial` or `full`.
    replicas: BTreeMap<String, BTreeMap<String, Histogram>>,
    unreachable: Vec<String>,
}

/// Makes this replica answer for the histograms in its registry.
pub fn answer_members(store: &Store, registry: &Registry) {
    // Gathering counts every stream, so it runs off the async threads, one at a time.
    let (registry, turn) = (registry.clone(), Arc::new(Semaphore::new(1)));
    let answer = move |_| {
        let (registry, turn) = (registry.clone(), turn.clone());
        Box::pin(async move {
            let permit = turn.acquire_owned().await;
            let work = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                serde_json::to_vec(&lanes(&registry.gather())).map_err(|it| it.to_string())
            });
            work.await.map_err(|error| error.to_string())?.map(Bytes::from)
        }) as _
    };
    store.answer(TOPIC, Arc::new(answer));
}

fn lanes(families: &[MetricFamily]) -> Lanes {
    let mut lanes = Lanes::new();
    for series in families.iter().filter(|it| it.name() == FAMILY).flat_map(|it| it.get_metric()) {
        let Some(lane) = series.get_label().iter().find(|it| it.name() == "lane") else { continue };
        let (sum, part) =
            (lanes.entry(lane.value().to_owned()).or_default(), series.get_histogram());
        let buckets = part.get_bucket();
        sum.bounds_us = buckets.iter().map(|it| (it.upper_bound() * 1e6).round() as u64).collect();
        sum.within.resize(buckets.len(), 0);
        sum.within.iter_mut().zip(buckets).for_each(|(sum, it)| *sum += it.cumulative_count());
        sum.count += part.get_sample_count();
    }
    lanes
}

/// Read the push latency histograms of all replicas
#[utoipa::path(get, path = "/v1/cluster/latency", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "Counters that only rise while a replica runs; no quorum is needed", body = Latency),
))]
pub async fn get_latency(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    let ask = async |member: String| {
        let answer = app.store.ask(&member, TOPIC, Bytes::new(), ASK_TIMEOUT).await;
        (member, answer.ok().and_then(|json| serde_json::from_slice(&json).ok()))
    };
    let mut latency = Latency { replicas: BTreeMap::new(), unreachable: Vec::new() };
    for (member, answer) in join_all(app.store.members().into_iter().map(ask)).await {
        match answer {
            Some(lanes) => drop(latency.replicas.insert(member, lanes)),
            None => latency.unreachable.push(member),
        }
    }
    format.reply(&latency)
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramOpts, HistogramVec};

    use super::*;

    #[test]
    fn the_types_of_a_lane_are_added_up() {
        let (registry, opts) = (Registry::new(), HistogramOpts::new(FAMILY, "-"));
        let family = HistogramVec::new(opts.buckets(vec![0.0025, 1.0]), &["type", "lane"]).unwrap();
        registry.register(Box::new(family.clone())).unwrap();
        for (labels, seconds) in [
            (["route", "full"], 0.001),
            (["cluster", "full"], 0.5),
            (["cluster", "full"], 7.0),
            (["endpoints", "partial"], 0.5),
        ] {
            family.with_label_values(&labels).observe(seconds);
        }
        let histogram = |within: [u64; 2], count| Histogram {
            bounds_us: vec![2500, 1_000_000],
            within: within.into(),
            count,
        };
        let lanes = lanes(&registry.gather());
        assert_eq!(lanes["full"], histogram([1, 2], 3));
        assert_eq!(lanes["partial"], histogram([0, 1], 1));
    }
}
