//! Route tables.

use std::collections::HashSet;

use super::{Faults, filters, listeners, milliseconds, number, strings, text};
use crate::message::{Message, Value};
use crate::problem::quote;

const DEFAULT_BODY_BYTES: i128 = 4096;

pub(super) fn table(table: &Message<'_>, faults: &mut Faults) {
    level(table, faults);
    let limit = number(table, "max_direct_response_body_size_bytes").unwrap_or(DEFAULT_BODY_BYTES);
    let plugins =
        table.children("cluster_specifier_plugins").filter_map(|it| it.child("extension"));
    let plugins: HashSet<&str> = plugins.map(|it| it.string("name")).collect();
    for route in table.children("virtual_hosts").flat_map(|host| host.children("routes")) {
        if let Some(action) = route.child("route").filter(|it| it.has("cluster_specifier_plugin"))
            && let name = action.string("cluster_specifier_plugin")
            && !plugins.contains(name)
        {
            let text =
                format_args!("{} is not among the table's cluster_specifier_plugins", quote(name));
            faults.add(action, "cluster_specifier_plugin", text);
        }
        if let Some(response) = route.child("direct_response")
            && let Some(size) =
                response.child("body").map(inline_size).filter(|it| *it as i128 > limit)
        {
            let text = format_args!(
                "has {size} bytes, and the limit is {limit}; raise the table's max_direct_response_body_size_bytes"
            );
            faults.add(response, "body", text);
        }
    }
}

fn inline_size(source: &Message<'_>) -> usize {
    match source.get("inline_bytes") {
        Some(Value::Bytes(bytes)) => bytes.len(),
        _ => source.string("inline_string").len(),
    }
}

pub(super) fn virtual_host(host: &Message<'_>, faults: &mut Faults) {
    level(host, faults);
    faults.not_both(host, "routes", "matcher");
    for cluster in host.children("virtual_clusters").filter(|it| !it.has("headers")) {
        faults.add(cluster, "headers", "a virtual cluster needs at least one");
    }
}

pub(super) fn route(route: &Message<'_>, faults: &mut Faults) {
    level(route, faults);
    let Some(action) = route.child("route") else { return };
    faults.not_both(action, "prefix_rewrite", "regex_rewrite");
    faults.not_both(action, "prefix_rewrite", "path_rewrite_policy");
    faults.not_both(action, "regex_rewrite", "path_rewrite_policy");
    if route.child("match").is_some_and(|it| it.has("path_match_policy")) {
        if action.has("prefix_rewrite") {
            let text = "cannot follow a path_match_policy; use path_rewrite_policy";
            faults.add(action, "prefix_rewrite", text);
        }
    } else if (action.child("path_rewrite_policy").and_then(super::config))
        .is_some_and(|it| it.ty.short_name() == "UriTemplateRewriteConfig")
    {
        let text = "a template needs a match with a path_match_policy; or use prefix_rewrite or regex_rewrite";
        faults.add(action, "path_rewrite_policy", text);
    }
    listeners::distinct_upgrades(action, faults);
    for upgrade in action.children("upgrade_configs").filter(|it| it.has("connect_config")) {
        let name = upgrade.string("upgrade_type");
        if !["CONNECT", "CONNECT-UDP"].iter().any(|it| it.eq_ignore_ascii_case(name)) {
            faults.add(upgrade, "connect_config", "is only for CONNECT and CONNECT-UDP; remove it");
        }
    }
}

pub(super) fn weighted_clusters(weighted: &Message<'_>, faults: &mut Faults) {
    let mut sum = Some(0);
    for cluster in weighted.children("clusters") {
        level(cluster, faults);
        one_of(cluster, "name", "cluster_header", faults);
        let weight = number(cluster, "weight");
        if weight.is_none() {
            faults.add(cluster, "weight", "is required");
        }
        sum = sum.zip(weight).map(|(sum, weight)| sum + weight);
    }
    if let Some(sum) = sum.filter(|sum| !(1..=i128::from(u32::MAX)).contains(sum)) {
        let text = format_args!("the weights add up to {sum}; that must be from 1 to {}", u32::MAX);
        faults.add(weighted, "clusters", text);
    }
}

pub(super) fn mirror(mirror: &Message<'_>, faults: &mut Faults) {
    one_of(mirror, "cluster", "cluster_header", faults);
}

fn one_of(message: &Message<'_>, first: &str, second: &str, faults: &mut Faults) {
    faults.not_both(message, first, second);
    if !message.has(first) && !message.has(second) {
        faults.add(message, first, format_args!("is required, unless there is a {second}"));
    }
}

pub(super) fn back_off(back_off: &Message<'_>, faults: &mut Faults) {
    let [base, most] =
        ["base_interval", "max_interval"].map(|it| Some(milliseconds(back_off, it)?.max(1)));
    if most.is_some() && most < base {
        faults.add(back_off, "max_interval", "must be at least the base_interval");
    }
}

/// What a table, a virtual host, a route and a weighted cluster all may have.
fn level(owner: &Message<'_>, faults: &mut Faults) {
    filters::overrides(owner, faults);
    header_changes(owner, faults);
}

pub(super) fn header_changes(owner: &Message<'_>, faults: &mut Faults) {
    const FIXED: &str = "Host and headers that start with a colon cannot be changed here; \
                         use a route's host_rewrite_literal or prefix_rewrite, or a health check's host";
    let is_fixed = |name: &str| name.starts_with(':') || name.eq_ignore_ascii_case("host");
    for field in ["request_headers_to_add", "response_headers_to_add"] {
        for option in owner.children(field) {
            faults.not_both(option, "append_action", "append");
            let Some(header) = option.child("header") else { continue };
            if is_fixed(header.string("key")) {
                faults.add(header, "key", FIXED);
            }
            text::format_string(header, "value", faults);
        }
    }
    for field in ["request_headers_to_remove", "response_headers_to_remove"] {
        for (index, _) in strings(owner, field).enumerate().filter(|(_, name)| is_fixed(name)) {
            faults.add_item(owner, field, index, FIXED);
        }
    }
}
