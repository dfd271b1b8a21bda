//! The two listeners of a namespace's sidecars, and their tables.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::contest::{Contender, Contest, for_http};
use super::hosts::{Host, Nature, may_be_http};
use crate::ObjectId;
use crate::istio::{self, Place, Stream};
use crate::model::{
    Action, Backend, Chain, Cluster, Forward, Hosts, Listener, Manner, Match, Protocol, Proxy,
    Route, Serve, Table, VirtualHost,
};
use crate::services::{Services, Side, Speech, Target, hosts_under};
use crate::status::Statuses;

const REDIRECT_PORT: u16 = 15001;
const PROXY_PORT: u16 = 15002;
const PROXY_TABLE: &str = "http_proxy";

type Subnet = (IpAddr, u8);
type Routed<'a> = (&'a Host, Vec<Arc<Route>>);

pub fn proxy(services: &Services<'_>, contest: &Contest<'_>, client: &str) -> Proxy {
    let objects = services.objects;
    let names = hosts_under(objects, "*");
    let mut hosts: Vec<_> =
        names.iter().filter_map(|name| Host::seen_by(objects, name, client)).collect();
    let known: HashSet<_> = hosts.iter().map(|it| it.name.clone()).collect();
    hosts.extend(
        contest
            .hosts
            .keys()
            .filter(|it| !known.contains(*it))
            .filter_map(|it| Host::invented(objects, it)),
    );
    // Where two want one address, a Service has it: anyone may write a ServiceEntry for any address.
    hosts.sort_by_key(|host| host.nature != Nature::Service);

    let mut sidecar = Sidecar::default();
    for host in &hosts {
        for &(port, speech) in &host.ports {
            let ranked = contest.ranked(&host.name, port, client);
            sidecar.add(Place::in_mesh(services, client, port), host, speech, &ranked);
        }
    }
    sidecar.finish(client)
}

/// Those of all the contenders, with the rules that name a server first.
pub fn streams(place: Place<'_>, ranked: &[Contender<'_>]) -> Vec<Stream> {
    let mut streams = Vec::new();
    for is_tls in [true, false] {
        for contender in ranked {
            streams.extend(match contender {
                Contender::Istio(object, spec) => {
                    istio::streams(place, object, spec, is_tls, &mut Statuses::default())
                }
                Contender::Gamma(claim) => {
                    let due =
                        claim.streams.iter().filter(|it| it.server_names.is_empty() != is_tls);
                    due.cloned().collect()
                }
            });
        }
    }
    streams
}

#[derive(Default)]
struct Sidecar<'a> {
    /// By port: the hosts that HTTP can reach, with their routes.
    http: BTreeMap<u16, Vec<Routed<'a>>>,
    /// The ports on which redirected traffic is read as HTTP.
    intercepted: BTreeSet<u16>,
    /// In the order in which they get what they match. Each service has its own, so that adding one drains no other.
    chains: Vec<Chain>,
    /// Chains that take a whole port for one ServiceEntry, and so come after all others.
    greedy: Vec<Chain>,
    sources: Vec<ObjectId>,
}

