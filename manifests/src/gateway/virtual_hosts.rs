//! The HTTP and gRPC routes of one listener, by hostname.
//!
//! Envoy picks one virtual host and tries no other, while the specification lets a request fall through to the
//! routes of a wider hostname. So each virtual host repeats those routes after its own.

use std::cmp::Reverse;
use std::sync::Arc;

use super::hostname::Host;
use super::matching::Rank;
use super::rules::Ranked;
use crate::hash::HashMap;
use crate::model::{Route, VirtualHost};
use crate::objects::{Kind, ObjectId};

pub struct Hosts<'a> {
    listener: Host<'a>,
    /// Those that get a virtual host: the listener's hostname, and the narrower ones that routes name.
    domains: Vec<Host<'a>>,
    /// For every hostname that a route names, and for all that cover one.
    nodes: HashMap<Host<'a>, Node<'a>>,
    objects: usize,
}

#[derive(Default)]
struct Node<'a> {
    /// Of the routes that name this hostname, oldest first.
    entries: Vec<Entry>,
    is_domain: bool,
    /// How many domains it covers, and so how often each of its entries is repeated.
    domains: usize,
    /// The oldest HTTPRoute and the oldest GRPCRoute that name it.
    named_by: [Option<&'a ObjectId>; 2],
    /// The same for all the hostnames that it covers.
    covers: [Option<&'a ObjectId>; 2],
}

struct Entry {
    rank: Rank,
    /// Counts the objects as they were added.
    object: usize,
    route: Arc<Route>,
}

fn slot(route: &ObjectId) -> usize {
    usize::from(route.kind == Kind::GrpcRoute)
}

impl<'a> Hosts<'a> {
    pub fn new(listener: Host<'a>) -> Hosts<'a> {
        let mut hosts =
            Hosts { listener, domains: Vec::new(), nodes: HashMap::default(), objects: 0 };
        hosts.add_domain(listener);
        hosts
    }

    fn add_domain(&mut self, domain: Host<'a>) {
        if !std::mem::replace(&mut self.nodes.entry(domain).or_default().is_domain, true) {
            self.domains.push(domain);
            domain.widening().for_each(|host| self.nodes.entry(host).or_default().domains += 1);
        }
    }

    fn covering(&self, host: Host<'a>) -> impl Iterator<Item = &Node<'a>> {
        host.widening().filter_map(|wider| self.nodes.get(&wider))
    }

    /// An earlier route of the other kind whose hostnames intersect these. A route without hostnames has no rival.
    pub fn rival(&self, route: &ObjectId, hostnames: &[Host<'a>]) -> Option<&'a ObjectId> {
        let other = 1 - slot(route);
        // Most listeners have routes of one kind only.
        self.nodes.get(&Host::ANY)?.covers[other]?;
        hostnames.iter().filter(|host| **host != Host::ANY).find_map(|host| {
            let narrower = self.nodes.get(host).and_then(|node| node.covers[other]);
            narrower.or_else(|| self.covering(*host).find_map(|node| node.named_by[other]))
        })
    }

    /// By how many routes the virtual hosts grow, at most, if `size` are added under each of these hostnames.
    pub fn cost(&self, hostnames: &[Host<'a>], size: usize) -> usize {
        let cost = |host: &Host<'a>| {
            let node = self.nodes.get(host);
            let repeats = size * node.map_or(0, |node| node.domains);
            match node.is_some_and(|node| node.is_domain) || host.covers(self.listener) {
                true => repeats,
                false => {
                    repeats
                        + size
                        + self.covering(*host).map(|node| node.entries.len()).sum::<usize>()
                }
            }
        };
        hostnames.iter().map(cost).sum()
    }

    /// Routes must come oldest first, and their hostnames must intersect the listener's.
    pub fn add(&mut self, id: &'a ObjectId, hostnames: &[Host<'a>], routes: &[Ranked]) {
        self.objects += 1;
        let object = self.objects;
        for &host in hostnames {
            if self.listener.covers(host) {
                self.add_domain(host);
            }
            let node = self.nodes.entry(host).or_default();
            node.entries.extend(routes.iter().map(|(rank, route)| Entry {
                rank: *rank,
                object,
                route: route.clone(),
            }));
            if host != Host::ANY && node.named_by[slot(id)].is_none() {
                node.named_by[slot(id)] = Some(id);
                for wider in host.widening() {
                    self.nodes.entry(wider).or_default().covers[slot(id)].get_or_insert(id);
                }
            }
        }
    }

    /// The listener's own hostname is always among them, so that no wider listener gets its requests.
    pub fn virtual_hosts(mut self) -> Vec<Arc<VirtualHost>> {
        // Stable, so ties stay with the oldest route and its first rule.
        self.nodes
            .values_mut()
            .for_each(|node| node.entries.sort_by_key(|entry| Reverse(entry.rank)));
        self.domains.sort_unstable();
        // Where each object was last used. One that names a host and its wildcard is wanted only once.
        let mut used = vec![(usize::MAX, 0); self.objects + 1];
        let build = |(index, domain): (usize, &Host<'a>)| {
            let (mut routes, mut own) = (Vec::new(), 0);
            for (level, node) in self.covering(*domain).enumerate() {
                for entry in &node.entries {
                    let place = &mut used[entry.object];
                    if place.0 != index || place.1 == level {
                        *place = (index, level);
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
