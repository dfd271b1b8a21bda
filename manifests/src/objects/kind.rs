//! The kinds of object that are stored.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    GatewayClass,
    Gateway,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    ReferenceGrant,
    BackendTlsPolicy,
    IstioGateway,
    VirtualService,
    DestinationRule,
    ServiceEntry,
    WorkloadEntry,
    Namespace,
    Service,
    EndpointSlice,
    Endpoints,
    Secret,
    ConfigMap,
    Pod,
}

pub const GATEWAY_API: &str = "gateway.networking.k8s.io";
pub const ISTIO: &str = "networking.istio.io";

impl Kind {
    pub const ALL: [Kind; 20] = [
        Kind::GatewayClass,
        Kind::Gateway,
        Kind::HttpRoute,
        Kind::GrpcRoute,
        Kind::TlsRoute,
        Kind::TcpRoute,
        Kind::ReferenceGrant,
        Kind::BackendTlsPolicy,
        Kind::IstioGateway,
        Kind::VirtualService,
        Kind::DestinationRule,
        Kind::ServiceEntry,
        Kind::WorkloadEntry,
        Kind::Namespace,
        Kind::Service,
        Kind::EndpointSlice,
        Kind::Endpoints,
        Kind::Secret,
        Kind::ConfigMap,
        Kind::Pod,
    ];

    /// The API group, the `kind` field and the label.
    const fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Kind::GatewayClass => (GATEWAY_API, "GatewayClass", "gatewayclass"),
            Kind::Gateway => (GATEWAY_API, "Gateway", "gateway"),
            Kind::HttpRoute => (GATEWAY_API, "HTTPRoute", "httproute"),
            Kind::GrpcRoute => (GATEWAY_API, "GRPCRoute", "grpcroute"),
            Kind::TlsRoute => (GATEWAY_API, "TLSRoute", "tlsroute"),
            Kind::TcpRoute => (GATEWAY_API, "TCPRoute", "tcproute"),
            Kind::ReferenceGrant => (GATEWAY_API, "ReferenceGrant", "referencegrant"),
            Kind::BackendTlsPolicy => (GATEWAY_API, "BackendTLSPolicy", "backendtlspolicy"),
            Kind::IstioGateway => (ISTIO, "Gateway", "istio-gateway"),
            Kind::VirtualService => (ISTIO, "VirtualService", "virtualservice"),
            Kind::DestinationRule => (ISTIO, "DestinationRule", "destinationrule"),
            Kind::ServiceEntry => (ISTIO, "ServiceEntry", "serviceentry"),
            Kind::WorkloadEntry => (ISTIO, "WorkloadEntry", "workloadentry"),
            Kind::Namespace => ("", "Namespace", "namespace"),
            Kind::Service => ("", "Service", "service"),
            Kind::EndpointSlice => ("discovery.k8s.io", "EndpointSlice", "endpointslice"),
            Kind::Endpoints => ("", "Endpoints", "endpoints"),
            Kind::Secret => ("", "Secret", "secret"),
            Kind::ConfigMap => ("", "ConfigMap", "configmap"),
            Kind::Pod => ("", "Pod", "pod"),
        }
    }

    /// Empty for the core group.
    pub const fn group(self) -> &'static str {
        self.names().0
    }

    /// What an object's `kind` field says.
    pub const fn name(self) -> &'static str {
        self.names().1
    }

    /// The word for this kind in the API and in stored data. It never changes.
    pub const fn label(self) -> &'static str {
        self.names().2
    }

    pub fn from_label(label: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.label() == label)
    }

    pub(crate) fn find(group: &str, name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.group() == group && kind.name() == name)
    }

    /// The API versions that are read. Within a kind they have the same fields.
    pub(crate) fn versions(self) -> &'static [&'static str] {
        match self {
            Kind::GatewayClass | Kind::Gateway | Kind::HttpRoute => &["v1", "v1beta1"],
            Kind::ReferenceGrant => &["v1", "v1beta1", "v1alpha2"],
            Kind::GrpcRoute | Kind::TcpRoute => &["v1", "v1alpha2"],
            Kind::TlsRoute => &["v1", "v1alpha3", "v1alpha2"],
            Kind::BackendTlsPolicy => &["v1", "v1alpha3"],
            _ if self.group() == ISTIO => &["v1", "v1beta1", "v1alpha3"],
            _ => &["v1"],
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Kind::GatewayClass | Kind::Namespace)
    }

    /// Whether objects of this kind affect only live endpoints. The compiler never looks at them.
    pub fn is_workload(self) -> bool {
        matches!(self, Kind::EndpointSlice | Kind::Endpoints | Kind::Pod | Kind::WorkloadEntry)
    }

    pub fn has_status(self) -> bool {
        matches!(self.group(), GATEWAY_API | ISTIO)
            && !matches!(self, Kind::ReferenceGrant | Kind::WorkloadEntry)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Kind::IstioGateway { "Istio Gateway" } else { self.name() })
    }
}
