//! Config sources, and what depends on the proxy's bootstrap.

use super::collector::{HOW_TO_SKIP, Rejections};
use crate::document::envoy::SDS_TYPE;
use crate::message::Message;

const REST: i128 = 1;
const V2: i128 = 1;

pub(super) fn endpoint_stats(cluster: &Message<'_>, rejections: &mut Rejections) {
    let text = format_args!(
        "Envoy rejects this if its bootstrap has cluster_manager.load_stats_config, as that of `chancery bootstrap` \
         has for rollouts; remove it, or if your proxies' bootstrap lacks that, {HOW_TO_SKIP}"
    );
    rejections.forbid_within(cluster, "track_cluster_stats", "per_endpoint_stats", text);
}

pub(super) fn static_secret(secret: &Message<'_>, rejections: &mut Rejections) {
    if secret.ty.name == SDS_TYPE && secret.has("name") && !is_uri(secret.string("name")) {
        let text = format_args!(
            "without this, Envoy looks for the secret in its own bootstrap; add sds_config: {{ads: {{}}}}, \
             or if your proxies' bootstrap has it, {HOW_TO_SKIP}"
        );
        rejections.require(secret, "sds_config", text);
    }
}

/// An `xdstp:` name needs no config source: its authority selects one.
fn is_uri(name: &str) -> bool {
    name.starts_with("xdstp:")
}

pub(super) fn rds(rds: &Message<'_>, rejections: &mut Rejections) {
    if !is_uri(rds.string("route_config_name")) {
        rejections.require(rds, "config_source", "is required; write config_source: {ads: {}}");
    }
}

pub(super) fn api_source(source: &Message<'_>, rejections: &mut Rejections) {
    api_version(source, rejections);
    let (wanted, unwanted) = match source.int("api_type") {
        0 => return rejections.add(source, "api_type", "is required: GRPC, DELTA_GRPC or REST"),
        REST => ("cluster_names", "grpc_services"),
        _ => ("grpc_services", "cluster_names"),
    };
    if source.has(unwanted) {
        rejections.add(source, unwanted, format_args!("this api_type takes {wanted} instead"));
    } else {
        rejections.require(source, wanted, "is required by this api_type");
    }
    rejections.at_most_one(source, "cluster_names", "Envoy takes only one");
    if source.int("api_type") == REST {
        rejections.require(source, "refresh_delay", "is required with REST");
    }
}

pub(super) fn api_version(owner: &Message<'_>, rejections: &mut Rejections) {
    if owner.int("transport_api_version") == V2 && !owner.has("http_service") {
        rejections.add(owner, "transport_api_version", "Envoy speaks only V3; write that");
    }
}
