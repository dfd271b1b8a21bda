//! The HTTP and gRPC routes of one listener, by hostname.
//!
//! Envoy picks one virtual host and tries no other, while the specification lets a request fall through to the
//! routes of a wider hostname. So each virtual host repeats those routes after its own.

use std::cmp::Reverse;
use std::sync::Arc;

use super::hostname::Hostname;
use super::matching::Rank;
use super::rules::RankedRoute;
use crate::hash::HashMap;
use crate::model::{Route, VirtualHost};
use crate::objects::{Kind, ObjectId};

pub struct VirtualHosts<'a> {
    listener: Hostname<'a>,
    /// The hostnames that get a virtual host: the listener's, and the narrower ones that routes name.
    domains: Vec<Hostname<'a>>,
    /// A node for every hostname that a route names, and for every hostname that covers one.
    nodes: HashMap<Hostname<'a>, Node<'a>>,
    objects: usize,
}

#[derive(Default)]
struct Node<'a> {
    /// The matches of the routes that name this hostname, oldest first.
    entries: Vec<Entry>,
    is_domain: bool,
    /// How many domains this hostname covers, and so how often each of its entries is repeated.
    domains: usize,
    /// The oldest HTTPRoute and the oldest GRPCRoute that name this hostname.
    named_by: [Option<&'a ObjectId>; 2],
    /// The oldest HTTPRoute and the oldest GRPCRoute that name any hostname that this one covers.
    covers: [Option<&'a ObjectId>; 2],
}

struct Entry {
    rank: Rank,
    /// The number of the route object, in the order of addition.
    object: usize,
    route: Arc<Route>,
}

fn kind_index(route: &ObjectId) -> usize {
    usize::from(route.kind == Kind::GrpcRoute)
}

impl<'a> VirtualHosts<'a> {
    pub fn new(listener: Hostname<'a>) -> VirtualHosts<'a> {
        let mut hosts =
            VirtualHosts { listener, domains: Vec::new(), nodes: HashMap::default(), objects: 0 };
        hosts.add_domain(listener);
        hosts
    }

    fn add_domain(&mut self, domain: Hostname<'a>) {
        if !std::mem::replace(&mut self.nodes.entry(domain).or_default().is_domain, true) {
            self.domains.push(domain);
            for host in domain.covering_hosts() {
                self.nodes.entry(host).or_default().domains += 1;
            }
        }
    }

    fn covering(&self, host: Hostname<'a>) -> impl Iterator<Item = &Node<'a>> {
        host.covering_hosts().filter_map(|wider| self.nodes.get(&wider))
    }

    /// Finds an earlier route of the other kind whose hostnames intersect these. A route without hostnames conflicts
    /// with none.
    pub fn conflicting_route(
        &self,
        route: &ObjectId,
        hostnames: &[Hostname<'a>],
    ) -> Option<&'a ObjectId> {
        let other = 1 - kind_index(route);
        // Most listeners have routes of one kind only.
        self.nodes.get(&Hostname::ANY)?.covers[other]?;
        hostnames.iter().filter(|host| **host != Hostname::ANY).find_map(|host| {
            let narrower = self.nodes.get(host).and_then(|node| node.covers[other]);
            narrower.or_else(|| self.covering(*host).find_map(|node| node.named_by[other]))
        })
    }

    /// An upper bound on the routes that the virtual hosts gain if `size` are added under each of these hostnames.
    pub fn cost(&self, hostnames: &[Hostname<'a>], size: usize) -> usize {
        let entries = |node: &Node<'a>| node.entries.len();
        let cost = |host: &Hostname<'a>| {
            let node = self.nodes.get(host);
            let repeats = size * node.map_or(0, |node| node.domains);
            match node.is_some_and(|node| node.is_domain) || host.covers(self.listener) {
                true => repeats,
                false => repeats + size + self.covering(*host).map(entries).sum::<usize>(),
            }
        };
        hostnames.iter().map(cost).sum()
    }

    /// Routes must come oldest first, and their hostnames must intersect the listener's.
    pub fn add(&mut self, id: &'a ObjectId, hostnames: &[Hostname<'a>], routes: &[RankedRoute]) {
        self.objects += 1;
        let object = self.objects;
        for &host in hostnames {
            if self.listener.covers(host) {
                self.add_domain(host);
            }
            let node = self.nodes.entry(host).or_default();
            let entry =
                |(rank, route): &RankedRoute| Entry { rank: *rank, object, route: route.clone() };
            node.entries.extend(routes.iter().map(entry));
            if host != Hostname::ANY && node.named_by[kind_index(id)].is_none() {
                node.named_by[kind_index(id)] = Some(id);
                for wider in host.covering_hosts() {
                    self.nodes.entry(wider).or_default().covers[kind_index(id)].get_or_insert(id);
                }
            }
        }
    }

    /// The listener's own hostname always gets a virtual host, so that no wider listener gets its requests.
    pub fn virtual_hosts(mut self) -> Vec<Arc<VirtualHost>> {
        // The sort is stable, so the oldest route and its first rule win a tie.
        for node in self.nodes.values_mut() {
            node.entries.sort_by_key(|entry| Reverse(entry.rank));
        }
        self.domains.sort_unstable();
        // The virtual host and level at which each object was last used. An object that names both a host and its
        // wildcard is added only once.
        let mut used = vec![(usize::MAX, 0); self.objects + 1];
        let build = |(index, domain): (usize, &Hostname<'a>)| {
            let (mut routes, mut own) = (Vec::new(), 0);
            for (level, node) in self.covering(*domain).enumerate() {
                for entry in &node.entries {
                    let last_use = &mut used[entry.object];
                    if last_use.0 != index || last_use.1 == level {
                        *last_use = (index, level);
                        routes.push(entry.route.clone());
                    }
                }
                if level == 0 || *domain == self.listener {
                    own = routes.len();
                }
            }
            let (name, inherited) = (domain.domain(), routes.len() - own);
            Arc::new(VirtualHost { domains: vec![name.clone()], name, routes, inherited })
        };
        self.domains.iter().enumerate().map(build).collect()
    }
}
