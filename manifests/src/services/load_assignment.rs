//! Encodes a `ClusterLoadAssignment` directly, because hosts change too often to go through JSON.
//!
//! These messages have the field numbers of Envoy's, and a test compares their bytes with the canonical ones.

use prost::Message;

use super::workloads::Workload;

#[derive(Message)]
struct ClusterLoadAssignment {
    #[prost(string, tag = "1")]
    cluster_name: String,
    #[prost(message, repeated, tag = "2")]
    endpoints: Vec<LocalityLbEndpoints>,
}

#[derive(Message)]
struct LocalityLbEndpoints {
    #[prost(message, required, tag = "1")]
    locality: Locality,
    #[prost(message, repeated, tag = "2")]
    lb_endpoints: Vec<LbEndpoint>,
    #[prost(message, optional, tag = "3")]
    load_balancing_weight: Option<u32>,
}

#[derive(Message)]
struct Locality {
    #[prost(string, tag = "1")]
    region: String,
    #[prost(string, tag = "2")]
    zone: String,
    #[prost(string, tag = "3")]
    sub_zone: String,
}

#[derive(Message)]
struct LbEndpoint {
    #[prost(message, required, tag = "1")]
    endpoint: Endpoint,
    #[prost(message, optional, tag = "4")]
    load_balancing_weight: Option<u32>,
}

#[derive(Message)]
struct Endpoint {
    #[prost(message, required, tag = "1")]
    address: Address,
}

#[derive(Message)]
struct Address {
    #[prost(message, required, tag = "1")]
    socket_address: SocketAddress,
}

#[derive(Message)]
struct SocketAddress {
    #[prost(string, tag = "2")]
    address: String,
    #[prost(uint32, tag = "3")]
    port_value: u32,
}

/// `hosts` must be sorted by locality.
pub fn assignment(name: &str, hosts: &[&Workload<'_>]) -> Vec<u8> {
    let group = |hosts: &[&Workload<'_>]| {
        let [region, zone, sub_zone] = hosts[0].locality.map(str::to_owned);
        // Envoy ignores a group's weight here, but gRPC ignores a group that has none.
        let weight = hosts.iter().map(|host| host.weight).fold(0, u32::saturating_add);
        LocalityLbEndpoints {
            locality: Locality { region, zone, sub_zone },
            lb_endpoints: hosts.iter().map(|workload| host(workload)).collect(),
            load_balancing_weight: Some(weight),
        }
    };
    let endpoints = hosts.chunk_by(|a, b| a.locality == b.locality).map(group).collect();
    ClusterLoadAssignment { cluster_name: name.to_owned(), endpoints }.encode_to_vec()
}

fn host(Workload { address, weight, .. }: &Workload<'_>) -> LbEndpoint {
    let socket_address =
        SocketAddress { address: address.ip().to_string(), port_value: address.port().into() };
    LbEndpoint {
        endpoint: Endpoint { address: Address { socket_address } },
        load_balancing_weight: (*weight != 1).then_some(*weight),
    }
}
