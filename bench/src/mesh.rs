//! The workload: what is written, and whether a body is something that was written.
//!
//! Every resource has generations, counted from 1. A body states its own generation (in an address, or a timeout),
//! so a proxy needs no version from the server to know what it holds.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use prost::Message;
use serde::Serialize;

use crate::messages::*;

/// The snapshot that proxies share, and their `node.cluster`.
pub const SNAPSHOT: &str = "mesh";
const ROUTES: &str = "routes";
const LISTENER: &str = "ingress";
const HOSTS: u32 = 10;
const FIRST_HOST: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 0);
/// The first host of a service is this address plus the generation.
const MOVING_HOST: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 0);
const EDS: i32 = 3;
const ADS_V3: ConfigSource = ConfigSource { ads: Empty {}, resource_api_version: 2 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cluster,
    Endpoints,
    Listener,
    Routes,
}

impl Kind {
    /// In the order in which Envoy subscribes.
    pub const ALL: [Kind; 4] = [Kind::Cluster, Kind::Endpoints, Kind::Listener, Kind::Routes];

    pub fn type_url(self) -> &'static str {
        match self {
            Kind::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Kind::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Kind::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Kind::Routes => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
        }
    }

    pub fn from_type_url(url: &[u8]) -> Result<Kind> {
        let known = Kind::ALL.into_iter().find(|kind| kind.type_url().as_bytes() == url);
        known.with_context(|| format!("unexpected type {:?}", String::from_utf8_lossy(url)))
    }

    pub fn is_wildcard(self) -> bool {
        matches!(self, Kind::Cluster | Kind::Listener)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: Kind,
    pub index: usize,
}

impl Id {
    pub const ROUTES: Id = Id { kind: Kind::Routes, index: 0 };

    pub fn endpoints(index: usize) -> Id {
        Id { kind: Kind::Endpoints, index }
    }

    pub fn name(self) -> String {
        match self.kind {
            Kind::Cluster | Kind::Endpoints => service(self.index),
            Kind::Listener => LISTENER.to_owned(),
            Kind::Routes => ROUTES.to_owned(),
        }
    }
}

/// Which resource and generation a received body is.
pub struct Identity {
    pub id: Id,
    pub generation: u32,
    /// The one snapshot that it belongs to. Only the listener and the first cluster differ between snapshots.
    pub snapshot: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Mesh {
    pub clusters: usize,
}

impl Mesh {
    pub const STANDARD: Mesh = Mesh { clusters: 200 };

    pub fn count(self, kind: Kind) -> usize {
        match kind {
            Kind::Cluster | Kind::Endpoints => self.clusters,
            Kind::Listener | Kind::Routes => 1,
        }
    }

    pub fn ids_of(self, kind: Kind) -> impl Iterator<Item = Id> {
        (0..self.count(kind)).map(move |index| Id { kind, index })
    }

    /// Every resource, in the order of [`Mesh::slot`].
    pub fn ids(self) -> impl Iterator<Item = Id> {
        Kind::ALL.into_iter().flat_map(move |kind| self.ids_of(kind))
    }

    pub fn slot(self, id: Id) -> usize {
        Kind::ALL[..id.kind as usize].iter().map(|&kind| self.count(kind)).sum::<usize>() + id.index
    }

    /// A `resources:` document of the given resources at one generation.
    pub fn document(
        self,
        snapshot: &str,
        ids: impl Iterator<Item = Id>,
        generation: u32,
    ) -> Vec<u8> {
        let resources = ids.map(|id| Typed {
            type_url: id.kind.type_url(),
            resource: self.resource(snapshot, id, generation),
        });
        json(&Document { resources: resources.collect() })
    }

    pub fn resource(self, snapshot: &str, id: Id, generation: u32) -> Resource {
        match id.kind {
            Kind::Cluster => Resource::Cluster(cluster(snapshot, id.index, generation)),
            Kind::Endpoints => Resource::Endpoints(assignment(id.index, generation)),
            Kind::Listener => Resource::Listener(listener(snapshot)),
            Kind::Routes => Resource::Routes(self.routes(generation)),
        }
    }

    /// Fails unless `body` is, field for field, a generation of one of the workload's resources.
    pub fn identify(self, kind: Kind, body: &[u8]) -> Result<Identity> {
        let received = Resource::decode(kind, body)?;
        let (index, generation, snapshot) = received
            .claimed_identity()
            .with_context(|| format!("{kind:?} body is not of this workload"))?;
        let id = Id { kind, index };
        ensure!(index < self.count(kind) && generation > 0, "{kind:?} {} is unknown", id.name());
        let expected = self.resource(snapshot.unwrap_or(SNAPSHOT), id, generation);
        // Servers order fields differently, so bytes cannot be compared. The length shows fields that decoding skipped.
        ensure!(
            received == expected && body.len() == expected.encode().len(),
            "{kind:?} {} differs from what was written",
            id.name()
        );
        Ok(Identity { id, generation, snapshot: snapshot.map(str::to_owned) })
    }

