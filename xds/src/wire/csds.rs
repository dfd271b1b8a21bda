//! The messages of the client status discovery service (CSDS).

use prost::Message;

use super::node::Node;
use super::response::Any;

#[derive(Clone, PartialEq, Message)]
pub struct StatusRequest {
    #[prost(message, repeated, tag = "1")]
    pub node_matchers: Vec<NodeMatcher>,
    #[prost(bool, tag = "3")]
    pub exclude_resource_contents: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeMatcher {
    #[prost(message, optional, tag = "1")]
    pub node_id: Option<StringMatcher>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub node_metadatas: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StringMatcher {
    #[prost(string, optional, tag = "1")]
    pub exact: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub prefix: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub suffix: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub safe_regex: Option<RegexMatcher>,
    #[prost(bool, tag = "6")]
    pub ignore_case: bool,
    #[prost(string, optional, tag = "7")]
    pub contains: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegexMatcher {
    #[prost(string, tag = "2")]
    pub regex: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusResponse {
    #[prost(message, repeated, tag = "1")]
    pub config: Vec<ClientConfig>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClientConfig {
    #[prost(message, optional, tag = "1")]
    pub node: Option<Node>,
    #[prost(message, repeated, tag = "3")]
    pub generic_xds_configs: Vec<ResourceStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceStatus {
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
    #[prost(int32, tag = "7")]
    pub client_status: i32,
    #[prost(message, optional, tag = "8")]
    pub error_state: Option<FailureState>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FailureState {
    #[prost(string, tag = "3")]
    pub details: String,
}

pub enum ConfigStatus {
    Synced = 1,
    NotSent = 2,
    Stale = 3,
    Error = 4,
}

pub enum ClientStatus {
    Requested = 1,
    DoesNotExist = 2,
    Acked = 3,
    Nacked = 4,
}
