//! Collects the push latency histograms of all replicas. The console can read the metrics of its own replica only.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_api::cluster::{Histogram, Latency};
use chancery_store::Store;
use futures_util::future::join_all;
use prometheus::Registry;
use prometheus::proto::MetricFamily;
use tokio::sync::Semaphore;

use super::rpc::{Transport, answer, blocking, encode};

/// The answer is [`Lanes`] as JSON.
const TOPIC: &str = "metrics.latency.v1";
const FAMILY: &str = "chancery_xds_commit_to_ack_seconds";

type Lanes = BTreeMap<String, Histogram>;

pub async fn collect(store: &Store) -> Latency {
    let ask = async |member: String| {
        let answer = store.call(&member, TOPIC, Bytes::new()).await;
        (member, answer.ok().and_then(|json| serde_json::from_slice(&json).ok()))
    };
    let mut latency = Latency::default();
    for (member, answer) in join_all(store.members().into_iter().map(ask)).await {
        match answer {
            Some(lanes) => drop(latency.replicas.insert(member, lanes)),
            None => latency.unreachable.push(member),
        }
    }
    latency
}

/// Makes this replica answer its peers' requests for the histograms in its registry.
pub fn answer_peers(store: &Store, registry: &Registry) {
    // Gathering counts every stream, so it runs off the async threads, one at a time.
    let (registry, one_at_a_time) = (registry.clone(), Arc::new(Semaphore::new(1)));
    answer(store, TOPIC, move |_| {
        let (registry, one_at_a_time) = (registry.clone(), one_at_a_time.clone());
        async move {
            let permit = one_at_a_time.acquire_owned().await;
            blocking(move || {
                let _permit = permit;
                encode(&lanes(&registry.gather()))
            })
            .await?
        }
    });
}

/// Adds up the histograms of all resource types for each lane.
fn lanes(families: &[MetricFamily]) -> Lanes {
    let mut lanes = Lanes::new();
    let family = families.iter().filter(|family| family.name() == FAMILY);
    for series in family.flat_map(MetricFamily::get_metric) {
        let Some(lane) = series.get_label().iter().find(|label| label.name() == "lane") else {
            continue;
        };
        let sum = lanes.entry(lane.value().to_owned()).or_default();
        let histogram = series.get_histogram();
        let buckets = histogram.get_bucket();
        sum.bounds_us =
            buckets.iter().map(|bucket| (bucket.upper_bound() * 1e6).round() as u64).collect();
        sum.within.resize(buckets.len(), 0);
        for (within, bucket) in sum.within.iter_mut().zip(buckets) {
            *within += bucket.cumulative_count();
        }
        sum.count += histogram.get_sample_count();
    }
    lanes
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