    fn routes(self, generation: u32) -> Routes {
        let host = |index| VirtualHost {
            name: service(index),
            domains: vec![format!("{}.mesh.internal", service(index))],
            routes: vec![Route {
                matcher: RouteMatch { prefix: "/".into() },
                route: RouteAction {
                    cluster: service(index),
                    timeout: Seconds { seconds: if index == 0 { generation } else { 15 } },
                },
            }],
        };
        Routes { name: ROUTES.into(), virtual_hosts: (0..self.clusters).map(host).collect() }
    }
}

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
pub enum Resource {
    Cluster(Cluster),
    Endpoints(Assignment),
    Listener(Listener),
    Routes(Routes),
}

impl Resource {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Resource::Cluster(cluster) => cluster.encode_to_vec(),
            Resource::Endpoints(assignment) => assignment.encode_to_vec(),
            Resource::Listener(listener) => listener.encode_to_vec(),
            Resource::Routes(routes) => routes.encode_to_vec(),
        }
    }

    fn decode(kind: Kind, body: &[u8]) -> Result<Resource> {
        Ok(match kind {
            Kind::Cluster => Resource::Cluster(Message::decode(body)?),
            Kind::Endpoints => Resource::Endpoints(Message::decode(body)?),
            Kind::Listener => Resource::Listener(Message::decode(body)?),
            Kind::Routes => Resource::Routes(Message::decode(body)?),
        })
    }

    /// The index, generation and snapshot that this says it has.
    fn claimed_identity(&self) -> Option<(usize, u32, Option<&str>)> {
        let index = |name: &str| name.strip_prefix("svc-")?.parse().ok();
        Some(match self {
            Resource::Cluster(cluster) => {
                let index = index(&cluster.name)?;
                let own = Some(cluster.alt_stat_name.as_str()).filter(|name| !name.is_empty());
                (
                    index,
                    cluster.connect_timeout.seconds,
                    (index == 0).then(|| own.unwrap_or(SNAPSHOT)),
                )
            }
            Resource::Endpoints(assignment) => {
                let first = &assignment.endpoints.first()?.lb_endpoints.first()?.endpoint.address;
                let ip: Ipv4Addr = first.socket_address.address.parse().ok()?;
                (
                    index(&assignment.cluster_name)?,
                    ip.to_bits().checked_sub(MOVING_HOST.to_bits())?,
                    None,
                )
            }
            Resource::Listener(listener) => {
                let manager = &listener.filter_chains.first()?.filters.first()?.typed_config.value;
                (0, 1, Some(manager.stat_prefix.as_str()))
            }
            Resource::Routes(routes) => {
                (0, routes.virtual_hosts.first()?.routes.first()?.route.timeout.seconds, None)
            }
        })
    }
}

#[derive(Serialize)]
struct Document {
    resources: Vec<Typed>,
}

#[derive(Serialize)]
struct Typed {
    #[serde(rename = "@type")]
    type_url: &'static str,
    #[serde(flatten)]
    resource: Resource,
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("messages have only string keys")
}

fn service(index: usize) -> String {
    format!("svc-{index:04}")
}

fn address(ip: Ipv4Addr, port_value: u32) -> Address {
    Address { socket_address: SocketAddress { address: ip.to_string(), port_value } }
}

fn cluster(snapshot: &str, index: usize, generation: u32) -> Cluster {
    let is_own = index == 0 && snapshot != SNAPSHOT;
    Cluster {
        name: service(index),
        discovery_type: EDS,
        eds_cluster_config: EdsClusterConfig { eds_config: ADS_V3 },
        connect_timeout: Seconds { seconds: generation },
        alt_stat_name: if is_own { snapshot.to_owned() } else { String::new() },
    }
}

fn assignment(index: usize, generation: u32) -> Assignment {
    let host = |host| {
        let bits = match host {
            0 => MOVING_HOST.to_bits() + generation,
            _ => FIRST_HOST.to_bits() + index as u32 * HOSTS + host,
        };
        LbEndpoint { endpoint: Endpoint { address: address(bits.into(), 8080) } }
    };
    let endpoints = vec![Locality { lb_endpoints: (0..HOSTS).map(host).collect() }];
    Assignment { cluster_name: service(index), endpoints }
}

fn listener(snapshot: &str) -> Listener {
    let filters = "type.googleapis.com/envoy.extensions.filters";
    let router = HttpFilter {
        name: "envoy.filters.http.router".into(),
        typed_config: PackedEmpty { type_url: format!("{filters}.http.router.v3.Router") },
    };
    let typed_config = PackedManager {
        type_url: format!("{filters}.network.http_connection_manager.v3.HttpConnectionManager"),
        value: Manager {
            stat_prefix: snapshot.into(),
            rds: Rds { config_source: ADS_V3, route_config_name: ROUTES.into() },
            http_filters: vec![router],
        },
    };
    let filter =
        Filter { name: "envoy.filters.network.http_connection_manager".into(), typed_config };
    Listener {
        name: LISTENER.into(),
        address: address(Ipv4Addr::LOCALHOST, 10_000),
        filter_chains: vec![FilterChain { filters: vec![filter] }],
    }
}
