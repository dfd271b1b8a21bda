//! Config sources, and what depends on the proxy's bootstrap.

use super::{Faults, HOW_TO_SKIP};
use crate::document::references::SDS_TYPE;
use crate::message::Message;

const REST: i128 = 1;
const V2: i128 = 1;

pub(super) fn endpoint_stats(cluster: &Message<'_>, faults: &mut Faults) {
    if let Some(stats) =
        cluster.child("track_cluster_stats").filter(|it| it.has("per_endpoint_stats"))
    {
        let text = format_args!(
            "Envoy rejects this if its bootstrap has cluster_manager.load_stats_config, as that of `chancery bootstrap` \
             has for rollouts; remove it, or if your proxies' bootstrap lacks that, {HOW_TO_SKIP}"
        );
        faults.add(stats, "per_endpoint_stats", text);
    }
}

pub(super) fn static_secret(secret: &Message<'_>, faults: &mut Faults) {
    if secret.ty.name == SDS_TYPE
        && secret.has("name")
        && !secret.has("sds_config")
        && !is_uri(secret.string("name"))
    {
        let text = format_args!(
            "without this, Envoy looks for the secret in its own bootstrap; add sds_config: {{ads: {{}}}}, \
             or if your proxies' bootstrap has it, {HOW_TO_SKIP}"
        );
        faults.add(secret, "sds_config", text);
    }
}

/// Such a name finds its source by its authority.
fn is_uri(name: &str) -> bool {
    name.starts_with("xdstp:")
}

pub(super) fn rds(rds: &Message<'_>, faults: &mut Faults) {
    if !rds.has("config_source") && !is_uri(rds.string("route_config_name")) {
        faults.add(rds, "config_source", "is required; write config_source: {ads: {}}");
    }
}

pub(super) fn api_source(source: &Message<'_>, faults: &mut Faults) {
    api_version(source, faults);
    let (wanted, unwanted) = match source.int("api_type") {
        0 => return faults.add(source, "api_type", "is required: GRPC, DELTA_GRPC or REST"),
        REST => ("cluster_names", "grpc_services"),
        _ => ("grpc_services", "cluster_names"),
    };
    if source.has(unwanted) {
        faults.add(source, unwanted, format_args!("this api_type takes {wanted} instead"));
    } else if !source.has(wanted) {
        faults.add(source, wanted, "is required by this api_type");
    }
    if source.entries_of("cluster_names").len() > 1 {
        faults.add_item(source, "cluster_names", 1, "Envoy takes only one");
    }
    if source.int("api_type") == REST && !source.has("refresh_delay") {
        faults.add(source, "refresh_delay", "is required with REST");
    }
}

pub(super) fn api_version(owner: &Message<'_>, faults: &mut Faults) {
    if owner.int("transport_api_version") == V2 && !owner.has("http_service") {
        faults.add(owner, "transport_api_version", "Envoy speaks only V3; write that");
    }
}
