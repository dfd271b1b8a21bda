//! Routes that a translator hands to `mesh`, which decides where they apply.

use std::net::IpAddr;
use std::sync::Arc;

use super::route::{Backend, Origin, Route};
use crate::objects::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRoute {
    pub origin: Origin,
    /// Where the connection must have been going. Empty at a gateway.
    pub subnets: Vec<(IpAddr, u8)>,
    /// In lower case. A rule under `tls` has some, and one under `tcp` has none.
    pub server_names: Vec<String>,
    /// Without any, the connection is closed.
    pub backends: Vec<Backend>,
}

/// Routes of the Gateway API that take the place of a service's default one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRoutes {
    /// The routes that were merged. The oldest comes first.
    pub objects: Vec<ObjectId>,
    /// When the oldest was created.
    pub created_ms: u64,
    /// Fully qualified.
    pub host: String,
    pub port: u16,
    /// If set, only that namespace's sidecars get the routes, and there they go before any other claim.
    pub only_for: Option<Arc<str>>,
    /// In order. A request that matches none is answered 404.
    pub routes: Vec<Arc<Route>>,
    /// For whole connections, oldest first. A claim that has any has no `routes`.
    pub streams: Vec<StreamRoute>,
}
