//! The routes that each host of a port has.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::plan::takes_all;
use super::server::{Mode, Server};
use crate::model::{Action, Match, Origin, Redirect, RedirectPort, Route};
use crate::services::hosts::{covers, patterns_over};

pub type RoutesByHost<'a> = BTreeMap<&'a str, Vec<Arc<Route>>>;

pub fn routes_by_host<'a>(servers: &[&'a Server<'_>]) -> RoutesByHost<'a> {
    let mut parts: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for attachment in
        servers.iter().filter(|it| it.mode != Mode::Redirect).flat_map(|it| &it.attached)
    {
        for host in &attachment.hosts {
            parts.entry(host).or_default().push((attachment.rank, &attachment.routes[..]));
        }
    }
    let mut hosts: BTreeMap<_, _> =
        parts.into_iter().map(|(host, parts)| (host, concatenate(parts))).collect();
    for server in servers.iter().rev().filter(|it| it.mode == Mode::Redirect) {
        let scheme = Some("https".to_owned());
        let redirect =
            Redirect { status: 301, scheme, host: None, port: RedirectPort::Unchanged, path: None };
        let route = Arc::new(Route::new(
            Some(server.origin.clone()),
            Match::default(),
            Action::Redirect(redirect),
        ));
        let own = server.hosts.iter().map(|(_, host)| host);
        for host in own.chain(server.attached.iter().flat_map(|it| &it.hosts)) {
            hosts.insert(host, vec![route.clone()]);
        }
    }
    hosts
}

/// Oldest first, but a route that takes every request waits for the other VirtualServices' routes.
fn concatenate(mut parts: Vec<(usize, &[Arc<Route>])>) -> Vec<Arc<Route>> {
    if let [(_, only)] = parts[..] {
        return only.to_vec();
    }
    parts.sort_by_key(|(rank, _)| *rank);
    let split = parts.iter().map(|(_, routes)| {
        routes.split_at(routes.iter().position(|it| takes_all(&it.matcher)).unwrap_or(routes.len()))
    });
    let (heads, tails): (Vec<_>, Vec<_>) = split.unzip();
    // One VirtualService can come by way of several servers.
    let mut seen = HashSet::new();
    heads
        .into_iter()
        .chain(tails)
        .flatten()
        .filter(|it| seen.insert((&it.origin, &it.matcher)))
        .cloned()
        .collect()
}

/// The hosts of a port whose server checks clients, or would if it worked. A client must not reach one of them by
/// naming a laxer server in its handshake.
pub struct Guarded<'a> {
    /// Every host's server, if that is such a one.
    owners: BTreeMap<&'a str, Option<&'a Origin>>,
}

impl<'a> Guarded<'a> {
    pub fn new(servers: &[&'a Server<'_>]) -> Guarded<'a> {
        let mut owners = BTreeMap::new();
        for server in servers {
            let checks =
                server.is_refused || server.tls.as_ref().is_some_and(|it| it.clients.is_some());
            for (_, host) in &server.hosts {
                owners.entry(host.as_str()).or_insert(checks.then_some(&server.origin));
            }
        }
        Guarded { owners }
    }

    /// Answers 421 for those of a server's hosts that another guards, so that a browser opens a new connection.
    pub fn shield(&self, server: &Server<'_>, mut hosts: RoutesByHost<'a>) -> RoutesByHost<'a> {
        let is_foreign = |host: &str| {
            let owner = patterns_over(host).find_map(|it| self.owners.get(&*it));
            owner.copied().flatten().is_some_and(|it| *it != server.origin)
        };
        let wildcards = hosts.keys().filter(|it| it.starts_with('*'));
        let within = wildcards.flat_map(|wide| self.owners.keys().filter(|it| covers(wide, it)));
        let foreign: Vec<_> =
            hosts.keys().chain(within).copied().filter(|it| is_foreign(it)).collect();
        let misdirected = Arc::new(Route::new(None, Match::default(), Action::status(421)));
        hosts.extend(foreign.into_iter().map(|host| (host, vec![misdirected.clone()])));
        hosts
    }
}
