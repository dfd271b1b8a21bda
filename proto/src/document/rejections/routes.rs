//! Route tables.

use std::collections::HashSet;

use super::collector::Rejections;
use super::{filters, listeners, syntax};
use crate::document::envoy::{inline_data, milliseconds, typed_config};
use crate::message::Message;
use crate::problem::quote;

const DEFAULT_BODY_BYTES: i128 = 4096;

pub(super) fn table(table: &Message<'_>, rejections: &mut Rejections) {
    route_level(table, rejections);
    let limit =
        table.wrapped_int("max_direct_response_body_size_bytes").unwrap_or(DEFAULT_BODY_BYTES);
    let plugins =
        table.children("cluster_specifier_plugins").filter_map(|plugin| plugin.child("extension"));
    let plugins: HashSet<&str> = plugins.map(|extension| extension.string("name")).collect();
    for route in table.children("virtual_hosts").flat_map(|host| host.children("routes")) {
        if let Some(action) = route.child_having("route", "cluster_specifier_plugin")
            && let name = action.string("cluster_specifier_plugin")
            && !plugins.contains(name)
        {
            let text =
                format_args!("{} is not among the table's cluster_specifier_plugins", quote(name));
            rejections.add(action, "cluster_specifier_plugin", text);
        }
        if let Some(response) = route.child("direct_response")
            && let Some(size) = inline_data(response, "body").map(<[u8]>::len)
            && size as i128 > limit
        {
            let text = format_args!(
                "has {size} bytes, and the limit is {limit}; raise the table's max_direct_response_body_size_bytes"
            );
            rejections.add(response, "body", text);
        }
    }
}

pub(super) fn virtual_host(host: &Message<'_>, rejections: &mut Rejections) {
    route_level(host, rejections);
    rejections.not_both(host, "routes", "matcher");
    for cluster in host.children("virtual_clusters") {
        rejections.require(cluster, "headers", "a virtual cluster needs at least one");
    }
}

pub(super) fn route(route: &Message<'_>, rejections: &mut Rejections) {
    route_level(route, rejections);
    let Some(action) = route.child("route") else { return };
    rejections.not_both(action, "prefix_rewrite", "regex_rewrite");
    rejections.not_both(action, "prefix_rewrite", "path_rewrite_policy");
    rejections.not_both(action, "regex_rewrite", "path_rewrite_policy");
    if route.child_having("match", "path_match_policy").is_some() {
        let text = "cannot follow a path_match_policy; use path_rewrite_policy";
        rejections.forbid(action, "prefix_rewrite", text);
    } else if (action.child("path_rewrite_policy").and_then(typed_config))
        .is_some_and(|policy| policy.ty.short_name() == "UriTemplateRewriteConfig")
    {
        let text = "a template needs a match with a path_match_policy; or use prefix_rewrite or regex_rewrite";
        rejections.add(action, "path_rewrite_policy", text);
    }
    listeners::distinct_upgrades(action, rejections);
    for upgrade in action.children("upgrade_configs") {
        let name = upgrade.string("upgrade_type");
        if !["CONNECT", "CONNECT-UDP"].iter().any(|connect| connect.eq_ignore_ascii_case(name)) {
            let text = "is only for CONNECT and CONNECT-UDP; remove it";
            rejections.forbid(upgrade, "connect_config", text);
        }
    }
}

pub(super) fn weighted_clusters(weighted: &Message<'_>, rejections: &mut Rejections) {
    let mut sum = Some(0);
    for cluster in weighted.children("clusters") {
        route_level(cluster, rejections);
        one_of(cluster, "name", "cluster_header", rejections);
        rejections.require(cluster, "weight", "is required");
        sum = sum.zip(cluster.wrapped_int("weight")).map(|(sum, weight)| sum + weight);
    }
    if let Some(sum) = sum.filter(|sum| !(1..=i128::from(u32::MAX)).contains(sum)) {
        let text = format_args!("the weights add up to {sum}; that must be from 1 to {}", u32::MAX);
        rejections.add(weighted, "clusters", text);
    }
}

pub(super) fn mirror(mirror: &Message<'_>, rejections: &mut Rejections) {
    one_of(mirror, "cluster", "cluster_header", rejections);
}

fn one_of(message: &Message<'_>, first: &str, second: &str, rejections: &mut Rejections) {
    rejections.not_both(message, first, second);
    if !message.has(first) && !message.has(second) {
        rejections.add(message, first, format_args!("is required, unless there is a {second}"));
    }
}

pub(super) fn back_off(back_off: &Message<'_>, rejections: &mut Rejections) {
    let [base, max] =
        ["base_interval", "max_interval"].map(|field| Some(milliseconds(back_off, field)?.max(1)));
    if max.is_some() && max < base {
        rejections.add(back_off, "max_interval", "must be at least the base_interval");
    }
}

/// Checks the fields that a table, a virtual host, a route and a weighted cluster have in common.
fn route_level(owner: &Message<'_>, rejections: &mut Rejections) {
    filters::overrides(owner, rejections);
    header_changes(owner, rejections);
}

pub(super) fn header_changes(owner: &Message<'_>, rejections: &mut Rejections) {
    const FIXED: &str = "Host and headers that start with a colon cannot be changed here; \
                         use a route's host_rewrite_literal or prefix_rewrite, or a health check's host";
    let is_fixed = |name: &str| name.starts_with(':') || name.eq_ignore_ascii_case("host");
    for field in ["request_headers_to_add", "response_headers_to_add"] {
        for option in owner.children(field) {
            rejections.not_both(option, "append_action", "append");
            let Some(header) = option.child("header") else { continue };
            if is_fixed(header.string("key")) {
                rejections.add(header, "key", FIXED);
            }
            syntax::format_string(header, "value", rejections);
        }
    }
    for field in ["request_headers_to_remove", "response_headers_to_remove"] {
        for (index, _) in owner.strings(field).enumerate().filter(|(_, name)| is_fixed(name)) {
            rejections.add_item(owner, field, index, FIXED);
        }
    }
}
