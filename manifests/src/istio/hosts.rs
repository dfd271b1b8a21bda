//! The routes of each host on a Gateway's port.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::rules::matches_all;
use super::server::{ResolvedServer, Server, ServerMode};
use crate::model::{Action, Match, Redirect, RedirectPort, Route};
use crate::objects::{all_covering_patterns, covers};

pub type RoutesByHost<'a> = BTreeMap<&'a str, Vec<Arc<Route>>>;

pub fn routes_by_host<'a>(servers: &[&'a Server<'_>]) -> RoutesByHost<'a> {
    let mut parts: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    let serving = servers.iter().filter(|server| server.mode != ServerMode::Redirect);
    for attachment in serving.flat_map(|server| &server.attached) {
        for host in &attachment.hosts {
            parts.entry(host).or_default().push((attachment.rank, &attachment.routes[..]));
        }
    }
    let mut hosts: BTreeMap<_, _> =
        parts.into_iter().map(|(host, parts)| (host, concatenate(parts))).collect();
    for server in servers.iter().rev().filter(|server| server.mode == ServerMode::Redirect) {
        // The request's own port does not take TLS, so the redirect drops it.
        let (scheme, port) = (Some("https".to_owned()), RedirectPort::Default(443));
        let redirect = Redirect { status: 301, scheme, host: None, port, path: None };
        let origin = Some(server.origin.clone());
        let route = Arc::new(Route::new(origin, Match::default(), Action::Redirect(redirect)));
        let own = server.hosts.iter().map(|(_, host)| host);
        for host in own.chain(server.attached.iter().flat_map(|attachment| &attachment.hosts)) {
            hosts.insert(host, vec![route.clone()]);
        }
    }
    hosts
}

/// Orders the routes oldest first, but puts a catch-all route after the other VirtualServices' routes.
fn concatenate(mut parts: Vec<(usize, &[Arc<Route>])>) -> Vec<Arc<Route>> {
    if let [(_, only)] = parts[..] {
        return only.to_vec();
    }
    parts.sort_by_key(|(rank, _)| *rank);
    let split = parts.iter().map(|(_, routes)| {
        let catch_all = routes.iter().position(|route| matches_all(&route.matcher));
        routes.split_at(catch_all.unwrap_or(routes.len()))
    });
    let (heads, tails): (Vec<_>, Vec<_>) = split.unzip();
    // One VirtualService can be attached through several servers.
    let all = heads.into_iter().chain(tails).flatten();
    all.unique_by(|&route| (&route.origin, &route.matcher)).cloned().collect()
}

/// The servers that share a TLS port. A request may reach a server that does not own its host: a browser reuses a
/// connection for every host that the certificate covers, and any client can name a less strict server in its
/// handshake.
pub struct SharedTlsPort<'a> {
    servers: &'a [ResolvedServer<'a>],
    /// The routes of each of `servers`.
    routes: Vec<RoutesByHost<'a>>,
    /// The index of the first server that has each name.
    owners: BTreeMap<&'a str, usize>,
    /// The names in `owners`, and every name that has routes.
    names: BTreeSet<&'a str>,
}

impl<'a> SharedTlsPort<'a> {
    pub fn new(servers: &'a [ResolvedServer<'a>]) -> SharedTlsPort<'a> {
        let mut owners = BTreeMap::new();
        for (at, server) in servers.iter().enumerate() {
            let mut own = |name| _ = owners.entry(name).or_insert(at);
            if server.mode == ServerMode::Passthrough {
                for attachment in &server.attached {
                    let streams = attachment.streams.iter();
                    streams.flat_map(|stream| attachment.server_names(stream)).for_each(&mut own);
                }
            } else {
                server.hosts.iter().for_each(|(_, host)| own(host.as_str()));
            }
        }
        let routes: Vec<_> = servers.iter().map(|server| routes_by_host(&[&**server])).collect();
        let names = owners.keys().chain(routes.iter().flat_map(BTreeMap::keys)).copied().collect();
        SharedTlsPort { servers, routes, owners, names }
    }

    /// The server's routes, with 421 wherever another server would answer differently. That makes a browser open a new
    /// connection.
    pub fn routes_of(&self, server: &'a ResolvedServer<'a>) -> RoutesByHost<'a> {
        let mut hosts = routes_by_host(&[&**server]);
        if self.servers.len() == 1 {
            return hosts;
        }
        let misdirected = |fails_closed| {
            let route = Route::catch_all(Action::status(421));
            vec![Arc::new(Route { fails_closed, ..route })]
        };
        // The server's own hosts must not fall to a wider 421, which a new connection would not fix.
        let own = server.hosts.iter().map(|(_, host)| (&**host, routes_for(&hosts, host).to_vec()));
        let own: Vec<_> = own.collect();
        hosts.extend(own);

        let refusal = |host: &'a str| {
            let at = *all_covering_patterns(host).find_map(|pattern| self.owners.get(&*pattern))?;
            let owner = &self.servers[at];
            let checks =
                owner.is_refused || owner.tls.as_ref().is_some_and(|tls| tls.clients.is_some());
            let (ours, theirs) = (routes_for(&hosts, host), routes_for(&self.routes[at], host));
            let answers_alike =
                owner.mode == ServerMode::Https && (theirs.is_empty() || ours == theirs);
            (owner.origin != server.origin && (checks || !answers_alike))
                .then(|| (host, misdirected(checks)))
        };
        let wildcards = hosts.keys().filter(|host| host.starts_with('*'));
        let within = wildcards.flat_map(|wide| self.names.iter().filter(|host| covers(wide, host)));
        let foreign: Vec<_> = hosts.keys().chain(within).copied().filter_map(refusal).collect();
        hosts.extend(foreign);
        // One wildcard stands for the other servers' hosts, so that they are not listed in every table.
        hosts.entry("*").or_insert_with(|| misdirected(false));
        hosts
    }
}

fn routes_for<'r>(hosts: &'r RoutesByHost<'_>, host: &str) -> &'r [Arc<Route>] {
    all_covering_patterns(host).find_map(|pattern| hosts.get(&*pattern)).map_or(&[], Vec::as_slice)
}
