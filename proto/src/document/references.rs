//! Finds the names of other resources in a resource.

use std::borrow::Cow;

use super::lift::EDS;
use crate::message::{Entry, Message, Path, Step, Value};
use crate::{Kind, Reference, canonical_name};

pub(super) const SDS_TYPE: &str = "envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig";

/// The fields that name a cluster to send to, by type without the leading `envoy.`. Fields that only compare a
/// cluster's name, such as a fault filter's `upstream_cluster`, do not need the cluster to exist.
fn cluster_field(ty: &str) -> Option<&'static str> {
    Some(match ty {
        "config.core.v3.HttpUri"
        | "config.route.v3.RouteAction"
        | "config.route.v3.RouteAction.RequestMirrorPolicy"
        | "extensions.access_loggers.fluentd.v3.FluentdAccessLogConfig"
        | "extensions.clusters.mcp_multicluster.v3.ClusterConfig.McpCluster"
        | "extensions.filters.http.gcp_authn.v3.GcpAuthnFilterConfig"
        | "extensions.filters.http.mcp_router.v3.McpRouter.McpCluster"
        | "extensions.filters.network.dubbo_proxy.v3.RouteAction"
        | "extensions.filters.network.generic_proxy.action.v3.RouteAction"
        | "extensions.filters.network.redis_proxy.v3.RedisProxy.PrefixRoutes.Route"
        | "extensions.filters.network.redis_proxy.v3.RedisProxy.PrefixRoutes.Route.ReadCommandPolicy"
        | "extensions.filters.network.redis_proxy.v3.RedisProxy.PrefixRoutes.Route.RequestMirrorPolicy"
        | "extensions.filters.network.tcp_proxy.v3.TcpProxy"
        | "extensions.filters.network.thrift_proxy.v3.RouteAction"
        | "extensions.filters.network.thrift_proxy.v3.RouteAction.RequestMirrorPolicy"
        | "extensions.filters.udp.udp_proxy.v3.Route"
        | "extensions.filters.udp.udp_proxy.v3.UdpProxyConfig"
        | "extensions.router.cluster_specifiers.matcher.v3.ClusterAction"
        | "extensions.tracers.fluentd.v3.FluentdConfig" => "cluster",
        "config.route.v3.WeightedCluster.ClusterWeight"
        | "extensions.filters.network.tcp_proxy.v3.TcpProxy.WeightedCluster.ClusterWeight"
        | "extensions.filters.network.thrift_proxy.v3.WeightedCluster.ClusterWeight" => "name",
        "config.trace.v3.DatadogConfig"
        | "config.trace.v3.LightstepConfig"
        | "config.trace.v3.ZipkinConfig" => "collector_cluster",
        "config.core.v3.GrpcService.EnvoyGrpc" => "cluster_name",
        "extensions.clusters.aggregate.v3.ClusterConfig" => "clusters",
        "extensions.filters.http.cache_v2.v3.CacheV2Config" => "override_upstream_cluster",
        "extensions.router.cluster_specifiers.lua.v3.LuaConfig" => "default_cluster",
        _ => return None,
    })
}

/// Gives names and the references to them one spelling. Envoy subscribes to an `xdstp://` name with its parameters
/// sorted, but then compares what arrives with the reference letter by letter.
pub(super) fn respell_names(message: &mut Message<'_>) {
    for Entry { field, value, .. } in &mut message.entries {
        match value {
            Value::Message(child) => respell_names(child),
            Value::String(text)
                if field.name.contains("name") || field.name.contains("cluster") =>
            {
                if let Cow::Owned(canonical) = canonical_name(text) {
                    *text = canonical;
                }
            }
            _ => {}
        }
    }
}

/// One place where a name is used.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub target: Reference,
    pub field: String,
    pub line: u32,
    /// The proxy works without the target: it has a default, asks for it on demand, or is told not to mind.
    pub optional: bool,
    /// For an extension, the full names of the types that its user takes.
    pub types: Vec<String>,
}

/// A site's path can be far longer than the text that made it, so sites are collected within a number of bytes.
pub(super) struct Sites {
    pub list: Vec<Site>,
    /// None once some did not fit.
    pub room: Option<usize>,
}

/// The room for one input's sites and aliases: over half a million ordinary references.
pub(super) const MAX_SITE_BYTES: usize = 128 << 20;

pub(super) struct Found {
    pub sites: Sites,
    /// The clusters of `api_config_source`s. They must be in the proxy's bootstrap, so they are no references.
    pub source_clusters: Sites,
    /// Whether the walk is within a route table that says `validate_clusters: false`.
    unvalidated: bool,
}

/// `within` is put before every field's path.
pub(super) fn find(kind: Kind, resource: &Message<'_>, within: &str, room: usize) -> Found {
    let sites = |room| Sites { list: Vec::new(), room: Some(room) };
    // A resource's sources are nearly always one and the same, so a few will do.
    let mut found = Found { sites: sites(room), source_clusters: sites(1024), unvalidated: false };
    let mut path = Path::default();
    if !within.is_empty() {
        path.push(Step::Field(within));
    }
    match kind {
        Kind::Cluster => assignment(resource, &path, &mut found.sites),
        // Its source is named in a listener, out of sight from here. Whoever serves the scope serves its route.
        Kind::ScopedRoute => {
            note(&mut found.sites, Kind::Route, resource, "route_configuration_name", &path, false)
        }
        _ => {}
    }
    resource.walk(&mut path, &mut |message, path| visit(message, path, &mut found));
    found
}

