//! The fields of the xDS messages that tests use.

use std::collections::BTreeMap;

use prost::Message;

/// Values of [`GenericXdsConfig::config_status`].
pub const SYNCED: i32 = 1;
pub const ERROR: i32 = 4;

#[derive(Clone, PartialEq, Message)]
pub struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub cluster: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RpcStatus {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct DiscoveryRequest {
    #[prost(string, tag = "1")]
    pub version_info: String,
    #[prost(message, optional, tag = "2")]
    pub node: Option<Node>,
    #[prost(string, repeated, tag = "3")]
    pub resource_names: Vec<String>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub response_nonce: String,
    #[prost(message, optional, tag = "6")]
    pub error_detail: Option<RpcStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DiscoveryResponse {
    #[prost(string, tag = "1")]
    pub version_info: String,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<Any>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeltaDiscoveryRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<Node>,
    #[prost(string, tag = "2")]
    pub type_url: String,
    #[prost(string, repeated, tag = "3")]
    pub resource_names_subscribe: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub resource_names_unsubscribe: Vec<String>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub initial_resource_versions: BTreeMap<String, String>,
    #[prost(string, tag = "6")]
    pub response_nonce: String,
    #[prost(message, optional, tag = "7")]
    pub error_detail: Option<RpcStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeltaDiscoveryResponse {
    #[prost(string, tag = "1")]
    pub system_version_info: String,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<Resource>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
    #[prost(string, repeated, tag = "6")]
    pub removed_resources: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(message, optional, tag = "2")]
    pub resource: Option<Any>,
    #[prost(string, tag = "3")]
    pub name: String,
}

/// Any resource but a wrapped one: all have their name in field 1.
#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClusterLoadAssignment {
    #[prost(message, repeated, tag = "2")]
    pub endpoints: Vec<LocalityLbEndpoints>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LocalityLbEndpoints {
    #[prost(bytes, repeated, tag = "2")]
    pub lb_endpoints: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClientStatusRequest {
    #[prost(message, repeated, tag = "1")]
    pub node_matchers: Vec<NodeMatcher>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeMatcher {
    #[prost(message, optional, tag = "1")]
    pub node_id: Option<StringMatcher>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StringMatcher {
    #[prost(string, tag = "1")]
    pub exact: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClientStatusResponse {
    #[prost(message, repeated, tag = "1")]
    pub config: Vec<ClientConfig>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClientConfig {
    #[prost(message, optional, tag = "1")]
    pub node: Option<Node>,
    #[prost(message, repeated, tag = "3")]
    pub generic_xds_configs: Vec<GenericXdsConfig>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GenericXdsConfig {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub version_info: String,
    #[prost(message, optional, tag = "4")]
    pub xds_config: Option<Any>,
    #[prost(int32, tag = "6")]
    pub config_status: i32,
    #[prost(message, optional, tag = "8")]
    pub error_state: Option<UpdateFailureState>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpdateFailureState {
    #[prost(string, tag = "3")]
    pub details: String,
}
