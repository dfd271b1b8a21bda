//! A cluster's load balancing.

use std::collections::HashSet;

use super::collector::{HOW_TO_SKIP, Rejections};
use crate::document::envoy::{LOGICAL_DNS, ORIGINAL_DST, STRICT_DNS, typed_config};
use crate::message::Message;

const CLUSTERS: &str = "envoy.extensions.clusters.";
const RING_HASH: i128 = 2;
const MAGLEV: i128 = 5;
const CLUSTER_PROVIDED: i128 = 6;
const POLICY_CONFIG: i128 = 7;
const KEYS_SUBSET: i128 = 4;

pub(super) fn policy(cluster: &Message<'_>, rejections: &mut Rejections) {
    let (policy, common) = (cluster.int("lb_policy"), cluster.child("common_lb_config"));
    if cluster.int("type") == ORIGINAL_DST && policy != CLUSTER_PROVIDED {
        let text = "must be CLUSTER_PROVIDED in an ORIGINAL_DST cluster";
        return rejections.add(cluster, "lb_policy", text);
    }
    if let Some(hashing) = common.and_then(|common| common.child("consistent_hashing_lb_config"))
        && hashing.has("use_hostname_for_hashing")
        && !cluster.has("cluster_type")
        && ![STRICT_DNS, LOGICAL_DNS].contains(&cluster.int("type"))
    {
        rejections.add(hashing, "use_hostname_for_hashing", "is only for DNS clusters; remove it");
    }
    if cluster.has("load_balancing_policy") {
        return extension(cluster, rejections);
    }
    cluster_provided(cluster, "lb_policy", policy == CLUSTER_PROVIDED, rejections);
    let has_subsets = cluster.child_having("lb_subset_config", "subset_selectors").is_some();
    match policy {
        POLICY_CONFIG => {
            rejections.add(cluster, "load_balancing_policy", "is required by this lb_policy")
        }
        CLUSTER_PROVIDED if has_subsets => {
            rejections.not_both(cluster, "lb_policy", "lb_subset_config")
        }
        _ if has_subsets => {}
        RING_HASH if let Some(config) = cluster.child("ring_hash_lb_config") => {
            ring(config, rejections)
        }
        MAGLEV if let Some(config) = cluster.child("maglev_lb_config") => {
            maglev(config, rejections)
        }
        _ => {}
    }
    let Some(subsets) = cluster.child("lb_subset_config") else { return };
    if !common.is_some_and(|common| common.has("locality_weighted_lb_config")) {
        let text = "needs common_lb_config: {locality_weighted_lb_config: {}}";
        rejections.forbid(subsets, "locality_weight_aware", text);
    }
    subsets.children("subset_selectors").for_each(|item| selector(item, rejections));
}

/// Some types of cluster bring their own balancer, and the policy must say so for those alone.
fn cluster_provided(cluster: &Message<'_>, field: &str, is_set: bool, rejections: &mut Rejections) {
    let custom = cluster.child("cluster_type").and_then(typed_config);
    let has_one = match custom.and_then(|config| config.ty.name.strip_prefix(CLUSTERS)) {
        _ if !cluster.has("cluster_type") => cluster.int("type") == ORIGINAL_DST,
        Some("aggregate.v3.ClusterConfig" | "dynamic_forward_proxy.v3.ClusterConfig") => true,
        Some("dns.v3.DnsCluster") => false,
        _ => return,
    };
    if has_one && !is_set {
        let text = format_args!(
            "must be CLUSTER_PROVIDED for this type of cluster; if only gRPC clients get it, {HOW_TO_SKIP}"
        );
        rejections.add(cluster, field, text);
    } else if is_set && !has_one {
        let text = "this type of cluster has no balancer of its own; choose another policy";
        rejections.add(cluster, field, text);
    }
}

fn extension(cluster: &Message<'_>, rejections: &mut Rejections) {
    rejections.not_both(cluster, "load_balancing_policy", "lb_subset_config");
    for field in
        ["zone_aware_lb_config", "locality_weighted_lb_config", "consistent_hashing_lb_config"]
    {
        let text = "with a load_balancing_policy, this goes into the policy's typed_config";
        rejections.forbid_within(cluster, "common_lb_config", field, text);
    }
    // Envoy uses the first policy that it knows.
    let Some(first) = cluster.descendant(&["load_balancing_policy", "policies"]) else {
        let text = "needs at least one of its policies";
        return rejections.add(cluster, "load_balancing_policy", text);
    };
    let Some(policy) = first.child("typed_extension_config").and_then(typed_config) else { return };
    match policy.ty.short_name() {
        "RingHash" => ring(policy, rejections),
        "Maglev" => maglev(policy, rejections),
        "ClusterProvided" | "LeastRequest" | "Random" | "RoundRobin" => {}
        _ => return,
    }
    let is_set = policy.ty.short_name() == "ClusterProvided";
    cluster_provided(cluster, "load_balancing_policy", is_set, rejections);
}

fn ring(ring: &Message<'_>, rejections: &mut Rejections) {
    let min = ring.wrapped_int("minimum_ring_size").unwrap_or(1024);
    if ring.wrapped_int("maximum_ring_size").is_some_and(|max| max < min) {
        let text = format_args!("must be at least the minimum_ring_size, which is {min}");
        rejections.add(ring, "maximum_ring_size", text);
    }
}

fn maglev(maglev: &Message<'_>, rejections: &mut Rejections) {
    // A field rule limits the size to a few million, so trial division is fast.
    if let Some(size) = maglev.wrapped_int("table_size")
        && (2..=size.isqrt()).any(|divisor| size % divisor == 0)
    {
        rejections.add(maglev, "table_size", "must be a prime number, such as 65537");
    }
}

fn selector(selector: &Message<'_>, rejections: &mut Rejections) {
    let [keys, fallback] = ["keys", "fallback_keys_subset"]
        .map(|field| selector.strings(field).collect::<HashSet<_>>());
    let text = match selector.int("fallback_policy") == KEYS_SUBSET {
        _ if keys.is_empty() => return,
        false if !fallback.is_empty() => "is only for fallback_policy: KEYS_SUBSET",
        true if fallback.is_empty() || !fallback.is_subset(&keys) || fallback == keys => {
            "must hold some of the selector's keys, but not all"
        }
        _ => return,
    };
    rejections.add(selector, "fallback_keys_subset", text);
}