fn visit<'m>(message: &'m Message<'_>, path: &Path<'m>, found: &mut Found) -> bool {
    let Some(ty) = message.ty.name.strip_prefix("envoy.") else { return true };
    if ty == "config.route.v3.RouteConfiguration"
        && !found.unvalidated
        && message.child("validate_clusters").is_some_and(|wrapper| !wrapper.has("value"))
    {
        found.unvalidated = true;
        message.walk(&mut path.clone(), &mut |inner, path| visit(inner, path, found));
        found.unvalidated = false;
        return false;
    }
    let sites = &mut found.sites;
    match ty {
        "config.core.v3.ApiConfigSource" => {
            note(&mut found.source_clusters, Kind::Cluster, message, "cluster_names", path, false);
            clusters_within(message, path, &mut found.source_clusters);
            return false;
        }
        "extensions.filters.network.tcp_proxy.v3.TcpProxy"
            if message
                .child("on_demand")
                .is_some_and(|on_demand| on_demand.has("odcds_config")) =>
        {
            note(sites, Kind::Cluster, message, "cluster", path, true);
            return true;
        }
        "extensions.filters.network.http_connection_manager.v3.Rds"
            if is_ours(message.child("config_source")) =>
        {
            note(sites, Kind::Route, message, "route_config_name", path, false);
        }
        "extensions.filters.network.http_connection_manager.v3.ScopedRoutes"
            if is_ours(message.child("rds_config_source")) =>
        {
            message.walk(&mut path.clone(), &mut |scope, path| {
                note(sites, Kind::Route, scope, "route_configuration_name", path, false);
                !scope.has("route_configuration")
            });
        }
        "extensions.transport_sockets.tls.v3.SdsSecretConfig"
            if is_ours(message.child("sds_config")) =>
        {
            note(sites, Kind::Secret, message, "name", path, false);
        }
        "extensions.transport_sockets.tls.cert_selectors.on_demand_secret.v3.Config"
            if is_ours(message.child("config_source")) =>
        {
            note(sites, Kind::Secret, message, "prefetch_secret_names", path, true);
        }
        _ => {}
    }
    if let Some(field) = cluster_field(ty) {
        let optional = found.unvalidated && ty.starts_with("config.route.v3.");
        note(sites, Kind::Cluster, message, field, path, optional);
    }
    // Every kind of filter asks for its configuration by its own name.
    if let Some(discovery) = message.child("config_discovery")
        && is_ours(discovery.child("config_source"))
    {
        let index = sites.list.len();
        note(sites, Kind::Extension, message, "name", path, discovery.has("default_config"));
        if let Some(site) = sites.list.get_mut(index) {
            let urls = discovery.entries_of("type_urls").iter().filter_map(|it| it.value.as_str());
            site.types = urls.filter_map(|url| url.rsplit('/').next()).map(str::to_owned).collect();
        }
    }
    true
}

fn clusters_within<'m>(message: &'m Message<'_>, path: &Path<'m>, sites: &mut Sites) {
    message.walk(&mut path.clone(), &mut |inner, path| {
        if let Some(field) = inner.ty.name.strip_prefix("envoy.").and_then(cluster_field) {
            note(sites, Kind::Cluster, inner, field, path, false);
        }
        true
    });
}

/// Whether a config source is the stream that delivered it. A file or another API is someone else's.
pub(super) fn is_ours(source: Option<&Message<'_>>) -> bool {
    source.is_some_and(|source| source.has("ads") || source.has("self"))
}

/// An `api_config_source` counts here, because it may well lead to this server's own EDS service and a missing
/// assignment is no error.
fn assignment(cluster: &Message<'_>, path: &Path<'_>, sites: &mut Sites) {
    let Some(config) = cluster.child("eds_cluster_config").filter(|_| cluster.int("type") == EDS)
    else {
        return;
    };
    if config
        .child("eds_config")
        .is_some_and(|source| source.has("path") || source.has("path_config_source"))
    {
        return;
    }
    if config.has("service_name") {
        let mut path = path.clone();
        path.push(Step::Field("eds_cluster_config"));
        note(sites, Kind::Endpoints, config, "service_name", &path, true);
    } else {
        note(sites, Kind::Endpoints, cluster, "name", path, true);
    }
}

fn note(
    sites: &mut Sites,
    kind: Kind,
    message: &Message<'_>,
    name: &str,
    path: &Path<'_>,
    optional: bool,
) {
    for (index, Entry { field, line, value }) in message.entries_of(name).iter().enumerate() {
        let Some(room) = sites.room else { return };
        let Some(target) = value.as_str().filter(|target| !target.is_empty()) else { continue };
        let field = if field.repeated {
            path.join(format_args!("{name}[{index}]"))
        } else {
            path.join(name)
        };
        sites.room = room.checked_sub(size_of::<Site>() + field.len() + target.len());
        sites.list.push(Site {
            target: Reference { kind, name: canonical_name(target).into_owned() },
            field,
            line: *line,
            optional,
            types: Vec::new(),
        });
    }
}
