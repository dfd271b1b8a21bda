//! Rewrites a bootstrap's static resources for xDS: inline routes and hosts are lifted out into resources of their own.
//!
//! Generated names are stored and reach proxies. Changing how one is made would drain listeners on the next write.

use std::collections::HashSet;

use super::address::{self, Binding};
use super::envoy::{EDS, SDS_TYPE, is_static};
use crate::descriptor::Pool;
use crate::hash::short_hash;
use crate::message::{Message, Value};
use crate::private_key::PLACEHOLDER;
use crate::resource::Kind;

const HTTP_MANAGER: &str =
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const MAX_FILE_NAME_BYTES: usize = 255;
const API_V3: i128 = 2;

/// A part of a listener or cluster that has become a resource.
pub(super) struct Lifted<'s> {
    pub kind: Kind,
    pub message: Message<'s>,
    /// The path of the field that it was lifted from.
    pub field: String,
}

pub(super) fn from_bootstrap<'s>(
    pool: &'s Pool,
    kind: Kind,
    resource: &mut Message<'s>,
) -> Vec<Lifted<'s>> {
    add_sds_sources(pool, resource);
    match kind {
        Kind::Listener => routes(pool, resource),
        Kind::Cluster => endpoints(pool, resource).into_iter().collect(),
        _ => Vec::new(),
    }
}

fn ads_source(pool: &Pool) -> Message<'_> {
    let source = Message::new(pool.builtin_type("envoy.config.core.v3.ConfigSource"), 0);
    let ads = source.new_child(pool, "ads");
    source.with("ads", ads).with("resource_api_version", API_V3)
}

/// A secret without a source is one of the bootstrap's static secrets, which are now delivered by SDS.
fn add_sds_sources<'s>(pool: &'s Pool, message: &mut Message<'s>) {
    if message.ty.name == SDS_TYPE && message.has("name") && !message.has("sds_config") {
        message.set("sds_config", ads_source(pool));
    }
    for child in message.entries.iter_mut().filter_map(|entry| entry.value.as_message_mut()) {
        add_sds_sources(pool, child);
    }
}

/// Envoy watches the directory of a file that comes by SDS, and rejects a name that has none.
pub(super) fn add_directories(message: &mut Message<'_>) {
    let name = message.string("filename");
    let is_bare = (1..=MAX_FILE_NAME_BYTES).contains(&name.len()) && !name.contains('/');
    if is_bare && message.ty.short_name() == "DataSource" && !name.starts_with(PLACEHOLDER) {
        message.set("filename", Value::String(format!("./{name}")));
    }
    if !message.has("watched_directory") {
        let children = message.entries.iter_mut().filter_map(|entry| entry.value.as_message_mut());
        children.for_each(add_directories);
    }
}

fn routes<'s>(pool: &'s Pool, listener: &mut Message<'s>) -> Vec<Lifted<'s>> {
    let prefix = format!("route_{}", address::listener_id(listener));
    let matched_by_name = listener.has("filter_chain_matcher");
    let mut lifted = Vec::new();
    for (index, chain) in listener.children_mut("filter_chains").enumerate() {
        let identity = if matched_by_name {
            chain.string("name").as_bytes().to_vec()
        } else {
            chain.child("filter_chain_match").map(Message::encode).unwrap_or_default()
        };
        let mut name = prefix.clone();
        if !identity.is_empty() {
            name = format!("{prefix}_{}", short_hash(&identity));
        }
        lifted.extend(chain_route(pool, chain, &name, &format!("filter_chains[{index}]")));
    }
    for chain in listener.children_mut("default_filter_chain") {
        let name = format!("{prefix}_default");
        lifted.extend(chain_route(pool, chain, &name, "default_filter_chain"));
    }
    lifted
}

fn chain_route<'s>(
    pool: &'s Pool,
    chain: &mut Message<'s>,
    name: &str,
    field: &str,
) -> Option<Lifted<'s>> {
    let (index, manager) =
        chain.children_mut("filters").enumerate().find_map(|(index, filter)| {
            let config =
                filter.children_mut("typed_config").next()?.children_mut("value").next()?;
            (config.ty.name == HTTP_MANAGER).then_some((index, config))
        })?;
    // Virtual hosts that come by VHDS are found through the name that the user gave.
    if manager.child("route_config")?.has("vhds") {
        return None;
    }
    let route = manager.take("route_config").pop()?.with("name", name);
    // An inline route applies from the first request on, so the listener must wait for the lifted one.
    let source = ads_source(pool);
    let no_timeout = source.new_child(pool, "initial_fetch_timeout");
    let source = source.with("initial_fetch_timeout", no_timeout);
    let rds = manager.new_child(pool, "rds").with("config_source", source);
    manager.set("rds", rds.with("route_config_name", name));
    let field = format!("{field}.filters[{index}].typed_config.route_config");
    Some(Lifted { kind: Kind::Route, message: route, field })
}

fn endpoints<'s>(pool: &'s Pool, cluster: &mut Message<'s>) -> Option<Lifted<'s>> {
    let named_plainly = cluster.has("name") && !cluster.string("name").starts_with("xdstp:");
    if !is_static(cluster) || !named_plainly || cluster.has("eds_cluster_config") {
        return None;
    }
    if !is_equivalent_in_eds(cluster.child("load_assignment")?) {
        return None;
    }
    if cluster.has("health_checks") {
        // New hosts count as unhealthy until checked. If they replace all the old, only panic mode carries traffic.
        if cluster.child("common_lb_config").is_some_and(weakens_panic_mode) {
            return None;
        }
        // EDS would go on using a host that was taken out of the file, for as long as it stays healthy.
        cluster.set("ignore_health_on_host_removal", Value::Bool(true));
    }
    let assignment = cluster.take("load_assignment").pop()?;
    cluster.set("type", EDS);
    // The name includes a hash of the cluster, so that hosts meant for a changed cluster never reach the old one.
    let name = format!("{}_{}", cluster.string("name"), short_hash(&cluster.encode()));
    let config = cluster.new_child(pool, "eds_cluster_config").with("eds_config", ads_source(pool));
    cluster.set("eds_cluster_config", config.with("service_name", name.as_str()));
    let message = assignment.with("cluster_name", Value::String(name));
    Some(Lifted { kind: Kind::Endpoints, message, field: "load_assignment".to_owned() })
}

fn weakens_panic_mode(balancing: &Message<'_>) -> bool {
    balancing.child("healthy_panic_threshold").is_some_and(|percent| !percent.has("value"))
        || balancing.child_having("zone_aware_lb_config", "fail_traffic_on_panic").is_some()
}

/// EDS would expire hosts by `endpoint_stale_after` and merge repeated ones, where a static cluster does neither.
/// Anything but a plain IP address and port is left alone too.
fn is_equivalent_in_eds(assignment: &Message<'_>) -> bool {
    let mut seen = HashSet::new();
    let mut is_plain_and_new = |host: &Message<'_>| {
        let Some(address) = host.descendant(&["endpoint", "address"]) else { return false };
        address.child("socket_address").is_some_and(|socket| !socket.has("resolver_name"))
            && Binding::of(address).is_some_and(|binding| seen.insert(binding))
    };
    assignment.child_having("policy", "endpoint_stale_after").is_none()
        && assignment.children("endpoints").all(|group| {
            !group.has("leds_cluster_locality_config")
                && !group.has("load_balancer_endpoints")
                && group.children("lb_endpoints").all(&mut is_plain_and_new)
        })
}
