//! The whole configuration of one proxy role, and its route tables.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::access::{Access, AccessPolicy, Test};
use super::cluster::{Cluster, Discovery};
use super::listener::Listener;
use super::route::{Origin, Route};
use super::telemetry::Telemetry;
use super::traffic::{Patches, RateLimits};
use super::udp::UdpListener;
use crate::objects::ObjectId;
use crate::status::Condition;

/// Everything that the proxies of one role are sent. Clusters and secrets follow from the listeners and routes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proxy {
    /// Where a gateway runs, which decides the policies that reach it. Empty for a sidecar.
    pub namespace: String,
    /// No two have the same address.
    pub listeners: Vec<Listener>,
    pub udp_listeners: Vec<UdpListener>,
    /// No two have the same name.
    pub tables: Vec<RouteTable>,
    /// The backends that trust an auth service's headers, which the other routes to them remove.
    pub trusting: HashSet<Discovery>,
    pub access: Arc<Access>,
    pub limits: RateLimits,
    /// In the order in which they apply.
    pub patches: Vec<Patches>,
    /// Which Istio Gateway brought what. Empty once policies have been applied.
    pub servers: Vec<IstioServer>,
    pub telemetry: Arc<Telemetry>,
    /// The objects that shaped the proxy, besides those that its chains, routes, clusters and secrets name.
    pub sources: Vec<ObjectId>,
    /// Faults that objects have on this proxy, and may not have on another.
    pub faults: Vec<(ObjectId, Condition)>,
}

/// Positions in a proxy's tables, in that table's hosts, and in that host's routes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoutePlace {
    pub table: usize,
    pub host: usize,
    pub route: usize,
}

/// A virtual host that stands in for the one at these positions, and differs from it only by further exact domains.
#[derive(PartialEq)]
pub struct HostVariant {
    pub table: usize,
    pub at: usize,
    pub host: Arc<VirtualHost>,
}

impl Proxy {
    pub fn route(&self, at: RoutePlace) -> &Arc<Route> {
        &self.tables[at.table].hosts[at.host].routes[at.route]
    }

    pub fn trusts_headers(&self, backend: &Cluster) -> bool {
        self.trusting.contains(&backend.discovery)
    }

    /// Denies every request and connection in place of a policy that cannot be enforced.
    pub fn close(&mut self, policy: &ObjectId, why: &str) {
        let access = Arc::make_mut(&mut self.access);
        for policies in [&mut access.requests, &mut access.connections] {
            policies.push(AccessPolicy::closed(policy, why));
            policies.sort_by_key(|policy| policy.action);
        }
        for listener in self.listeners.iter_mut().filter(|listener| listener.checks_connections()) {
            listener.turned_away = Some(Test::ALWAYS);
        }
        for listener in &mut self.udp_listeners {
            listener.policies.push(AccessPolicy::closed(policy, why));
            listener.policies.sort_by_key(|policy| policy.action);
            listener.dropped = Test::ALWAYS;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IstioServer {
    pub gateway: ObjectId,
    pub address: SocketAddr,
    /// The same allocations as in the route tables.
    pub routes: Vec<Arc<Route>>,
    pub streams: Vec<Origin>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteTable {
    pub name: String,
    /// Whether the port in a request's host is left out when a virtual host is chosen.
    pub ignore_port: bool,
    pub hosts: Vec<Arc<VirtualHost>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VirtualHost {
    pub name: String,
    /// Lower-case names: exact, `*suffix` or `*`. No domain may appear twice in a table. An exact one wins, then the
    /// longest suffix; a request that finds no route in that virtual host tries no other.
    pub domains: Vec<String>,
    /// The first that matches wins.
    pub routes: Vec<Arc<Route>>,
    /// How many routes at the end of `routes` were written for a less specific host. They are not reported as shadowed.
    pub inherited: usize,
}

impl VirtualHost {
    pub fn new(name: String, domains: Vec<String>, routes: Vec<Arc<Route>>) -> VirtualHost {
        VirtualHost { name, domains, routes, inherited: 0 }
    }

    pub fn own_routes(&self) -> &[Arc<Route>] {
        &self.routes[..self.routes.len().saturating_sub(self.inherited)]
    }
}
