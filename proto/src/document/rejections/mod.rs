//! What Envoy rejects when it loads a resource, although every field obeys its rules.
//!
//! A check belongs here only if both the oldest and the newest supported Envoy reject the resource, on any machine.
//! The end-to-end tests in `verdicts` confirm that with real Envoys.

mod balancing;
mod bootstrap;
mod chains;
mod clusters;
mod collector;
mod extensions;
mod filters;
mod listeners;
mod routes;
mod syntax;
mod tls;

use self::collector::Rejections;
use crate::encoded::NAMESPACE;
use crate::message::{Message, Path};
use crate::problem::{Report, Subject};

/// The setting in a resource's metadata that turns these checks off.
pub(crate) const SKIP_SETTING: &str = "skip_checks";

/// Checks a resource that was read without errors. `is_static` says that it comes from a bootstrap file.
pub(crate) fn check(
    resource: &Message<'_>,
    is_static: bool,
    subject: &Subject,
    report: &mut Report,
) {
    if is_exempt(resource) {
        return;
    }
    let mut rejections = Rejections::new(report);
    if resource.ty.short_name() == "ClusterLoadAssignment" {
        clusters::assignment(resource, &mut rejections);
    }
    // An extension or a secret has no metadata, so it could not turn this check off.
    let checks_static_secrets = !is_static && resource.ty.field("metadata").is_some();
    resource.walk(&mut Path::default(), &mut |message, _| {
        if checks_static_secrets {
            bootstrap::static_secret(message, &mut rejections);
        }
        visit(message, &mut rejections)
    });
    rejections.report(resource, subject, report);
}

/// Checks one message, and returns whether Envoy also loads the messages within it.
fn visit(message: &Message<'_>, rejections: &mut Rejections) -> bool {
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
        | "extensions.filters.network.http_connection_manager.v3.HttpFilter" => {
            filters::require_typed_config
        }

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

        "type.matcher.v3.RegexMatcher" | "xds.type.matcher.v3.RegexMatcher" => syntax::regex,
        "config.core.v3.SubstitutionFormatString" => syntax::log_format,
        _ => return true,
    };
    check(message, rejections);
    true
}

fn is_exempt(resource: &Message<'_>) -> bool {
    let setting = resource
        .child("metadata")
        .and_then(|metadata| map_value(metadata, "filter_metadata", NAMESPACE))
        .and_then(|settings| map_value(settings, "fields", SKIP_SETTING));
    setting.is_some_and(|value| value.is_true("bool_value"))
}

fn map_value<'m, 's>(message: &'m Message<'s>, field: &str, key: &str) -> Option<&'m Message<'s>> {
    message.children(field).find(|entry| entry.string("key") == key)?.child("value")
}
