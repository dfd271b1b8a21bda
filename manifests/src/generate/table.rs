//! Assembles a route table from encoded routes, so that changing one route of thousands encodes only that one.
//!
//! These messages have the field numbers of Envoy's, with bytes in place of nested messages.

use bytes::Bytes;
use chancery_proto::Kind;
use prost::Message;
use serde_json::{Value, json};

use super::forward::RandomRange;
use super::{encode, route};
use crate::model::{MAX_BODY_BYTES, Route, RouteTable};

#[derive(Message)]
struct RouteConfiguration {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    virtual_hosts: Vec<VirtualHost>,
    #[prost(message, optional, tag = "11")]
    max_direct_response_body_size_bytes: Option<u32>,
    #[prost(bool, tag = "14")]
    ignore_port_in_host_matching: bool,
}

#[derive(Message)]
struct VirtualHost {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, repeated, tag = "2")]
    domains: Vec<String>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    routes: Vec<Bytes>,
}

pub struct EncodedRoute {
    pub routes: Vec<Bytes>,
    /// Why the route could not be encoded. It then fails its requests or, if the fault is in the match, is left out.
    pub fault: Option<String>,
}

pub fn encode_route(route: &Route) -> EncodedRoute {
    let encode = |routes: Vec<Value>| {
        let table = json!({"name": "-", "virtual_hosts": [{"name": "-", "domains": ["*"], "routes": routes}]});
        let body = encode::resource(Kind::Route, table)?.body;
        let table = RouteConfiguration::decode(body).map_err(|error| error.to_string())?;
        Ok::<_, String>(table.virtual_hosts.into_iter().flat_map(|host| host.routes).collect())
    };
    match encode(route::routes(route, RandomRange::ALL)) {
        Ok(routes) => EncodedRoute { routes, fault: None },
        Err(fault) => EncodedRoute {
            routes: encode(vec![route::refusal(route)]).unwrap_or_default(),
            fault: Some(fault.replace("virtual_hosts[0].routes[0].", "")),
        },
    }
}

/// `routes` has the encoded routes of each of the table's virtual hosts.
pub fn assemble(table: &RouteTable, routes: Vec<Vec<Bytes>>) -> Bytes {
    let hosts = table.hosts.iter().zip(routes).filter(|(host, _)| !host.domains.is_empty());
    let hosts = hosts.map(|(host, routes)| VirtualHost {
        name: host.name.clone(),
        domains: host.domains.clone(),
        routes,
    });
    let configuration = RouteConfiguration {
        name: table.name.clone(),
        virtual_hosts: hosts.collect(),
        max_direct_response_body_size_bytes: Some(MAX_BODY_BYTES as u32),
        ignore_port_in_host_matching: table.ignore_port,
    };
    configuration.encode_to_vec().into()
}
