//! The one route model that both APIs translate to. It says what a proxy does, in order, with every reference
//! resolved: no precedence, default or consent is left to decide.
//!
//! A translator must hand over nothing that Envoy would reject, because Envoy rejects a whole table for one route.
//! The constructors and checks in `headers`, `pattern` and `secret` are there for that.

mod cluster;
mod fence;
mod guard;
mod headers;
mod listener;
mod pattern;
mod route;
mod secret;

use std::sync::Arc;

pub use cluster::*;
pub use fence::*;
pub use guard::*;
pub use headers::*;
pub use listener::*;
pub use pattern::*;
pub use route::*;
pub use secret::*;

use crate::{Condition, ObjectId};

/// Its order of iteration differs from run to run, and so must never reach an output.
pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// Everything that the proxies of one role are sent. Clusters and secrets are those that the rest names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proxy {
    /// No two have the same address.
    pub listeners: Vec<Listener>,
    /// No two have the same name.
    pub tables: Vec<Table>,
    /// Objects that shaped it, beside those that its chains, routes, clusters and secrets name.
    pub sources: Vec<ObjectId>,
    /// What is wrong with objects as this proxy has them, and may not be for another.
    pub faults: Vec<(ObjectId, Condition)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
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

/// A share of requests, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Share(u32);

impl Share {
    pub const NONE: Share = Share(0);
    pub const ALL: Share = Share(1_000_000);

    pub fn percent(percent: f64) -> Share {
        Share((percent.clamp(0.0, 100.0) * 10_000.0).round() as u32)
    }

    pub fn fraction(part: u64, whole: u64) -> Share {
        Share::percent(100.0 * part as f64 / whole.max(1) as f64)
    }

    pub fn millionths(self) -> u32 {
        self.0
    }
}
