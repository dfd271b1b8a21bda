//! Clusters: their types, hosts, protocols and health checks.

use super::collector::Rejections;
use super::{balancing, bootstrap, filters, listeners, routes, tls};
use crate::document::address::is_ip_or_resolved;
use crate::document::envoy::{LOGICAL_DNS, ORIGINAL_DST, STATIC, STRICT_DNS, milliseconds};
use crate::message::Message;
use crate::problem::quote;

const HTTP_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
/// POST, PUT, OPTIONS and PATCH.
const METHODS_WITH_BODY: [i128; 4] = [3, 4, 7, 9];

pub(super) fn cluster(cluster: &Message<'_>, rejections: &mut Rejections) {
    if !cluster.has("cluster_type") {
        discovery(cluster, rejections);
    }
    balancing::policy(cluster, rejections);
    protocols(cluster, rejections);
    bootstrap::endpoint_stats(cluster, rejections);
    for owner in [cluster].into_iter().chain(cluster.children("transport_socket_matches")) {
        tls::direction(owner, "Upstream", rejections);
    }
    if let Some(source) = cluster.descendant(&["upstream_bind_config", "source_address"])
        && !is_ip_or_resolved(source)
    {
        let text = format_args!("{} is not an IP address", quote(source.string("address")));
        rejections.add(source, "address", text);
    }
    if cluster.children("health_checks").skip(1).any(|check| !check.has("name")) {
        let text = "Envoy takes one health check, or from 1.40 on several with a name each";
        rejections.add_item(cluster, "health_checks", 1, text);
    }
}

fn discovery(cluster: &Message<'_>, rejections: &mut Rejections) {
    let (ty, assignment) = (cluster.int("type"), cluster.child("load_assignment"));
    let groups = || assignment.into_iter().flat_map(|assignment| assignment.children("endpoints"));
    let hosts = || groups().flat_map(|group| group.children("lb_endpoints"));
    match ty {
        STATIC if let Some(assignment) = assignment => {
            let text = "is only for EDS clusters";
            rejections.forbid_within(assignment, "endpoints", "leds_cluster_locality_config", text);
            self::assignment(assignment, rejections);
            let socket = ["endpoint", "address", "socket_address"];
            for socket in hosts().filter_map(|host| host.descendant(&socket)) {
                listeners::numbered_port(socket, rejections);
            }
        }
        LOGICAL_DNS if groups().count() != 1 || hosts().count() != 1 => {
            let text = "a LOGICAL_DNS cluster has exactly one host; for several, use STRICT_DNS";
            rejections.add(cluster, "load_assignment", text);
        }
        ORIGINAL_DST => {
            let text = "an ORIGINAL_DST cluster has none; remove it";
            rejections.forbid(cluster, "load_assignment", text);
            if let Some(config) = cluster.child("original_dst_lb_config")
                && !config.has("use_http_header")
            {
                rejections.forbid(config, "http_header_name", "needs use_http_header: true");
            }
        }
        _ => {}
    }
    if [STRICT_DNS, LOGICAL_DNS].contains(&ty)
        && let Some(rate) = cluster.child("dns_failure_refresh_rate")
        && let Some(max) = milliseconds(rate, "max_interval")
        && Some(max) < milliseconds(rate, "base_interval")
    {
        rejections.add(rate, "max_interval", "must be at least the base_interval");
    }
    if let Some(policy) = cluster.descendant(&["load_assignment", "policy"])
        && ty <= LOGICAL_DNS
    {
        drop_overloads(policy, rejections);
    }
}

pub(super) fn assignment(assignment: &Message<'_>, rejections: &mut Rejections) {
    for host in assignment.children("endpoints").flat_map(|group| group.children("lb_endpoints")) {
        if host.child_having("endpoint", "address").is_none() {
            rejections.add(host, "endpoint", "needs an address");
        }
    }
}

