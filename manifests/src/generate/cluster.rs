//! A cluster in Envoy's JSON form.

use std::time::Duration;

use serde_json::{Value, json};

use super::encode::{ads, duration, typed};
use super::tls;
use crate::model::{
    Cluster, Discovery, DnsHost, LbPolicy, Outliers, Pool, Share, UpstreamProtocol, Warmup,
};

const HTTP_OPTIONS: &str = "upstreams.http.v3.HttpProtocolOptions";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn cluster(cluster: &Cluster) -> Value {
    let pool = &cluster.settings.pool;
    let keepalive = pool.keepalive.map(|keepalive| {
        let times = json!({
            "keepalive_probes": keepalive.probes,
            "keepalive_time": keepalive.after_seconds,
            "keepalive_interval": keepalive.every_seconds,
        });
        json!({"tcp_keepalive": times})
    });
    let mut json = json!({
        "name": cluster.name,
        "connect_timeout": duration(pool.connect_timeout.unwrap_or(CONNECT_TIMEOUT)),
        "circuit_breakers": breakers(pool),
        "upstream_connection_options": keepalive,
    });
    hosts(&mut json, cluster);
    balance(&mut json, cluster);
    if let Some(outliers) = &cluster.settings.outliers {
        json["outlier_detection"] = outlier_detection(outliers);
        json["common_lb_config"] =
            json!({"healthy_panic_threshold": {"value": outliers.min_healthy_percent}});
    }
    if let Some(options) = http_options(cluster) {
        json["typed_extension_protocol_options"] =
            json!({format!("envoy.extensions.{HTTP_OPTIONS}"): typed(HTTP_OPTIONS, options)});
    }
    if let Some(client) = &cluster.tls {
        let protocols: &[&str] =
            if cluster.protocol == UpstreamProtocol::Http2 { &["h2"] } else { &[] };
        json["transport_socket"] = tls::client(client, protocols);
        if cluster.settings.names_from_host && client.trust.is_some() && client.names.is_empty() {
            json["transport_socket"]["typed_config"]["auto_sni_san_validation"] = true.into();
        }
    }
    json
}

fn hosts(json: &mut Value, cluster: &Cluster) {
    let (kind, names) = match &cluster.discovery {
        Discovery::Eds(name) => {
            json["eds_cluster_config"] = json!({"eds_config": ads(), "service_name": name});
            ("EDS", &[][..])
        }
        Discovery::StrictDns(names) => ("STRICT_DNS", &names[..]),
        Discovery::LogicalDns(name) => ("LOGICAL_DNS", std::slice::from_ref(name)),
        Discovery::OriginalDestination => ("ORIGINAL_DST", &[][..]),
        Discovery::None => ("STATIC", &[][..]),
    };
    json["type"] = kind.into();
    if !names.is_empty() {
        let host = |host: &DnsHost| {
            let address =
                json!({"socket_address": {"address": host.name, "port_value": host.port}});
            json!({"endpoint": {"address": address}, "load_balancing_weight": host.weight})
        };
        let group = json!({"lb_endpoints": names.iter().map(host).collect::<Value>()});
        json["load_assignment"] = json!({"cluster_name": cluster.name, "endpoints": [group]});
        json["dns_lookup_family"] = "V4_PREFERRED".into();
    }
}

fn balance(json: &mut Value, cluster: &Cluster) {
    let slow_start = cluster.settings.warmup.map(slow_start);
    let (policy, config) = match (cluster.settings.balance, &cluster.hash_key) {
        _ if cluster.discovery == Discovery::OriginalDestination => ("CLUSTER_PROVIDED", None),
        (LbPolicy::Maglev(size), _) => ("MAGLEV", size.map(|size| json!({"table_size": size}))),
        (LbPolicy::Ring(size), _) => {
            ("RING_HASH", size.map(|size| json!({"minimum_ring_size": size})))
        }
        (_, Some(_)) => ("RING_HASH", None),
        (LbPolicy::LeastRequest, None) => ("LEAST_REQUEST", slow_start),
        (LbPolicy::RoundRobin, None) => ("ROUND_ROBIN", slow_start),
        (LbPolicy::Random, None) => ("RANDOM", None),
    };
    json["lb_policy"] = policy.into();
    if let Some(config) = config {
        json[format!("{}_lb_config", policy.to_ascii_lowercase())] = config;
    }
}

