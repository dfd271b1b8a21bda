//! The whole configuration of one proxy role, and its route tables.

use std::sync::Arc;

use super::listener::Listener;
use super::route::Route;
use crate::objects::ObjectId;
use crate::status::Condition;

/// Everything that the proxies of one role are sent. Clusters and secrets are those that the rest names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proxy {
    /// No two have the same address.
    pub listeners: Vec<Listener>,
    /// No two have the same name.
    pub tables: Vec<RouteTable>,
    /// Objects that shaped it, beside those that its chains, routes, clusters and secrets name.
    pub sources: Vec<ObjectId>,
    /// What is wrong with objects as this proxy has them, and may not be for another.
    pub faults: Vec<(ObjectId, Condition)>,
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
    /// In lower case: exact, `*suffix` or `*`. No domain may stand twice in a table. An exact one wins, then the
    /// longest suffix; a request that finds no route in that virtual host tries no other.
    pub domains: Vec<String>,
    /// The first that matches wins.
    pub routes: Vec<Arc<Route>>,
    /// How many at the end of `routes` were written for a less specific host. That these are hidden is no news.
    pub inherited: usize,
}

impl VirtualHost {
    pub fn own_routes(&self) -> &[Arc<Route>] {
        &self.routes[..self.routes.len().saturating_sub(self.inherited)]
    }
}
