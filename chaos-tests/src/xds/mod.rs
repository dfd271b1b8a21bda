//! A scripted xDS client, for what a real proxy cannot be made to do or to show.
//!
//! It shares no code with the server, so that the two cannot agree on a mistake.

mod client;
mod grpc;
pub mod messages;

pub use client::{Client, Received, Response};
pub use grpc::{Call, connect, health, unary};

pub const CLUSTER: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub const ENDPOINTS: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";
pub const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
pub const ROUTES: &str = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration";
pub const SCOPED_ROUTES: &str =
    "type.googleapis.com/envoy.config.route.v3.ScopedRouteConfiguration";
pub const VIRTUAL_HOST: &str = "type.googleapis.com/envoy.config.route.v3.VirtualHost";
pub const SECRET: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret";
pub const RUNTIME: &str = "type.googleapis.com/envoy.service.runtime.v3.Runtime";
pub const EXTENSION: &str = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig";
/// The wrapper that gives a resource a TTL.
pub const RESOURCE: &str = "type.googleapis.com/envoy.service.discovery.v3.Resource";
