//! Translates a traffic policy's load balancing, connection pool and outlier detection.

use std::time::Duration;

use super::destination_rules::EffectivePolicy;
use crate::model::{
    Cluster, HashKey, Keepalive, LbPolicy, Outliers, Pool, Share, UpstreamProtocol, Warmup,
    is_header_name,
};
use crate::objects::istio::{
    ConnectionPool, ConsistentHash, Cookie, LoadBalancer, OutlierDetection, WarmupSettings,
};

/// Linux's limit on the times of TCP keep-alive.
const MAX_KEEPALIVE_SECONDS: u64 = 32_767;

pub fn apply(policy: &EffectivePolicy<'_>, cluster: &mut Cluster) {
    if let Some(balancer) = policy.balancer {
        cluster.hash_key = balancer.consistent_hash.as_ref().map(hash_key);
        cluster.settings.balance = balance(balancer);
        cluster.settings.warmup = warmup(balancer);
    }
    if let Some(settings) = policy.pool {
        cluster.settings.pool = pool(settings);
        if settings.http.use_client_protocol {
            cluster.protocol = UpstreamProtocol::Downstream;
        } else if settings.http.h2_upgrade_policy == "UPGRADE" {
            cluster.protocol = UpstreamProtocol::Http2;
        }
    }
    cluster.settings.pool.retry_budget = policy.budget.map(|budget| {
        let share = Share::percent(budget.percent.unwrap_or(20.0));
        (share, positive(budget.min_retry_concurrency).unwrap_or(3))
    });
    cluster.settings.outliers = policy.outliers.map(outliers);
}

/// Istio takes zero for unset.
fn positive(number: u32) -> Option<u32> {
    (number > 0).then_some(number)
}

fn hash_key(hash: &ConsistentHash) -> HashKey {
    if let Some(name) = &hash.http_header_name {
        HashKey::Header(name.to_ascii_lowercase())
    } else if let Some(cookie) = &hash.http_cookie {
        HashKey::Cookie {
            name: cookie.name.clone(),
            path: cookie.path.clone(),
            ttl: cookie.ttl.map(|time| time.0),
            attributes: cookie_attributes(cookie),
        }
    } else if let Some(name) = &hash.http_query_parameter_name {
        HashKey::QueryParameter(name.clone())
    } else {
        HashKey::SourceAddress
    }
}

fn balance(balancer: &LoadBalancer) -> LbPolicy {
    match (&balancer.consistent_hash, balancer.simple.as_str()) {
        (Some(ConsistentHash { maglev: Some(maglev), .. }), _) => {
            LbPolicy::Maglev(positive(maglev.table_size))
        }
        (Some(hash), _) => {
            let size = hash.ring_hash.as_ref().map(|ring| ring.minimum_ring_size);
            LbPolicy::Ring(positive(size.unwrap_or(hash.minimum_ring_size)))
        }
        (None, "ROUND_ROBIN") => LbPolicy::RoundRobin,
        (None, "RANDOM") => LbPolicy::Random,
        (None, _) => LbPolicy::LeastRequest,
    }
}

fn warmup(balancer: &LoadBalancer) -> Option<Warmup> {
    let unset = WarmupSettings { duration: balancer.warmup_duration_secs, ..Default::default() };
    let settings = balancer.warmup.as_ref().unwrap_or(&unset);
    Some(Warmup {
        duration: settings.duration.positive()?,
        least: Share::percent(settings.minimum_percent.unwrap_or(10.0)),
        aggression_thousandths: (settings.aggression.unwrap_or(1.0) * 1000.0) as u32,
    })
}

fn pool(ConnectionPool { tcp, http }: &ConnectionPool) -> Pool {
    let seconds = |time: Duration| time.as_secs().clamp(1, MAX_KEEPALIVE_SECONDS) as u32;
    Pool {
        connect_timeout: tcp.connect_timeout.positive(),
        max_connections: positive(tcp.max_connections),
        max_pending: positive(http.http1_max_pending_requests),
        max_requests: positive(http.http2_max_requests),
        max_retries: positive(http.max_retries),
        retry_budget: None,
        requests_per_connection: positive(http.max_requests_per_connection),
        streams_per_connection: positive(http.max_concurrent_streams),
        http_idle_timeout: http.idle_timeout.or(tcp.idle_timeout).map(|time| time.0),
        tcp_idle_timeout: tcp.idle_timeout.map(|time| time.0),
        lifetime: tcp.max_connection_duration.positive(),
        keepalive: tcp.tcp_keepalive.as_ref().map(|keepalive| Keepalive {
            probes: positive(keepalive.probes),
            after_seconds: keepalive.time.positive().map(seconds),
            every_seconds: keepalive.interval.positive().map(seconds),
        }),
    }
}

fn outliers(settings: &OutlierDetection) -> Outliers {
    const DEFAULT_RUN: u32 = 5;
    let local =
        settings.consecutive_local_origin_failures.and_then(positive).unwrap_or(DEFAULT_RUN);
    Outliers {
        server_errors: positive(settings.consecutive_5xx_errors.unwrap_or(DEFAULT_RUN)),
        gateway_errors: positive(settings.consecutive_gateway_errors),
        local_failures: settings.split_external_local_origin_errors.then_some(local),
        interval: settings.interval.positive(),
        ejection_time: settings.base_ejection_time.positive(),
        max_ejected_percent: positive(settings.max_ejection_percent),
        min_healthy_percent: settings.min_health_percent,
    }
}

/// The cookie's valid attributes as names and values. One such as `Secure` has an empty value.
fn cookie_attributes(cookie: &Cookie) -> Vec<(String, String)> {
    let listed = cookie.attributes.as_array().into_iter().flatten();
    listed
        .filter_map(|entry| {
            Some((entry["name"].as_str()?, entry["value"].as_str().unwrap_or_default()))
        })
        .filter(|(name, value)| is_header_name(name) && !value.contains(char::is_control))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}
