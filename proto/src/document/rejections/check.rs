//! What Envoy rejects when it loads a resource, although every field of it obeys its rules.
//!
//! A check belongs here only if both the oldest and the newest supported Envoy reject, whatever their machine holds.
//! The end-to-end tests in `verdicts` ask them.

mod balancing;
mod bootstrap;
mod chains;
mod clusters;
mod extensions;
mod filters;
mod listeners;
mod routes;
mod text;
mod tls;

use std::collections::HashMap;
use std::fmt::Display;

use crate::message::{Message, Path, Value, time};
use crate::problem::{Problem, Report, Subject};
use crate::region::NAMESPACE;

/// The setting in a resource's metadata that exempts it.
pub(super) const SKIP_SETTING: &str = "skip_checks";
const HOW_TO_SKIP: &str = "set metadata: {filter_metadata: {chancery: {skip_checks: true}}}";
/// As many as a report spells out.
const MAX_FAULTS: usize = 100;

/// Checks a resource that was read without fault. `is_lifted` says that it stands in a bootstrap file.
pub(super) fn check(
    resource: &Message<'_>,
    is_lifted: bool,
    subject: &Subject,
    report: &mut Report,
) {
    if is_exempt(resource) {
        return;
    }
    let room = MAX_FAULTS.saturating_sub(report.error_count());
    let mut faults = Faults { found: HashMap::new(), room, untold: 0 };
    if resource.ty.short_name() == "ClusterLoadAssignment" {
        clusters::assignment(resource, &mut faults);
    }
    // An extension or a secret has no metadata to be exempted by.
    let sees_static_secrets = !is_lifted && resource.ty.field("metadata").is_some();
    resource.walk(&mut Path::default(), &mut |message, _| {
        if sees_static_secrets {
            bootstrap::static_secret(message, &mut faults);
        }
        visit(message, &mut faults)
    });
    if !faults.found.is_empty() {
        resource.walk(&mut Path::default(), &mut |message, path| {
            for (field, line, text) in faults.found.remove(&identity(message)).unwrap_or_default() {
                report.error(|| subject.problem(&path.join(field), line, &text));
            }
            true
        });
    }
    (0..faults.untold).for_each(|_| report.error(Problem::default));
}

/// Returns whether Envoy loads what is within the message.
fn visit(message: &Message<'_>, faults: &mut Faults) -> bool {
    let name = message.ty.name.as_str();
    let check = match name.strip_prefix("envoy.").unwrap_or(name) {
        // Only gRPC clients read it.
        "config.listener.v3.Listener" if message.has("api_listener") => return false,
        "config.route.v3.FilterConfig" if message.has("disabled") => return false,

        "config.listener.v3.Listener" => listeners::listener,
        "config.listener.v3.FilterChain" => filters::network_chain,
        "config.core.v3.Pipe" => listeners::pipe,
        "config.core.v3.CidrRange" => chains::range,
        "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager" => {
            listeners::http_manager
        }
        "extensions.filters.network.tcp_proxy.v3.TcpProxy" => listeners::log_options,
        "extensions.filters.http.router.v3.Router" => filters::router,
        "extensions.filters.http.local_ratelimit.v3.LocalRateLimit" => extensions::token_bucket,
        "extensions.filters.http.jwt_authn.v3.JwtAuthentication" => extensions::jwt_providers,
        "config.trace.v3.ZipkinConfig" => extensions::zipkin,
        "config.accesslog.v3.AccessLog"
        | "config.cluster.v3.Filter"
        | "config.core.v3.TransportSocket"
        | "config.listener.v3.Filter"
        | "config.listener.v3.ListenerFilter"
        | "config.route.v3.RetryPolicy.RetryHostPredicate"
        | "config.route.v3.RetryPolicy.RetryPriority"
        | "config.trace.v3.Tracing.Http"
        | "extensions.filters.network.http_connection_manager.v3.HttpFilter" => filters::typed,

        "config.route.v3.RouteConfiguration" => routes::table,
        "config.route.v3.VirtualHost" => routes::virtual_host,
        "config.route.v3.Route" => routes::route,
        "config.route.v3.WeightedCluster" => routes::weighted_clusters,
        "config.route.v3.RouteAction.RequestMirrorPolicy" => routes::mirror,
        "config.route.v3.RetryPolicy.RetryBackOff" => routes::back_off,

        "config.cluster.v3.Cluster" => clusters::cluster,
        "config.core.v3.HealthCheck.HttpHealthCheck" => clusters::http_health_check,
        "config.core.v3.HealthCheck.Payload" => clusters::payload,
        "extensions.upstreams.http.v3.HttpProtocolOptions" => clusters::http_options,

        "extensions.transport_sockets.tls.v3.DownstreamTlsContext" => tls::server,
        "extensions.transport_sockets.tls.v3.UpstreamTlsContext" => tls::client,
        "extensions.transport_sockets.tls.v3.CommonTlsContext" => tls::common,

        "config.core.v3.ApiConfigSource" => bootstrap::api_source,
        "extensions.filters.network.http_connection_manager.v3.Rds" => bootstrap::rds,
        "config.ratelimit.v3.RateLimitServiceConfig"
        | "extensions.access_loggers.grpc.v3.CommonGrpcAccessLogConfig"
        | "extensions.filters.http.ext_authz.v3.ExtAuthz"
        | "extensions.filters.network.ext_authz.v3.ExtAuthz" => bootstrap::api_version,

        "type.matcher.v3.RegexMatcher" | "xds.type.matcher.v3.RegexMatcher" => text::regex,
        "config.core.v3.SubstitutionFormatString" => text::log_format,
        _ => return true,
    };
    check(message, faults);
    true
}

