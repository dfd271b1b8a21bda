//! Listeners: their sockets, and the settings of the filters that end their chains.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use super::collector::Rejections;
use super::{chains, filters, tls};
use crate::document::address::{self, UDP};
use crate::document::envoy::typed_config;
use crate::message::Message;
use crate::problem::quote;

const HTTP3: i128 = 3;
/// Linux's limit on a socket's path, without the final NUL.
const MAX_PIPE_BYTES: usize = 107;

pub(super) fn listener(listener: &Message<'_>, rejections: &mut Rejections) {
    let is_udp = listener.child("address").is_some_and(is_udp);
    let has_quic = listener.child_having("udp_listener_config", "quic_options").is_some();
    if listener.has("internal_listener") {
        internal(listener, rejections);
    } else if listener.has("address") {
        sockets(listener, is_udp, rejections);
    } else {
        let text = "is required, except in an API or internal listener";
        return rejections.add(listener, "address", text);
    }
    let family = match (is_udp, has_quic) {
        (false, _) => "listener",
        (true, false) => "udp",
        (true, true) => "quic",
    };
    listener
        .children("listener_filters")
        .for_each(|filter| filters::check_family(filter, family, rejections));

    let chains =
        || listener.children("filter_chains").chain(listener.children("default_filter_chain"));
    let is_datagrams = is_udp && !has_quic;
    if is_datagrams && chains().next().is_some() {
        let field =
            if listener.has("filter_chains") { "filter_chains" } else { "default_filter_chain" };
        let text = "a UDP listener takes listener_filters instead; for HTTP/3 add \
                    udp_listener_config: {quic_options: {}}";
        return rejections.add(listener, field, text);
    }
    if !is_datagrams && chains().next().is_none() && !listener.has("fcds_config") {
        rejections.add(listener, "filter_chains", "a listener needs at least one filter chain");
    }
    chains::matches(listener, rejections);
    for chain in chains() {
        tls::direction(chain, "Downstream", rejections);
        if is_udp {
            quic_chain(chain, rejections);
        }
        let configs = chain.children("filters").filter_map(typed_config);
        for manager in configs.filter(|config| config.ty.short_name() == "HttpConnectionManager") {
            let text = match (has_quic, manager.int("codec_type") == HTTP3) {
                (true, false) => "must be HTTP3 in a listener with quic_options",
                (false, true) => {
                    "HTTP3 needs a UDP listener with udp_listener_config: {quic_options: {}}"
                }
                _ => continue,
            };
            rejections.add(manager, "codec_type", text);
        }
    }
}

fn is_udp(address: &Message<'_>) -> bool {
    address.child("socket_address").is_some_and(|socket| socket.int("protocol") == UDP)
}

fn internal(listener: &Message<'_>, rejections: &mut Rejections) {
    let present = [
        "address",
        "additional_addresses",
        "enable_mptcp",
        "enable_reuse_port",
        "socket_options",
        "tcp_backlog_size",
        "tcp_fast_open_queue_length",
    ];
    let present = present.into_iter().filter(|field| listener.has(field));
    let on = ["freebind", "transparent"].into_iter().filter(|field| listener.is_true(field));
    let balanced = Some("connection_balance_config")
        .filter(|field| listener.child_having(field, "exact_balance").is_some());
    for field in present.chain(on).chain(balanced) {
        rejections.add(listener, field, "an internal listener has no socket; remove this");
    }
}

fn sockets(listener: &Message<'_>, udp: bool, rejections: &mut Rejections) {
    for (_, address) in address::addresses(listener) {
        let text = "a listener cannot have this address; write internal_listener: {} instead";
        rejections.forbid(address, "envoy_internal_address", text);
        if udp || address.has("pipe") {
            rejections.forbid(listener, "enable_mptcp", "is only for TCP addresses; remove it");
        }
        if is_udp(address) != udp {
            let field = if address.has("pipe") { "pipe" } else { "socket_address" };
            let text = "the addresses of a listener are all TCP or all UDP; give this one its own";
            rejections.add(address, field, text);
        }
        let Some(socket) = address.child("socket_address") else { continue };
        numbered_port(socket, rejections);
        let takes_ipv4 = |ip: Ipv6Addr| ip.is_unspecified() || ip.to_ipv4_mapped().is_some();
        if socket.has("ipv4_compat") && !socket.string("address").parse().is_ok_and(takes_ipv4) {
            let text = "is only for the address \"::\" and IPv4-mapped ones; remove it";
            rejections.add(socket, "ipv4_compat", text);
        }
    }
}

pub(super) fn numbered_port(socket: &Message<'_>, rejections: &mut Rejections) {
    if !socket.has("resolver_name") {
        rejections.forbid(socket, "named_port", "needs a custom resolver; write port_value");
    }
}

pub(super) fn pipe(pipe: &Message<'_>, rejections: &mut Rejections) {
    let path = pipe.string("path");
    if path.len() > MAX_PIPE_BYTES {
        rejections.add(pipe, "path", format_args!("must have at most {MAX_PIPE_BYTES} bytes"));
    }
    if path.starts_with('@') && pipe.has("mode") {
        rejections.add(pipe, "mode", "an abstract socket has no mode; remove it");
    }
}

fn quic_chain(chain: &Message<'_>, rejections: &mut Rejections) {
    if tls::lacks_quic(chain) {
        let text = "a QUIC listener needs a QuicDownstreamTransport here";
        rejections.add(chain, "transport_socket", text);
    }
    let is_other = |last: &Message<'_>| {
        typed_config(last).is_some_and(|config| {
            filters::family(config).is_some() && !config.ty.name.ends_with("HttpConnectionManager")
        })
    };
    if chain.children("filters").last().is_none_or(is_other) {
        let text = "in a QUIC listener the last must be an HttpConnectionManager";
        rejections.add(chain, "filters", text);
    }
}

pub(super) fn http_manager(manager: &Message<'_>, rejections: &mut Rejections) {
    filters::http_chain(manager, "http_filters", filters::ROUTER, rejections);
    for upgrade in manager.children("upgrade_configs") {
        filters::http_chain(upgrade, "filters", filters::ROUTER, rejections);
    }
    distinct_upgrades(manager, rejections);
    log_options(manager, rejections);
    if manager.is_true("strip_any_host_port") {
        rejections.not_both(manager, "strip_matching_host_port", "strip_any_host_port");
    }
    rejections.not_both(manager, "original_ip_detection_extensions", "xff_num_trusted_hops");
    if manager.is_true("use_remote_address") {
        rejections.not_both(manager, "original_ip_detection_extensions", "use_remote_address");
    }
    let (field, text) = ("max_response_headers_kb", "is only for clusters; move it there");
    rejections.forbid_within(manager, "common_http_protocol_options", field, text);
}

/// Checks the upgrades of a connection manager or of a route's action.
pub(super) fn distinct_upgrades(owner: &Message<'_>, rejections: &mut Rejections) {
    let mut seen = HashSet::new();
    for upgrade in owner.children("upgrade_configs") {
        let name = upgrade.string("upgrade_type");
        if !seen.insert(name.to_ascii_lowercase()) {
            let text = format_args!("{} is listed twice; keep one", quote(name));
            rejections.add(upgrade, "upgrade_type", text);
        }
    }
}

/// Checks the access log options of a connection manager or a TCP proxy.
pub(super) fn log_options(filter: &Message<'_>, rejections: &mut Rejections) {
    for old in [
        "access_log_flush_interval",
        "flush_access_log_on_new_request",
        "flush_access_log_on_connected",
    ] {
        rejections.not_both(filter, "access_log_options", old);
    }
}
