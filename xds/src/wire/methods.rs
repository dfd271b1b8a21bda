//! The gRPC services and methods of xDS.

use chancery_proto::Kind;

/// Each service with its one kind, if it has one, and the noun in its `Stream…` and `Delta…` methods.
const SERVICES: [(&str, Option<Kind>, &str); 10] = [
    ("envoy.service.discovery.v3.AggregatedDiscoveryService", None, "AggregatedResources"),
    ("envoy.service.cluster.v3.ClusterDiscoveryService", Some(Kind::Cluster), "Clusters"),
    ("envoy.service.endpoint.v3.EndpointDiscoveryService", Some(Kind::Endpoints), "Endpoints"),
    ("envoy.service.secret.v3.SecretDiscoveryService", Some(Kind::Secret), "Secrets"),
    ("envoy.service.runtime.v3.RuntimeDiscoveryService", Some(Kind::Runtime), "Runtime"),
    ("envoy.service.listener.v3.ListenerDiscoveryService", Some(Kind::Listener), "Listeners"),
    (
        "envoy.service.extension.v3.ExtensionConfigDiscoveryService",
        Some(Kind::Extension),
        "ExtensionConfigs",
    ),
    (
        "envoy.service.route.v3.ScopedRoutesDiscoveryService",
        Some(Kind::ScopedRoute),
        "ScopedRoutes",
    ),
    ("envoy.service.route.v3.RouteDiscoveryService", Some(Kind::Route), "Routes"),
    ("envoy.service.route.v3.VirtualHostDiscoveryService", Some(Kind::VirtualHost), "VirtualHosts"),
];

pub const LRS_SERVICE: &str = "envoy.service.load_stats.v3.LoadReportingService";
pub const LRS_PATH: &str = "/envoy.service.load_stats.v3.LoadReportingService/StreamLoadStats";
pub const CSDS_SERVICE: &str = "envoy.service.status.v3.ClientStatusDiscoveryService";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Sotw,
    Delta,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Method {
    pub mode: Mode,
    pub only_kind: Option<Kind>,
}

impl Method {
    pub fn from_path(path: &str) -> Option<Method> {
        let (service, method) = path.strip_prefix('/')?.split_once('/')?;
        let &(_, only_kind, noun) = SERVICES.iter().find(|(name, ..)| *name == service)?;
        let mode = match method.strip_suffix(noun)? {
            "Stream" if only_kind != Some(Kind::VirtualHost) => Mode::Sotw,
            "Delta" => Mode::Delta,
            _ => return None,
        };
        Some(Method { mode, only_kind })
    }
}

pub fn service_names() -> impl Iterator<Item = &'static str> {
    SERVICES.iter().map(|(name, ..)| *name)
}
