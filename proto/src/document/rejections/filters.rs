//! Filters. Envoy finds each by its type, accepts it only in its own kind of list, and needs a terminal one last.

use super::collector::Rejections;
use crate::descriptor::TYPE_URL_PREFIX;
use crate::document::envoy::typed_config;
use crate::message::Message;
use crate::problem::quote;
use crate::{builtin, suggest};

const FILTERS: &str = "envoy.extensions.filters.";
pub(super) const ROUTER: &str = "envoy.extensions.filters.http.router.v3.Router";
pub(super) const CODEC: &str = "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec";

/// A filter's family: `http`, `network`, `listener` or `udp`. `None` if the type is not a built-in filter.
pub(super) fn family<'s>(config: &Message<'s>) -> Option<&'s str> {
    let family = config.ty.name.strip_prefix(FILTERS)?.split('.').next()?;
    builtin::pool().find(&config.ty.name).and(Some(family))
}

/// Whether the filter ends a chain, if its type tells.
fn is_terminal(config: &Message<'_>) -> Option<bool> {
    match (family(config)?, config.ty.name.split('.').nth(4)?) {
        (_, "dynamic_modules" | "reverse_tunnel") => None,
        ("http", name) => Some(["mcp_router", "router", "upstream_codec"].contains(&name)),
        (_, name) => Some(matches!(
            name,
            "direct_response"
                | "dubbo_proxy"
                | "echo"
                | "generic_proxy"
                | "http_connection_manager"
                | "redis_proxy"
                | "tcp_proxy"
                | "thrift_proxy"
        )),
    }
}

/// Checks an extension that Envoy looks up by its type alone.
pub(super) fn require_typed_config(extension: &Message<'_>, rejections: &mut Rejections) {
    if typed_config(extension).is_some()
        || ["config_discovery", "is_optional"].iter().any(|field| extension.has(field))
    {
        return;
    }
    // The search is slow, so it is skipped when the message would not be shown.
    let meant = (!rejections.is_full()).then(|| type_for(extension)).flatten();
    let text = format_args!(
        "is required, as Envoy finds an extension by its type and not by its name; add typed_config: \
         {{\"@type\": {TYPE_URL_PREFIX}{}}}",
        meant.as_deref().unwrap_or("...")
    );
    rejections.add(extension, "typed_config", text);
}

/// The type that goes with a customary name such as `envoy.filters.http.router`.
fn type_for(extension: &Message<'_>) -> Option<String> {
    let name = extension.string("name");
    let word = name.rsplit('.').next().filter(|word| word.len() < 100)?;
    let package = match extension.ty.short_name() {
        "HttpFilter" => format!("{FILTERS}http.{word}.v3."),
        "Filter" => format!("{FILTERS}network.{word}.v3."),
        "AccessLog" if word.starts_with("std") => {
            "envoy.extensions.access_loggers.stream.v3.".into()
        }
        "TransportSocket" if word == "tls" => {
            return Some("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext in a cluster, or DownstreamTlsContext in a listener".into());
        }
        _ => format!("envoy.extensions.{}.v3.", name.strip_prefix("envoy.")?),
    };
    let (pool, word) = (builtin::pool(), word.replace('_', ""));
    let types = pool.message_names().filter_map(|name| name.strip_prefix(&package));
    let types: Vec<&str> = types.filter(|name| !name.contains('.')).collect();
    let similar = types.iter().copied().filter(|name| name.to_ascii_lowercase().contains(&word));
    let meant = similar
        .min_by_key(|name| (name.len(), *name))
        .or_else(|| suggest::closest("Config", types.iter().copied()))
        .or_else(|| types.iter().copied().find(|name| *name == "FilterConfig"))?;
    Some(format!("{package}{meant}"))
}

/// Refuses a filter of another family than its list's.
pub(super) fn check_family(filter: &Message<'_>, expected: &str, rejections: &mut Rejections) {
    let Some(config) = typed_config(filter).filter(|_| !filter.has("is_optional")) else { return };
    if let Some(found) = family(config).filter(|found| *found != expected) {
        let text = format_args!("{} belongs in {}", config.ty.name, list_for(found));
        rejections.add(filter, "typed_config", text);
    }
}

fn list_for(family: &str) -> &'static str {
    match family {
        "http" => "the http_filters of an HttpConnectionManager",
        "network" => "the filters of a filter chain",
        "listener" => "the listener_filters of a TCP listener",
        "udp" => "the listener_filters of a UDP listener",
        _ => "another filter's settings",
    }
}

