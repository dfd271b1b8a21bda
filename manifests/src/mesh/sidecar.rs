//! The two listeners of a namespace's sidecars, and their tables.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::chains::{self, Wish};
use super::host_precedence::{Contender, Contest, for_http};
use super::hosts::{Host, Nature, may_be_http};
use crate::gateway;
use crate::istio::{self, Place};
use crate::model::{
    Action, Backend, Chain, Claim, Cluster, Forward, Hosts, Listener, Manner, Match, Origin,
    Protocol, Proxy, Route, Serve, Stream, Table, VirtualHost, fence_paths,
};
use crate::objects::{ObjectId, Objects};
use crate::services::{Services, Side, Speech, Target, hosts_under};
use crate::status::{Condition, Statuses, partially_invalid};

const REDIRECT_PORT: u16 = 15001;

const PROXY_PORT: u16 = 15002;

const PROXY_TABLE: &str = "http_proxy";

type Subnet = (IpAddr, u8);

type Routed = (Arc<Host>, Vec<Arc<Route>>);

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

/// `None` if it has none for this place, and so leaves the port as it is.
pub fn http_routes(place: Place<'_>, winner: Contender<'_>) -> Option<Vec<Arc<Route>>> {
    match winner {
        Contender::Gamma(claim) => Some(claim.routes.clone()),
        Contender::Istio(object, spec) => {
            Some(istio::routes(place, object, spec, &mut Statuses::default()))
                .filter(|it| !it.is_empty())
        }
    }
}

/// All that a sidecar has but the short names of its own namespace's services.
#[derive(Debug, Default)]
pub struct Sidecar {
    /// By port: the hosts that HTTP can reach, with their routes.
    http: BTreeMap<u16, Vec<Routed>>,
    /// In the order in which they get what they match.
    wishes: Vec<Wish>,
    /// Those that take a whole port for one ServiceEntry, and so come after all others.
    greedy: Vec<Wish>,
    chains: Vec<Chain>,
    sources: Vec<ObjectId>,
    faults: Vec<(ObjectId, Condition)>,
}

impl Sidecar {
    pub fn new(objects: &Objects, claims: &[Claim], client: &str) -> Sidecar {
        let services = Services::without_status(objects);
        let claims = gateway::claims_seen_by(&services, claims, client);
        let contest = Contest::new(objects, &claims);
        let names = hosts_under(objects, "*");
        let mut hosts: Vec<_> =
            names.iter().filter_map(|name| Host::seen_by(objects, name, client)).collect();
        let known: HashSet<_> = hosts.iter().map(|it| it.name.clone()).collect();
        let others = contest.hosts.keys().filter(|it| !known.contains(*it));
        hosts.extend(others.filter_map(|it| Host::invented(objects, it, client)));
        // Where two want one address, a Service has it: anyone may write a ServiceEntry for any address.
        hosts.sort_by_key(|host| host.nature != Nature::Service);

        let mut sidecar = Sidecar::default();
        for host in hosts.into_iter().map(Arc::new) {
            for &(port, speech) in &host.ports {
                let ranked = contest.ranked(&host.name, port, client);
                sidecar.add(Place::in_mesh(&services, client, port), &host, speech, &ranked);
            }
        }
        let wishes: Vec<_> = sidecar.wishes.drain(..).chain(sidecar.greedy.drain(..)).collect();
        sidecar.chains = chains::settle(&wishes, &mut sidecar.faults);
        sidecar
    }

    fn add(
        &mut self,
        place: Place<'_>,
        host: &Arc<Host>,
        speech: Speech,
        ranked: &[Contender<'_>],
    ) {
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
            http_routes(place, winner).map(|routes| fence_paths(&routes))
        });
        if host.nature == Nature::Virtual && claimed.is_none() && speech != Speech::Tls {
            return;
        }
        // Nothing is sniffed: a port that does not say what it speaks is HTTP only if it has HTTP routes.
        let is_http = claimed.is_some() || matches!(speech, Speech::Http1 | Speech::Http2);
        if may_be_http(speech) {
            let routes = claimed.unwrap_or_else(|| vec![istio::default_route(cluster())]);
            self.http.entry(port).or_default().push((host.clone(), routes));
        }
        if port == REDIRECT_PORT {
            return;
        } else if is_http {
            let serve = Serve::Http { table: port.to_string(), manner: Manner::Sidecar };
            self.wishes.push((host.clone(), chain(None, serve, &[], Vec::new())));
            return;
        }

        let mut chains: Vec<_> = (streams(place, ranked).into_iter())
            .map(|it| chain(Some(it.origin), Serve::Tcp(it.backends), &it.subnets, it.server_names))
            .collect();
        let by_name = speech == Speech::Tls && host.addresses.is_empty();
        let server_names = if by_name { vec![host.name.clone()] } else { Vec::new() };
        if host.nature == Nature::Virtual {
            // All other connections are those of the entry that covers it.
            chains.retain(|it| !it.server_names.is_empty());
        } else {
            let serve = Serve::Tcp(vec![Backend::new(cluster(), 1)]);
            chains.push(chain(None, serve, &[], server_names));
        }
        for chain in chains {
            if !chain.addresses.is_empty() || !chain.server_names.is_empty() {
                self.wishes.push((host.clone(), chain));
            } else if host.nature == Nature::Entry {
                self.greedy.push((host.clone(), chain));
            } else if let Some(Origin { object, field }) = chain.origin {
                let why = format!(
                    "{field} is left out of the mesh: {} has no clusterIP by which a sidecar could tell its connections",
                    host.name
                );
                self.faults.push((object, partially_invalid(why)));
            }
        }
    }

    pub fn proxy(&self, client: &str) -> Proxy {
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
        let is_http = |it: &&Chain| matches!(it.serve, Serve::Http { .. });
        let intercepted: HashSet<_> =
            self.chains.iter().filter(is_http).filter_map(|it| it.port).collect();
        for (port, hosts) in &self.http {
            let hosts = virtual_hosts(*port, hosts, client);
            proxied.extend(hosts.iter().map(|host| Arc::new(with_port(host, *port))));
            if intercepted.contains(port) {
                let hosts = hosts.into_iter().map(Arc::new).chain([others.clone()]).collect();
                tables.push(Table { name: port.to_string(), ignore_port: true, hosts });
            }
        }
        tables.push(Table { name: PROXY_TABLE.to_owned(), ignore_port: false, hosts: proxied });

        let mut chains = self.chains.clone();
        // A connection that was not redirected would be passed on to this listener, again and again.
        chains
            .push(Chain { port: Some(REDIRECT_PORT), ..Chain::new(None, Serve::Tcp(Vec::new())) });
        chains.push(Chain::new(None, Serve::Tcp(onward)));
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
        Proxy { listeners, tables, sources: self.sources.clone(), faults: self.faults.clone() }
    }
}

/// Each host has its own name. Of the aliases it gets those that are left.
fn virtual_hosts(port: u16, hosts: &[Routed], client: &str) -> Vec<VirtualHost> {
    let mut taken: HashSet<_> = hosts.iter().map(|(host, _)| host.name.clone()).collect();
    let virtual_host = |(host, routes): &Routed| {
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
