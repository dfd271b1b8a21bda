//! The load reporting service's messages.

use std::cmp::Reverse;

use chancery_proto::{FILES_CLUSTER, XDS_CLUSTER};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::fields::{DecodeError, fields};
use super::response::ProtoDuration;

/// How many of a report's clusters are kept by name. The busiest are chosen.
const NAMED_CLUSTERS: usize = 16;
const MAX_NAME_BYTES: usize = 256;
/// Counts are capped at this, so that their sums cannot overflow.
const MAX_COUNT: u64 = 1 << 36;

/// A proxy's upstream requests over some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub millis: u64,
    pub successes: u64,
    /// 5xx responses, failures to connect, and requests that a circuit breaker dropped.
    pub errors: u64,
    /// The successes of the busiest clusters.
    pub clusters: Vec<(String, u64)>,
}

#[derive(Message)]
pub struct LoadStatsResponse {
    #[prost(message, optional, tag = "2")]
    pub interval: Option<ProtoDuration>,
    #[prost(bool, tag = "4")]
    pub send_all_clusters: bool,
}

#[derive(Message)]
struct ClusterStats {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, tag = "3")]
    dropped: u64,
    #[prost(message, optional, tag = "4")]
    interval: Option<ProtoDuration>,
}

#[derive(Message)]
struct LocalityStats {
    #[prost(uint64, tag = "2")]
    successes: u64,
    #[prost(uint64, tag = "4")]
    errors: u64,
}

/// Reads a `LoadStatsRequest` as its node and its traffic. The node stays undecoded, because Envoy repeats it in every
/// report.
pub fn read_load(message: &[u8]) -> Result<(Option<&[u8]>, Traffic), DecodeError> {
    let (mut node, mut traffic) = (None, Traffic::default());
    for field in fields(message) {
        match field? {
            (1, value) => node = Some(value),
            (2, value) => add_cluster(&mut traffic, value)?,
            _ => {}
        }
    }
    Ok((node, traffic))
}

fn add_cluster(traffic: &mut Traffic, message: &[u8]) -> Result<(), DecodeError> {
    let broken = |_| DecodeError::Encoding("a cluster's load is broken");
    let add = |sum: u64, more: u64| sum.saturating_add(more).min(MAX_COUNT);
    let ClusterStats { mut name, dropped, interval } =
        ClusterStats::decode(message).map_err(broken)?;
    let millis = |period: ProtoDuration| {
        add(period.seconds.saturating_mul(1000), (period.nanos / 1_000_000).into())
    };
    traffic.millis = traffic.millis.max(interval.map_or(0, millis));
    if name == XDS_CLUSTER || name == FILES_CLUSTER {
        return Ok(());
    }
    let mut successes = 0;
    traffic.errors = add(traffic.errors, dropped);
    for field in fields(message) {
        let (2, locality) = field? else { continue };
        let locality = LocalityStats::decode(locality).map_err(broken)?;
        successes = add(successes, locality.successes);
        traffic.errors = add(traffic.errors, locality.errors);
    }
    traffic.successes = add(traffic.successes, successes);
    if successes > 0 {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name.shrink_to_fit();
        traffic.clusters.push((name, successes));
        traffic.clusters.sort_by_key(|(_, successes)| Reverse(*successes));
        traffic.clusters.truncate(NAMED_CLUSTERS);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use chancery_proto::Schema;
    use serde_json::json;

    use super::*;

    fn encoded(clusters: serde_json::Value) -> Vec<u8> {
        let request = json!({"node": {"id": "n"}, "cluster_stats": clusters}).to_string();
        let name = "envoy.service.load_stats.v3.LoadStatsRequest";
        Schema::builtin().message_from_json(name, request.as_bytes()).unwrap().to_vec()
    }

    #[test]
    fn a_report_is_summed_without_the_control_plane() {
        let locality =
            |ok, bad| json!({"total_successful_requests": ok, "total_error_requests": bad});
        let message = encoded(json!([
            {"cluster_name": "a", "upstream_locality_stats": [locality(1, 2), locality(3, 0)]},
            {"cluster_name": "b", "upstream_locality_stats": [locality(9, 0)], "total_dropped_requests": 5},
            {"cluster_name": XDS_CLUSTER, "upstream_locality_stats": [locality(7, 7)], "load_report_interval": "1.5s"},
            {"cluster_name": FILES_CLUSTER, "upstream_locality_stats": [locality(0, 7)]},
        ]));
        let (node, traffic) = read_load(&message).unwrap();
        let clusters = vec![("b".to_owned(), 9), ("a".to_owned(), 4)];
        assert_eq!(traffic, Traffic { millis: 1500, successes: 13, errors: 7, clusters });
        assert_eq!(node, Some(&b"\n\x01n"[..]));
    }

    #[test]
    fn whatever_is_reported_the_result_is_bounded() {
        let locality = json!([{"total_successful_requests": u64::MAX.to_string()}]);
        let cluster =
            |n| json!({"cluster_name": format!("{n:é>999}"), "upstream_locality_stats": locality});
        let mut message = encoded((0..50).map(cluster).collect());
        let (_, traffic) = read_load(&message).unwrap();
        assert_eq!((traffic.successes, traffic.clusters.len()), (MAX_COUNT, NAMED_CLUSTERS));
        assert_eq!(traffic.clusters[0].0.len(), MAX_NAME_BYTES);

        message.truncate(4200);
        let mut rng = fastrand::Rng::with_seed(1);
        let refused = (0..500).filter(|_| {
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
            read_load(&message).is_err()
        });
        assert!(refused.count() > 0);
    }
}