impl<'a> Sidecar<'a> {
    fn add(&mut self, place: Place<'_>, host: &'a Host, speech: Speech, ranked: &[Contender<'_>]) {
        let (client, port) = (place.client.to_owned(), place.port);
        let target = Target {
            side: Side::Sidecar,
            client,
            host: host.name.clone(),
            port,
            subset: String::new(),
        };
        let cluster = || place.services.cluster(target.clone()).map_err(|it| Arc::from(it.message));
        let chain = |origin, serve, subnets: &[Subnet], server_names| {
            let addresses = if subnets.is_empty() {
                host.addresses.iter().copied().collect()
            } else {
                subnets.to_vec()
            };
            Chain { port: Some(port), addresses, server_names, ..Chain::new(origin, serve) }
        };

        let claimed = for_http(ranked).next().filter(|_| may_be_http(speech)).and_then(|winner| {
            self.sources.extend_from_slice(winner.ids());
            match winner {
                Contender::Gamma(claim) => Some(claim.routes.clone()),
                Contender::Istio(object, spec) => {
                    Some(istio::routes(place, object, spec, &mut Statuses::default()))
                        .filter(|it| !it.is_empty())
                }
            }
        });
        if host.nature == Nature::Virtual && claimed.is_none() {
            return;
        }
        // Nothing is sniffed: a port that does not say what it speaks is HTTP only if it has HTTP routes.
        let is_http = claimed.is_some() || matches!(speech, Speech::Http1 | Speech::Http2);
        if may_be_http(speech) {
            let routes = claimed.unwrap_or_else(|| vec![istio::default_route(cluster())]);
            self.http.entry(port).or_default().push((host, routes));
        }
        if port == REDIRECT_PORT {
            return;
        } else if is_http {
            let serve = Serve::Http { table: port.to_string(), manner: Manner::Sidecar };
            self.chains.push(chain(None, serve, &[], Vec::new()));
            self.intercepted.insert(port);
            return;
        }

        let mut chains: Vec<_> = (streams(place, ranked).into_iter())
            .map(|it| chain(Some(it.origin), Serve::Tcp(it.backends), &it.subnets, it.server_names))
            .collect();
        let by_name = speech == Speech::Tls && host.addresses.is_empty();
        let server_names = if by_name { vec![host.name.clone()] } else { Vec::new() };
        chains.push(chain(None, Serve::Tcp(vec![Backend::new(cluster(), 1)]), &[], server_names));
        for chain in chains {
            if !chain.addresses.is_empty() || !chain.server_names.is_empty() {
                self.chains.push(chain);
            } else if host.nature == Nature::Entry {
                self.greedy.push(chain);
            }
        }
    }

    fn finish(self, client: &str) -> Proxy {
        let onward = Cluster::new("PassthroughCluster".to_owned(), Hosts::OriginalDestination);
        let onward =
            vec![Backend::new(Ok(Arc::new(Cluster { protocol: Protocol::Client, ..onward })), 1)];
        let forward = Action::Forward(Forward { backends: onward.clone(), ..Forward::default() });
        let routes = vec![Arc::new(Route::new(None, Match::default(), forward))];
        let others = Arc::new(VirtualHost {
            name: "allow_any".to_owned(),
            domains: vec!["*".to_owned()],
            routes,
            inherited: 0,
        });

        let (mut tables, mut proxied) = (Vec::new(), Vec::new());
        for (port, hosts) in &self.http {
            let hosts = virtual_hosts(*port, hosts, client);
            proxied.extend(hosts.iter().map(|host| Arc::new(with_port(host, *port))));
            if self.intercepted.contains(port) {
                let hosts = hosts.into_iter().map(Arc::new).chain([others.clone()]).collect();
                tables.push(Table { name: port.to_string(), ignore_port: true, hosts });
            }
        }
        tables.push(Table { name: PROXY_TABLE.to_owned(), ignore_port: false, hosts: proxied });

        let mut chains = distinct(self.chains.into_iter().chain(self.greedy));
        // A connection that was not redirected would be passed on to this listener, again and again.
        chains
            .push(Chain { port: Some(REDIRECT_PORT), ..Chain::new(None, Serve::Tcp(Vec::new())) });
        chains.push(Chain::new(None, Serve::Tcp(onward)));
        let used: HashSet<_> = chains.iter().filter_map(table_of).chain([PROXY_TABLE]).collect();
        tables.retain(|table| used.contains(table.name.as_str()));
        let explicit = Chain::new(
            None,
            Serve::Http { table: PROXY_TABLE.to_owned(), manner: Manner::HttpProxy },
        );
        let listeners = vec![
            Listener {
                address: (Ipv4Addr::LOCALHOST, REDIRECT_PORT).into(),
                intercepts: true,
                chains,
            },
            Listener {
                address: (Ipv4Addr::LOCALHOST, PROXY_PORT).into(),
                intercepts: false,
                chains: vec![explicit],
            },
        ];
        Proxy { listeners, tables, sources: self.sources }
    }
}

fn table_of(chain: &Chain) -> Option<&str> {
    match &chain.serve {
        Serve::Http { table, .. } => Some(table),
        Serve::Tcp(_) => None,
    }
}

/// Each host has its own name. Of the aliases it gets those that are left.
fn virtual_hosts(port: u16, hosts: &[Routed<'_>], client: &str) -> Vec<VirtualHost> {
    let mut taken: HashSet<_> = hosts.iter().map(|(host, _)| host.name.clone()).collect();
    let virtual_host = |(host, routes): &Routed<'_>| {
        let mut domains = vec![host.name.clone()];
        domains.extend(host.aliases(client).into_iter().filter(|it| taken.insert(it.clone())));
        VirtualHost {
            name: format!("{}:{port}", host.name),
            domains,
            routes: routes.clone(),
            inherited: 0,
        }
    };
    hosts.iter().map(virtual_host).collect()
}

/// For the HTTP proxy, where only the URL tells the port.
fn with_port(host: &VirtualHost, port: u16) -> VirtualHost {
    let bare = host.domains.iter().filter(|_| port == 80).cloned();
    let domains = bare.chain(host.domains.iter().map(|it| format!("{it}:{port}"))).collect();
    VirtualHost { name: host.name.clone(), domains, routes: host.routes.clone(), inherited: 0 }
}

/// Envoy rejects a listener in which two chains match the same. Each keeps what no earlier one has.
fn distinct(wishes: impl Iterator<Item = Chain>) -> Vec<Chain> {
    let (mut chains, mut taken) = (Vec::new(), HashSet::new());
    for wish in wishes {
        let addresses = wish.addresses.iter().map(|it| Some(*it).filter(|(_, length)| *length > 0));
        for address in addresses.chain(wish.addresses.is_empty().then_some(None)) {
            let names = wish.server_names.iter().map(|it| Some(it.clone()).filter(|it| it != "*"));
            let names = names.chain(wish.server_names.is_empty().then_some(None));
            for name in names.filter(|name| taken.insert((wish.port, address, name.clone()))) {
                let (addresses, server_names) = (Vec::from_iter(address), Vec::from_iter(name));
                chains.push(Chain {
                    port: wish.port,
                    addresses,
                    server_names,
                    ..Chain::new(wish.origin.clone(), wish.serve.clone())
                });
            }
        }
    }
    chains
}
