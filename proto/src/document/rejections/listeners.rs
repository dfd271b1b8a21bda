//! Listeners: their sockets, and the settings of the filters that end their chains.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use super::{Faults, chains, config, filters, is_true, tls};
use crate::document::address::{self, UDP};
use crate::message::Message;
use crate::problem::quote;

const HTTP3: i128 = 3;
/// Linux's, without the final zero.
const MAX_PIPE_BYTES: usize = 107;

pub(super) fn listener(listener: &Message<'_>, faults: &mut Faults) {
    let is_udp = listener.child("address").is_some_and(is_udp);
    let has_quic = listener.child("udp_listener_config").is_some_and(|it| it.has("quic_options"));
    if listener.has("internal_listener") {
        internal(listener, faults);
    } else if listener.has("address") {
        sockets(listener, is_udp, faults);
    } else {
        let text = "is required, except in an API or internal listener";
        return faults.add(listener, "address", text);
    }
    let family = match (is_udp, has_quic) {
        (false, _) => "listener",
        (true, false) => "udp",
        (true, true) => "quic",
    };
    listener.children("listener_filters").for_each(|it| filters::belongs(it, family, faults));

    let chains =
        || listener.children("filter_chains").chain(listener.children("default_filter_chain"));
    let is_datagrams = is_udp && !has_quic;
    if is_datagrams && chains().next().is_some() {
        let field =
            if listener.has("filter_chains") { "filter_chains" } else { "default_filter_chain" };
        let text = "a UDP listener takes listener_filters instead; for HTTP/3 add \
                    udp_listener_config: {quic_options: {}}";
        return faults.add(listener, field, text);
    }
    if !is_datagrams && chains().next().is_none() && !listener.has("fcds_config") {
        faults.add(listener, "filter_chains", "a listener needs at least one filter chain");
    }
    chains::matches(listener, faults);
    for chain in chains() {
        tls::faces(chain, "Downstream", faults);
        if is_udp {
            quic_chain(chain, faults);
        }
        for manager in chain.children("filters").filter_map(config).filter(|it| is_manager(it)) {
            match (has_quic, manager.int("codec_type") == HTTP3) {
                (true, false) => {
                    faults.add(
                        manager,
                        "codec_type",
                        "must be HTTP3 in a listener with quic_options",
                    );
                }
                (false, true) => {
                    let text =
                        "HTTP3 needs a UDP listener with udp_listener_config: {quic_options: {}}";
                    faults.add(manager, "codec_type", text);
                }
                _ => {}
            }
        }
    }
}

fn is_udp(address: &Message<'_>) -> bool {
    address.child("socket_address").is_some_and(|socket| socket.int("protocol") == UDP)
}

fn is_manager(config: &Message<'_>) -> bool {
    config.ty.short_name() == "HttpConnectionManager"
}

fn internal(listener: &Message<'_>, faults: &mut Faults) {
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
    let on = ["freebind", "transparent"].into_iter().filter(|field| is_true(listener, field));
    let balanced = Some("connection_balance_config")
        .filter(|field| listener.child(field).is_some_and(|it| it.has("exact_balance")));
    for field in present.chain(on).chain(balanced) {
        faults.add(listener, field, "an internal listener has no socket; remove this");
    }
}

fn sockets(listener: &Message<'_>, udp: bool, faults: &mut Faults) {
    for (_, address) in address::addresses(listener) {
        if address.has("envoy_internal_address") {
            let text = "a listener cannot have this address; write internal_listener: {} instead";
            faults.add(address, "envoy_internal_address", text);
        }
        if listener.has("enable_mptcp") && (udp || address.has("pipe")) {
            faults.add(listener, "enable_mptcp", "is only for TCP addresses; remove it");
        }
        if is_udp(address) != udp {
            let field = if address.has("pipe") { "pipe" } else { "socket_address" };
            let text = "the addresses of a listener are all TCP or all UDP; give this one its own";
            faults.add(address, field, text);
        }
        let Some(socket) = address.child("socket_address") else { continue };
        numbered_port(socket, faults);
        let takes_ipv4 = |ip: Ipv6Addr| ip.is_unspecified() || ip.to_ipv4_mapped().is_some();
        if socket.has("ipv4_compat") && !socket.string("address").parse().is_ok_and(takes_ipv4) {
            let text = "is only for the address \"::\" and IPv4-mapped ones; remove it";
            faults.add(socket, "ipv4_compat", text);
        }
    }
}

pub(super) fn numbered_port(socket: &Message<'_>, faults: &mut Faults) {
    if socket.has("named_port") && !socket.has("resolver_name") {
        faults.add(socket, "named_port", "needs a custom resolver; write port_value");
    }
}

pub(super) fn pipe(pipe: &Message<'_>, faults: &mut Faults) {
    let path = pipe.string("path");
    if path.len() > MAX_PIPE_BYTES {
        faults.add(pipe, "path", format_args!("must have at most {MAX_PIPE_BYTES} bytes"));
    }
    if path.starts_with('@') && pipe.has("mode") {
        faults.add(pipe, "mode", "an abstract socket has no mode; remove it");
    }
}

fn quic_chain(chain: &Message<'_>, faults: &mut Faults) {
    if tls::lacks_quic(chain) {
        let text = "a QUIC listener needs a QuicDownstreamTransport here";
        faults.add(chain, "transport_socket", text);
    }
    let is_other = |last: &Message<'_>| {
        config(last).is_some_and(|it| {
            filters::family(it).is_some() && !it.ty.name.ends_with("HttpConnectionManager")
        })
    };
    if chain.children("filters").last().is_none_or(is_other) {
        faults.add(
            chain,
            "filters",
            "in a QUIC listener the last must be an HttpConnectionManager",
        );
    }
}

pub(super) fn http_manager(manager: &Message<'_>, faults: &mut Faults) {
    filters::http_chain(manager, "http_filters", faults);
    for upgrade in manager.children("upgrade_configs") {
        filters::http_chain(upgrade, "filters", faults);
    }
    distinct_upgrades(manager, faults);
    log_options(manager, faults);
    if is_true(manager, "strip_any_host_port") {
        faults.not_both(manager, "strip_matching_host_port", "strip_any_host_port");
    }
    faults.not_both(manager, "original_ip_detection_extensions", "xff_num_trusted_hops");
    if is_true(manager, "use_remote_address") {
        faults.not_both(manager, "original_ip_detection_extensions", "use_remote_address");
    }
    if let Some(options) = manager.child("common_http_protocol_options")
        && options.has("max_response_headers_kb")
    {
        faults.add(options, "max_response_headers_kb", "is only for clusters; move it there");
    }
}

/// For a connection manager or a route's action.
pub(super) fn distinct_upgrades(owner: &Message<'_>, faults: &mut Faults) {
    let mut seen = HashSet::new();
    for upgrade in owner.children("upgrade_configs") {
        let name = upgrade.string("upgrade_type");
        if !seen.insert(name.to_ascii_lowercase()) {
            let text = format_args!("{} is listed twice; keep one", quote(name));
            faults.add(upgrade, "upgrade_type", text);
        }
    }
}

/// For a connection manager or a TCP proxy.
pub(super) fn log_options(filter: &Message<'_>, faults: &mut Faults) {
    for old in [
        "access_log_flush_interval",
        "flush_access_log_on_new_request",
        "flush_access_log_on_connected",
    ] {
        faults.not_both(filter, "access_log_options", old);
    }
}