/// Checks a list of filters of the family `expected`. `ending` describes the filters that may come last.
fn chain(
    owner: &Message<'_>,
    field: &str,
    expected: &str,
    ending: &str,
    rejections: &mut Rejections,
) {
    let count = owner.entries_of(field).len();
    // A terminal filter earlier in the list is reported itself, and explains a wrong last one.
    let mut configs = owner.children(field).filter_map(typed_config);
    let has_terminal = configs.any(|config| is_terminal(config) == Some(true));
    for (index, filter) in owner.children(field).enumerate() {
        check_family(filter, expected, rejections);
        let Some(config) = config_of_family(filter, expected) else { continue };
        let fault = match (is_terminal(config), index + 1 == count) {
            (Some(true), false) => {
                "ends the chain, so it must be the last filter; move it to the end"
            }
            (Some(false), true) if !has_terminal => {
                &format!("cannot be the last filter; end the list with {ending}")
            }
            (Some(true), true) if expected == "http" => {
                let text = "the last filter cannot be disabled; remove this";
                return rejections.forbid(filter, "disabled", text);
            }
            _ => continue,
        };
        let text = format_args!("{} {fault}", quote(filter.string("name")));
        rejections.add_item(owner, field, index, text);
    }
}

fn config_of_family<'m, 's>(filter: &'m Message<'s>, expected: &str) -> Option<&'m Message<'s>> {
    typed_config(filter).filter(|config| family(config) == Some(expected))
}

pub(super) fn network_chain(filter_chain: &Message<'_>, rejections: &mut Rejections) {
    let ending = "an HttpConnectionManager, a TcpProxy or another proxy";
    chain(filter_chain, "filters", "network", ending, rejections);
}

pub(super) fn router(router: &Message<'_>, rejections: &mut Rejections) {
    http_chain(router, "upstream_http_filters", CODEC, rejections);
}

/// Checks HTTP filters. `last` must end the list, which cannot hold the terminal filter of the opposite direction.
pub(super) fn http_chain(
    owner: &Message<'_>,
    field: &str,
    last: &str,
    rejections: &mut Rejections,
) {
    if !owner.has(field) {
        return;
    }
    let ending = format!("{{name: last, typed_config: {{\"@type\": {TYPE_URL_PREFIX}{last}}}}}");
    chain(owner, field, "http", &ending, rejections);
    let other = if last == ROUTER { CODEC } else { ROUTER };
    for filter in owner.children(field) {
        let Some(config) = config_of_family(filter, "http") else { continue };
        let name = config.ty.short_name();
        let is_per_route = name.contains("PerRoute") || name == "CorsPolicy";
        if config.ty.name == other {
            let text = format_args!("this list must end with {last}, and cannot hold {other}");
            rejections.add(filter, "typed_config", text);
        } else if is_per_route && !config.entries.is_empty() {
            let text = format_args!("{name} belongs in a route's typed_per_filter_config");
            rejections.add(filter, "typed_config", text);
        }
    }
}

/// The `typed_per_filter_config` of a route table, a virtual host, a route or a weighted cluster.
pub(super) fn overrides(owner: &Message<'_>, rejections: &mut Rejections) {
    for entry in owner.children("typed_per_filter_config") {
        if let Some(error) = entry.descendant(&["value", "value"]).and_then(override_error) {
            rejections.add_key(owner, "typed_per_filter_config", entry, error);
        }
    }
}

fn override_error(config: &Message<'_>) -> Option<String> {
    let name = config.ty.name.as_str();
    if name == "envoy.config.route.v3.FilterConfig" {
        return match config.child("config") {
            _ if config.has("disabled") || config.has("is_optional") => None,
            Some(any) => override_error(any.child("value")?),
            None => Some("a FilterConfig needs a config, or disabled: true".into()),
        };
    }
    let (package, short) = name.rsplit_once('.')?;
    if family(config)? != "http" || name == ROUTER {
        return Some(format!("{name} cannot be set for a route"));
    }
    if short == "LocalRateLimit" && !config.has("token_bucket") {
        return Some("a local rate limit for a route needs a token_bucket".into());
    }
    let pool = builtin::pool();
    let names = [&format!("{short}PerRoute"), "PerRouteConfig", "ExtProcPerRoute", "CorsPolicy"];
    let wanted = names.iter().find_map(|candidate| pool.find(&format!("{package}.{candidate}")))?;
    // Envoy does not look at the type of an empty message.
    let passes = config.entries.is_empty() && !wanted.oneofs.iter().any(|oneof| oneof.required);
    (wanted.name != name && !passes).then(|| {
        format!("a route takes this filter's settings as {TYPE_URL_PREFIX}{}", wanted.name)
    })
}
