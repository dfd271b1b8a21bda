//! What the rest of Chancery knows about an Envoy resource without decoding it.

use std::time::Duration;

use bytes::Bytes;

/// The message that wraps a resource to give it a `ttl`.
pub(crate) const WRAPPER_TYPE: &str = "envoy.service.discovery.v3.Resource";

/// The resource types that xDS delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{}", self.label())]
pub enum Kind {
    Cluster,
    Endpoints,
    Secret,
    Runtime,
    Listener,
    Extension,
    ScopedRoute,
    Route,
    VirtualHost,
}

impl Kind {
    /// Every kind, in the order in which a change is delivered. `kind as usize` indexes it.
    pub const ALL: [Kind; 9] = [
        Kind::Cluster,
        Kind::Endpoints,
        Kind::Secret,
        Kind::Runtime,
        Kind::Listener,
        Kind::Extension,
        Kind::ScopedRoute,
        Kind::Route,
        Kind::VirtualHost,
    ];

    pub const fn type_url(self) -> &'static str {
        match self {
            Kind::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Kind::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Kind::Secret => "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
            Kind::Runtime => "type.googleapis.com/envoy.service.runtime.v3.Runtime",
            Kind::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Kind::Extension => "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
            Kind::ScopedRoute => {
                "type.googleapis.com/envoy.config.route.v3.ScopedRouteConfiguration"
            }
            Kind::Route => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
            Kind::VirtualHost => "type.googleapis.com/envoy.config.route.v3.VirtualHost",
        }
    }

    pub fn from_type_url(url: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.type_url() == url)
    }

    /// The word for this kind in messages, the API, metric labels and stored data. It never changes.
    pub const fn label(self) -> &'static str {
        match self {
            Kind::Cluster => "cluster",
            Kind::Endpoints => "endpoints",
            Kind::Secret => "secret",
            Kind::Runtime => "runtime",
            Kind::Listener => "listener",
            Kind::Extension => "extension",
            Kind::ScopedRoute => "scoped-route",
            Kind::Route => "route",
            Kind::VirtualHost => "virtual-host",
        }
    }

    /// The field that holds a resource's name.
    pub(crate) const fn name_field(self) -> &'static str {
        match self {
            Kind::Endpoints => "cluster_name",
            _ => "name",
        }
    }

    pub fn from_label(label: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.label() == label)
    }
}

/// A resource that another one needs this control plane to deliver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    pub kind: Kind,
    pub name: String,
}

/// One resource, checked and encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: Kind,
    pub name: String,
    /// The canonical protobuf encoding of the message itself, without an `Any` around it.
    pub body: Bytes,
    /// How long a proxy keeps the resource without hearing from a replica.
    pub ttl: Option<Duration>,
    /// Sorted and distinct. An EDS cluster refers to its assignment as [`Kind::Endpoints`].
    pub references: Vec<Reference>,
    /// Other names by which a proxy may ask for it: `<route configuration>/<domain>` for a virtual host.
    pub aliases: Vec<String>,
}

impl Resource {
    pub fn reference(&self) -> Reference {
        Reference { kind: self.kind, name: self.name.clone() }
    }
}
