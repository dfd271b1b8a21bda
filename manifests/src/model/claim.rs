//! Routes that a translator hands to `mesh`, which decides where they apply.

use std::net::IpAddr;
use std::sync::Arc;

use super::route::{Backend, Origin, Route};
use crate::objects::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRoute {
    pub origin: Origin,
    /// The ranges that must hold the original destination. Empty at a gateway.
    pub subnets: Vec<(IpAddr, u8)>,
    /// The server names in lower case. A rule under `tls` has some, and one under `tcp` has none.
    pub server_names: Vec<String>,
    /// If there are no backends, the connection is closed.
    pub backends: Vec<Backend>,
}

/// The Gateway API routes that replace the default route of one Service port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRoutes {
    /// The routes that were merged. The oldest comes first.
    pub objects: Vec<ObjectId>,
    /// When the oldest route was created.
    pub created_ms: u64,
    /// The Service's fully qualified host.
    pub host: String,
    pub port: u16,
    /// If set, only this namespace's sidecars get the routes, and there they win over any other claimant.
    pub only_for: Option<Arc<str>>,
    /// The HTTP routes, in order. A request that matches none is answered 404.
    pub routes: Vec<Arc<Route>>,
    /// The TCP or TLS routes, oldest first. If there are any, `routes` is empty.
    pub streams: Vec<StreamRoute>,
}