fn slow_start(warmup: Warmup) -> Value {
    let aggression = f64::from(warmup.aggression_thousandths) / 1000.0;
    json!({"slow_start_config": {
        "slow_start_window": duration(warmup.duration),
        "aggression": {"default_value": aggression, "runtime_key": "chancery.slow_start_aggression"},
        "min_weight_percent": percent(warmup.least),
    }})
}

fn percent(share: Share) -> Value {
    json!({"value": share.as_percent()})
}

/// Unset limits are lifted, or Envoy's defaults, such as three retries at once, would fail requests.
fn breakers(pool: &Pool) -> Value {
    let limit = |given: Option<u32>| given.unwrap_or(u32::MAX);
    let budget =
        |(share, least)| json!({"budget_percent": percent(share), "min_retry_concurrency": least});
    json!({"thresholds": [{
        "max_connections": limit(pool.max_connections),
        "max_pending_requests": limit(pool.max_pending),
        "max_requests": limit(pool.max_requests),
        "max_retries": limit(pool.max_retries),
        "retry_budget": pool.retry_budget.map(budget),
    }]})
}

fn outlier_detection(outliers: &Outliers) -> Value {
    let enforcing = |limit: Option<u32>| if limit.is_some() { 100 } else { 0 };
    json!({
        "consecutive_5xx": outliers.server_errors,
        "enforcing_consecutive_5xx": enforcing(outliers.server_errors),
        "consecutive_gateway_failure": outliers.gateway_errors,
        "enforcing_consecutive_gateway_failure": enforcing(outliers.gateway_errors),
        "split_external_local_origin_errors": outliers.local_failures.is_some(),
        "consecutive_local_origin_failure": outliers.local_failures,
        // By default Envoy also ejects by success rate, which no object asked for.
        "enforcing_success_rate": 0,
        "enforcing_local_origin_success_rate": 0,
        "interval": outliers.interval.map(duration),
        "base_ejection_time": outliers.ejection_time.map(duration),
        "max_ejection_percent": outliers.max_ejected_percent,
    })
}

/// `None` if Envoy's defaults are right for the cluster.
fn http_options(cluster: &Cluster) -> Option<Value> {
    let pool = &cluster.settings.pool;
    let http2 = json!({"max_concurrent_streams": pool.streams_per_connection});
    let mut options = match cluster.protocol {
        UpstreamProtocol::Http1 => json!({"explicit_http_config": {"http_protocol_options": {}}}),
        UpstreamProtocol::Http2 => {
            json!({"explicit_http_config": {"http2_protocol_options": http2}})
        }
        UpstreamProtocol::Downstream => json!({
            "use_downstream_protocol_config": {"http_protocol_options": {}, "http2_protocol_options": http2},
        }),
    };
    let has_limits = pool.http_idle_timeout.or(pool.lifetime).is_some()
        || pool.requests_per_connection.is_some();
    if has_limits {
        options["common_http_protocol_options"] = json!({
            "idle_timeout": pool.http_idle_timeout.map(duration),
            "max_connection_duration": pool.lifetime.map(duration),
            "max_requests_per_connection": pool.requests_per_connection,
        });
    }
    if cluster.settings.names_from_host {
        options["upstream_http_protocol_options"] = json!({"auto_sni": true});
    }
    (has_limits || cluster.settings.names_from_host || cluster.protocol != UpstreamProtocol::Http1)
        .then_some(options)
}
