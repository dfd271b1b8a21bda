//! What sidecars are sent: every service, with the routes that claim it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::ObjectId;
use crate::model::{Proxy, Route};
use crate::services::Services;
use crate::status::Statuses;

/// The port of a sidecar's HTTP proxy.
pub const PROXY_PORT: u16 = 15002;

/// Routes that take the place of a service's default one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// One VirtualService, or the Gateway API routes that were merged. The oldest comes first.
    pub objects: Vec<ObjectId>,
    /// When the oldest was created.
    pub created_ms: u64,
    /// Fully qualified.
    pub host: String,
    /// `None` for all of the service's ports.
    pub port: Option<u16>,
    /// If set, only that namespace's sidecars get the routes, and there they go before any other claim.
    pub only_for: Option<Arc<str>>,
    /// In order. A request that matches none is answered 404.
    pub routes: Vec<Arc<Route>>,
}

/// Equal meshes give equal proxies, so that sidecars cost nothing when only a gateway's route changes.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mesh {}

impl Mesh {
    /// Settles the claims, and tells the losers. `has_sidecars` says whether any namespace is wanted beside those of
    /// [`Mesh::namespaces`]; if there is none at all, this should cost nothing.
    pub fn new(
        _services: &Services<'_>,
        _claims: Vec<Claim>,
        _has_sidecars: bool,
        _statuses: &mut Statuses,
    ) -> Mesh {
        Mesh {}
    }

    /// Those that get a snapshot before any sidecar asks: the ones that hold a mesh route.
    pub fn namespaces(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// `None` if there is no service to reach.
    pub fn proxy(&self, _namespace: &str) -> Option<Proxy> {
        None
    }
}