fn is_exempt(resource: &Message<'_>) -> bool {
    let setting = resource
        .child("metadata")
        .and_then(|metadata| map_value(metadata, "filter_metadata", NAMESPACE))
        .and_then(|settings| map_value(settings, "fields", SKIP_SETTING));
    setting.is_some_and(|value| is_true(value, "bool_value"))
}

/// Faults by the message that they are in. Their paths are found afterwards, so a good resource pays for none.
struct Faults {
    found: HashMap<usize, Vec<(String, u32, String)>>,
    room: usize,
    /// Those for which there was no room.
    untold: usize,
}

impl Faults {
    /// `message` must be an ordinary one: no `Any`, wrapper or entry of a map.
    fn add(&mut self, message: &Message<'_>, field: &str, text: impl Display) {
        self.add_on(message, field, message.line_of(field), text);
    }

    fn add_item(&mut self, message: &Message<'_>, field: &str, index: usize, text: impl Display) {
        let line = message.entries_of(field)[index].line;
        self.add_on(message, format_args!("{field}[{index}]"), line, text);
    }

    fn add_on(
        &mut self,
        message: &Message<'_>,
        field: impl Display,
        line: u32,
        text: impl Display,
    ) {
        if self.room == 0 {
            self.untold += 1;
        } else {
            self.room -= 1;
            let fault = (field.to_string(), line, text.to_string());
            self.found.entry(identity(message)).or_default().push(fault);
        }
    }

    fn not_both(&mut self, message: &Message<'_>, first: &str, second: &str) {
        if message.has(first) && message.has(second) {
            let text = format_args!("cannot be set together with {first}; keep one of them");
            self.add(message, second, text);
        }
    }
}

fn identity(message: &Message<'_>) -> usize {
    std::ptr::from_ref(message).addr()
}

/// The message in an extension's `typed_config`.
fn config<'m, 's>(extension: &'m Message<'s>) -> Option<&'m Message<'s>> {
    extension.child("typed_config")?.child("value")
}

fn map_value<'m, 's>(message: &'m Message<'s>, field: &str, key: &str) -> Option<&'m Message<'s>> {
    message.children(field).find(|entry| entry.string("key") == key)?.child("value")
}

fn strings<'m>(message: &'m Message<'_>, field: &str) -> impl Iterator<Item = &'m str> {
    message.entries_of(field).iter().filter_map(|entry| entry.value.as_str())
}

/// For a boolean, plain or wrapped.
pub(super) fn is_true(message: &Message<'_>, field: &str) -> bool {
    match message.get(field) {
        Some(Value::Message(wrapper)) => wrapper.has("value"),
        other => matches!(other, Some(Value::Bool(true))),
    }
}

/// For a wrapped integer.
pub(super) fn number(message: &Message<'_>, field: &str) -> Option<i128> {
    message.child(field).map(|wrapper| wrapper.int("value"))
}

/// A duration, as Envoy rounds it.
fn milliseconds(message: &Message<'_>, field: &str) -> Option<i128> {
    message.child(field).map(|duration| time::nanoseconds(duration) / 1_000_000)
}
