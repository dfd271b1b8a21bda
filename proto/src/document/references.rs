//! Finds the names of other resources in a resource.

use std::borrow::Cow;

use super::envoy::EDS;
use crate::descriptor::type_name;
use crate::message::{Entry, Message, Path, Step, Value};
use crate::name::canonical_name;
use crate::resource::{Kind, Reference};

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

/// Makes names, and references to them, canonical. Envoy subscribes to an `xdstp://` name with its parameters sorted,
/// but compares the name that arrives with the reference as it was written.
pub(super) fn canonicalize_names(message: &mut Message<'_>) {
    for Entry { field, value, .. } in &mut message.entries {
        match value {
            Value::Message(child) => canonicalize_names(child),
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
pub(super) struct Usage {
    pub target: Reference,
    pub field: String,
    pub line: u32,
    /// Whether the proxy works without the target: it has a default, fetches the target on demand, or does not validate
    /// it.
    pub optional: bool,
    /// For an extension, the full names of the types that its user takes.
    pub types: Vec<String>,
}

/// A list of usages with a limit in bytes, because a path can be far longer than the text that it came from.
pub(super) struct Usages {
    pub list: Vec<Usage>,
    /// `None` once a usage did not fit.
    pub remaining_bytes: Option<usize>,
}

impl Usages {
    fn new(remaining_bytes: usize) -> Usages {
        Usages { list: Vec::new(), remaining_bytes: Some(remaining_bytes) }
    }

    /// Records each name in the field `name` of `owner`, and returns the new usages.
    fn record(&mut self, kind: Kind, owner: &Message, name: &str, path: &Path) -> &mut [Usage] {
        let start = self.list.len();
        for (index, Entry { field, line, value }) in owner.entries_of(name).iter().enumerate() {
            let Some(remaining_bytes) = self.remaining_bytes else { break };
            let Some(target) = value.as_str().filter(|target| !target.is_empty()) else { continue };
            let index = if field.repeated { format!("[{index}]") } else { String::new() };
            let field = path.join(format_args!("{name}{index}"));
            self.remaining_bytes =
                remaining_bytes.checked_sub(size_of::<Usage>() + field.len() + target.len());
            let target = Reference { kind, name: canonical_name(target).into_owned() };
            self.list.push(Usage {
                target,
                field,
                line: *line,
                optional: false,
                types: Vec::new(),
            });
        }
        &mut self.list[start..]
    }
}

fn make_optional(usages: &mut [Usage]) {
    usages.iter_mut().for_each(|usage| usage.optional = true);
}

/// The limit for one input's usages and aliases. It holds over half a million ordinary references.
pub(super) const MAX_USAGE_BYTES: usize = 128 << 20;

pub(super) struct Found {
    pub usages: Usages,
    /// The clusters of `api_config_source`s. They must be in the proxy's bootstrap, so they are not references.
    pub source_clusters: Usages,
    /// Whether the walk is within a route table that says `validate_clusters: false`.
    in_unvalidated_table: bool,
}

/// Finds a resource's references. `within` is put before every field's path.
pub(super) fn find(kind: Kind, resource: &Message<'_>, within: &str, max_bytes: usize) -> Found {
    // A resource's sources are nearly always one and the same, so a few will do.
    let (usages, source_clusters) = (Usages::new(max_bytes), Usages::new(1024));
    let mut found = Found { usages, source_clusters, in_unvalidated_table: false };
    let mut path = Path::default();
    path.extend((!within.is_empty()).then_some(Step::Field(within)));
    if kind == Kind::Cluster {
        assignment(resource, &path, &mut found.usages);
    } else if kind == Kind::ScopedRoute {
        // The route's config source is in a listener, not here. It is assumed to be the scope's own source.
        found.usages.record(Kind::Route, resource, "route_configuration_name", &path);
    }
    resource.walk(&mut path, &mut |message, path| visit(message, path, &mut found));
    found
}

fn visit<'m>(message: &'m Message<'_>, path: &Path<'m>, found: &mut Found) -> bool {
    let Some(ty) = message.ty.name.strip_prefix("envoy.") else { return true };
    if ty == "config.route.v3.RouteConfiguration"
        && !found.in_unvalidated_table
        && message.child("validate_clusters").is_some_and(|wrapper| !wrapper.has("value"))
    {
        found.in_unvalidated_table = true;
        message.walk(&mut path.clone(), &mut |inner, path| visit(inner, path, found));
        found.in_unvalidated_table = false;
        return false;
    }
    let Found { usages, source_clusters, in_unvalidated_table } = found;
    let is_own = |source| is_own_stream(message.child(source));
    match ty {
        "config.core.v3.ApiConfigSource" => {
            source_clusters.record(Kind::Cluster, message, "cluster_names", path);
            clusters_within(message, path, source_clusters);
            return false;
        }
        "extensions.filters.network.tcp_proxy.v3.TcpProxy"
            if message.child_having("on_demand", "odcds_config").is_some() =>
        {
            make_optional(usages.record(Kind::Cluster, message, "cluster", path));
            return true;
        }
        "extensions.filters.network.http_connection_manager.v3.Rds" if is_own("config_source") => {
            usages.record(Kind::Route, message, "route_config_name", path);
        }
        "extensions.filters.network.http_connection_manager.v3.ScopedRoutes"
            if is_own("rds_config_source") =>
        {
            message.walk(&mut path.clone(), &mut |scope, path| {
                usages.record(Kind::Route, scope, "route_configuration_name", path);
                !scope.has("route_configuration")
            });
        }
        "extensions.transport_sockets.tls.v3.SdsSecretConfig" if is_own("sds_config") => {
            usages.record(Kind::Secret, message, "name", path);
        }
        "extensions.transport_sockets.tls.cert_selectors.on_demand_secret.v3.Config"
            if is_own("config_source") =>
        {
            make_optional(usages.record(Kind::Secret, message, "prefetch_secret_names", path));
        }
        _ => {}
    }
    if let Some(field) = cluster_field(ty) {
        for usage in usages.record(Kind::Cluster, message, field, path) {
            usage.optional = *in_unvalidated_table && ty.starts_with("config.route.v3.");
        }
    }
    // Every kind of filter asks for its configuration by its own name.
    if let Some(discovery) = message.child("config_discovery")
        && is_own_stream(discovery.child("config_source"))
        && let [usage] = usages.record(Kind::Extension, message, "name", path)
    {
        usage.optional = discovery.has("default_config");
        usage.types = discovery.strings("type_urls").map(|url| type_name(url).to_owned()).collect();
    }
    true
}

fn clusters_within<'m>(message: &'m Message<'_>, path: &Path<'m>, usages: &mut Usages) {
    message.walk(&mut path.clone(), &mut |inner, path| {
        if let Some(field) = inner.ty.name.strip_prefix("envoy.").and_then(cluster_field) {
            usages.record(Kind::Cluster, inner, field, path);
        }
        true
    });
}

/// Whether a config source means the stream that delivered it, and not a file or another server.
pub(super) fn is_own_stream(source: Option<&Message<'_>>) -> bool {
    source.is_some_and(|source| source.has("ads") || source.has("self"))
}

/// Records an EDS cluster's assignment. An `api_config_source` counts too, because it may lead to this server's own EDS
/// service, and a missing assignment is no error.
fn assignment(cluster: &Message<'_>, path: &Path<'_>, usages: &mut Usages) {
    let Some(config) = cluster.child("eds_cluster_config") else { return };
    let is_file = |source: &Message<'_>| source.has("path") || source.has("path_config_source");
    if cluster.int("type") != EDS || config.child("eds_config").is_some_and(is_file) {
        return;
    }
    if config.has("service_name") {
        let mut path = path.clone();
        path.push(Step::Field("eds_cluster_config"));
        make_optional(usages.record(Kind::Endpoints, config, "service_name", &path));
    } else {
        make_optional(usages.record(Kind::Endpoints, cluster, "name", path));
    }
}
