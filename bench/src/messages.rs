//! The few fields of Envoy's API that the workload uses.
//!
//! Each message is written to a server as JSON, and compared with the protobuf that a proxy receives.

use prost::Message;
use serde::{Serialize, Serializer};

/// Declares messages as `tag field: Type [protobuf type]`.
macro_rules! messages {
    ($($name:ident { $($(#[$serde:meta])* $tag:literal $field:ident: $ty:ty [$($wire:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, Message, Serialize)]
        pub struct $name {
            $($(#[$serde])* #[prost($($wire)*, tag = $tag)] pub $field: $ty,)*
        }
    )*};
}

messages! {
    Cluster {
        1 name: String [string],
        #[serde(rename = "type")] 2 discovery_type: i32 [int32],
        3 eds_cluster_config: EdsClusterConfig [message, required],
        4 connect_timeout: Seconds [message, required],
        #[serde(skip_serializing_if = "String::is_empty")] 28 alt_stat_name: String [string],
    }
    EdsClusterConfig { 1 eds_config: ConfigSource [message, required], }
    ConfigSource { 3 ads: Empty [message, required], 6 resource_api_version: i32 [int32], }
    Empty {}

    Assignment { 1 cluster_name: String [string], 2 endpoints: Vec<Locality> [message, repeated], }
    Locality { 2 lb_endpoints: Vec<LbEndpoint> [message, repeated], }
    LbEndpoint { 1 endpoint: Endpoint [message, required], }
    Endpoint { 1 address: Address [message, required], }
    Address { 1 socket_address: SocketAddress [message, required], }
    SocketAddress { 2 address: String [string], 3 port_value: u32 [uint32], }

    Listener {
        1 name: String [string],
        2 address: Address [message, required],
        3 filter_chains: Vec<FilterChain> [message, repeated],
    }
    FilterChain { 3 filters: Vec<Filter> [message, repeated], }
    Filter { 1 name: String [string], 4 typed_config: PackedManager [message, required], }
    PackedManager {
        #[serde(rename = "@type")] 1 type_url: String [string],
        #[serde(flatten)] 2 value: Manager [message, required],
    }
    Manager {
        2 stat_prefix: String [string],
        3 rds: Rds [message, required],
        5 http_filters: Vec<HttpFilter> [message, repeated],
    }
    Rds { 1 config_source: ConfigSource [message, required], 2 route_config_name: String [string], }
    HttpFilter { 1 name: String [string], 4 typed_config: PackedEmpty [message, required], }
    PackedEmpty { #[serde(rename = "@type")] 1 type_url: String [string], }

    Routes { 1 name: String [string], 2 virtual_hosts: Vec<VirtualHost> [message, repeated], }
    VirtualHost {
        1 name: String [string],
        2 domains: Vec<String> [string, repeated],
        3 routes: Vec<Route> [message, repeated],
    }
    Route {
        #[serde(rename = "match")] 1 matcher: RouteMatch [message, required],
        2 route: RouteAction [message, required],
    }
    RouteMatch { 1 prefix: String [string], }
    RouteAction { 1 cluster: String [string], 8 timeout: Seconds [message, required], }

    Any { 1 type_url: String [string], 2 value: Vec<u8> [bytes = "vec"], }
    DeltaResource {
        1 version: String [string],
        2 resource: Option<Any> [message, optional],
        3 name: String [string],
    }
    Extension {
        1 name: String [string],
        2 category: String [string],
        6 type_urls: Vec<String> [string, repeated],
    }
}

/// A `google.protobuf.Duration` of whole seconds.
#[derive(Clone, PartialEq, Message)]
pub struct Seconds {
    #[prost(uint32, tag = 1)]
    pub seconds: u32,
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}s", self.seconds))
    }
}