fn drop_overloads(policy: &Message<'_>, rejections: &mut Rejections) {
    rejections.at_most_one(policy, "drop_overloads", "Envoy takes only one category");
    for overload in policy.children("drop_overloads") {
        let Some(share) = overload.child("drop_percentage") else { continue };
        let whole = [100, 10_000, 1_000_000].get(share.int("denominator") as usize);
        if let Some(whole) = whole.filter(|whole| share.int("numerator") > **whole) {
            rejections.add(share, "numerator", format_args!("must be at most {whole}"));
        }
    }
}

fn protocols(cluster: &Message<'_>, rejections: &mut Rejections) {
    let mut options = None;
    for entry in cluster.children("typed_extension_protocol_options") {
        let config = entry.descendant(&["value", "value"]);
        let Some(config) = config.filter(|config| config.ty.name == HTTP_OPTIONS) else { continue };
        if entry.string("key") != HTTP_OPTIONS {
            let text = format_args!("the key must be {HTTP_OPTIONS}");
            rejections.add_key(cluster, "typed_extension_protocol_options", entry, text);
        }
        options = Some(config);
    }
    // The typed options replace the cluster's own fields, and have the same names within.
    let versions = options.map_or(Some(cluster), |options| {
        let forms = ["explicit_http_config", "use_downstream_protocol_config", "auto_config"];
        forms.iter().find_map(|form| options.child(form))
    });
    let has_version = |version: &str| versions.is_some_and(|versions| versions.has(version));
    let negotiates = options.is_some_and(|options| options.has("auto_config"));

    if options.is_none() && !cluster.has("protocol_selection") {
        rejections.not_both(cluster, "http_protocol_options", "http2_protocol_options");
    }
    let common = options.unwrap_or(cluster).child("common_http_protocol_options");
    if common.is_some_and(|common| common.has("max_requests_per_connection")) {
        let text = "is also set in common_http_protocol_options; keep that one";
        rejections.forbid(cluster, "max_requests_per_connection", text);
    }
    if has_version("http3_protocol_options") && tls::lacks_quic(cluster) {
        rejections.add(cluster, "transport_socket", "HTTP/3 needs a QuicUpstreamTransport here");
    } else if negotiates && tls::is_plain(cluster) {
        let text = "auto_config chooses the protocol by ALPN, which needs TLS; add an UpstreamTlsContext, \
                    or use explicit_http_config";
        rejections.add(cluster, "transport_socket", text);
    }
    if !negotiates && !has_version("http2_protocol_options") {
        let text = format_args!(
            "needs HTTP/2; under typed_extension_protocol_options, give {HTTP_OPTIONS} \
             explicit_http_config: {{http2_protocol_options: {{}}}}"
        );
        rejections.forbid_within(cluster, "health_checks", "grpc_health_check", text);
    }
}

pub(super) fn http_options(options: &Message<'_>, rejections: &mut Rejections) {
    filters::http_chain(options, "http_filters", filters::CODEC, rejections);
    if let Some(auto) = options.child_having("auto_config", "http3_protocol_options") {
        let text = "is required with http3_protocol_options";
        rejections.require(auto, "alternate_protocols_cache_options", text);
    }
}

pub(super) fn http_health_check(check: &Message<'_>, rejections: &mut Rejections) {
    routes::header_changes(check, rejections);
    for field in ["expected_statuses", "retriable_statuses"] {
        for (index, range) in check.children(field).enumerate() {
            let (start, end) = (range.int("start"), range.int("end"));
            if start < 100 || end <= start || end > 600 {
                let text = "must lie within 100 to 600, and excludes its end: {start: 200, end: 201} is 200 alone";
                rejections.add_item(check, field, index, text);
            }
        }
    }
    if !METHODS_WITH_BODY.contains(&check.int("method")) {
        rejections.forbid(check, "send", "needs the method POST, PUT, PATCH or OPTIONS");
    }
}

pub(super) fn payload(payload: &Message<'_>, rejections: &mut Rejections) {
    let text = payload.string("text");
    if text.len() % 2 == 1 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        rejections.add(payload, "text", "must be in hexadecimal, as 70696e67 is for \"ping\"");
    }
}
