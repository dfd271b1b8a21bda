//! One xDS stream in either mode, which sends only what the test tells it to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tonic::Status;
use tonic::transport::Channel;

use super::messages::{
    Any, ClusterLoadAssignment, DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest,
    DiscoveryResponse, Named, Node, RpcStatus,
};
use super::{Call, connect};
use crate::{DEADLINE, Mode};

pub struct Client {
    pub call: Call,
    /// The node is sent with the next request only.
    pub node: Option<Node>,
    mode: Mode,
    types: BTreeMap<String, Subscription>,
}

#[derive(Clone, Default)]
struct Subscription {
    names: BTreeSet<String>,
    nonce: String,
    version: String,
    /// The versions of the accepted resources.
    held: BTreeMap<String, String>,
    /// Whether this stream has carried a request of the type.
    opened: bool,
}

#[derive(Debug)]
pub struct Response {
    pub type_url: String,
    pub version: String,
    pub nonce: String,
    pub resources: BTreeMap<String, Received>,
    pub removed: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Received {
    /// Empty in the state-of-the-world mode.
    pub version: String,
    pub body: Vec<u8>,
}

impl Client {
    /// An aggregated stream on a connection of its own.
    pub async fn connect(addr: SocketAddr, mode: Mode, id: &str) -> Client {
        Client::aggregated(&connect(addr).await, mode, id)
    }

    pub fn aggregated(channel: &Channel, mode: Mode, id: &str) -> Client {
        let path = match mode {
            Mode::Sotw => {
                "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources"
            }
            Mode::Delta => {
                "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
            }
        };
        Client::on(Call::open(channel, path), mode, id)
    }

    pub fn on(call: Call, mode: Mode, id: &str) -> Client {
        Client {
            call,
            node: Some(Node { id: id.into(), cluster: String::new() }),
            mode,
            types: BTreeMap::new(),
        }
    }

    pub fn in_cluster(mut self, cluster: &str) -> Client {
        self.node.as_mut().expect("no request has been sent yet").cluster = cluster.into();
        self
    }

    /// Makes this new stream report the versions that an earlier one accepted, as a reconnecting proxy does.
    pub fn resuming(mut self, earlier: Client) -> Client {
        let claim = |old: Subscription| Subscription {
            version: old.version,
            held: old.held,
            ..Default::default()
        };
        self.types =
            earlier.types.into_iter().map(|(type_url, old)| (type_url, claim(old))).collect();
        self
    }

    /// Replaces the names wanted of a type. No names, as a type's first request, is the legacy wildcard.
    pub fn subscribe(&mut self, type_url: &str, names: &[impl AsRef<str>]) {
        let names: BTreeSet<String> = names.iter().map(|name| name.as_ref().to_owned()).collect();
        let subscription = self.types.entry(type_url.into()).or_default();
        let before = std::mem::replace(&mut subscription.names, names);
        for dropped in before.difference(&subscription.names) {
            subscription.held.remove(dropped);
        }
        let first = !std::mem::replace(&mut subscription.opened, true);
        if self.mode == Mode::Sotw {
            return self.send_state(type_url, None);
        }
        let request = DeltaDiscoveryRequest {
            node: self.node.take(),
            type_url: type_url.into(),
            resource_names_subscribe: subscription.names.difference(&before).cloned().collect(),
            resource_names_unsubscribe: before.difference(&subscription.names).cloned().collect(),
            initial_resource_versions: if first {
                subscription.held.clone()
            } else {
                BTreeMap::new()
            },
            ..Default::default()
        };
        self.call.send(request.encode_to_vec());
    }

    /// The legacy wildcard.
    pub fn subscribe_to_all(&mut self, type_url: &str) {
        self.subscribe(type_url, &[""; 0]);
    }

    pub fn ack(&mut self, response: &Response) {
        let subscription = self.types.entry(response.type_url.clone()).or_default();
        subscription.version = response.version.clone();
        subscription.held.extend(
            response
                .resources
                .iter()
                .map(|(name, resource)| (name.clone(), resource.version.clone())),
        );
        subscription.held.retain(|name, _| !response.removed.contains(name));
        self.reply(response, None);
    }

    pub fn nack(&mut self, response: &Response, message: &str) {
        self.reply(
            response,
            Some(RpcStatus { code: tonic::Code::InvalidArgument.into(), message: message.into() }),
        );
    }

    /// The next response, unanswered; `None` if none comes in time. Panics if the stream ends.
    pub async fn next_within(&mut self, period: Duration) -> Option<Response> {
        let next = self.try_next_within(period).await?;
        Some(next.unwrap_or_else(|status| panic!("the stream ended: {status}")))
    }

    /// Like `next_within`, but the end of the stream is returned as an error.
    pub async fn try_next_within(&mut self, period: Duration) -> Option<Result<Response, Status>> {
        Some(self.call.receive(period).await?.map(|message| {
            let response = Response::decode(self.mode, message);
            self.types.entry(response.type_url.clone()).or_default().nonce = response.nonce.clone();
            response
        }))
    }

    /// The next response, unanswered, which must be of this type.
    pub async fn expect(&mut self, type_url: &str) -> Response {
        let response =
            self.next_within(DEADLINE).await.unwrap_or_else(|| panic!("no {type_url} was sent"));
        assert_eq!(response.type_url, type_url, "got {:?}", response.names());
        response
    }

    /// Like `expect`, and acknowledges it.
    pub async fn accept(&mut self, type_url: &str) -> Response {
        let response = self.expect(type_url).await;
        self.ack(&response);
        response
    }

    /// Nothing arrives for a second, and the stream stays open.
    pub async fn expect_silence(&mut self) {
        if let Some(response) = self.next_within(Duration::from_secs(1)).await {
            panic!(
                "unexpected {}: {:?}, removing {:?}",
                response.type_url,
                response.names(),
                response.removed
            );
        }
    }

    fn reply(&mut self, response: &Response, error_detail: Option<RpcStatus>) {
        if self.mode == Mode::Sotw {
            return self.send_state(&response.type_url, error_detail);
        }
        let (type_url, response_nonce) = (response.type_url.clone(), response.nonce.clone());
        let request =
            DeltaDiscoveryRequest { type_url, response_nonce, error_detail, ..Default::default() };
        self.call.send(request.encode_to_vec());
    }

    fn send_state(&mut self, type_url: &str, error_detail: Option<RpcStatus>) {
        let subscription = &self.types[type_url];
        let request = DiscoveryRequest {
            version_info: subscription.version.clone(),
            node: self.node.take(),
            resource_names: subscription.names.iter().cloned().collect(),
            type_url: type_url.into(),
            response_nonce: subscription.nonce.clone(),
            error_detail,
        };
        self.call.send(request.encode_to_vec());
    }
}

impl Response {
    /// The names of the resources, sorted.
    pub fn names(&self) -> Vec<&str> {
        self.resources.keys().map(String::as_str).collect()
    }

    /// How many hosts an assignment in this response has.
    pub fn hosts(&self, service: &str) -> usize {
        let assignment =
            ClusterLoadAssignment::decode(&*self.resources[service].body).expect("an assignment");
        assignment.endpoints.iter().map(|locality| locality.lb_endpoints.len()).sum()
    }

    fn decode(mode: Mode, message: Bytes) -> Response {
        let (type_url, version, nonce, removed, listed): (_, _, _, _, Vec<_>) = match mode {
            Mode::Sotw => {
                let response = DiscoveryResponse::decode(message).expect("a discovery response");
                let named = |any: Any| {
                    let name = Named::decode(&*any.value).expect("a resource").name;
                    (name, Received { version: String::new(), body: any.value })
                };
                (
                    response.type_url,
                    response.version_info,
                    response.nonce,
                    Vec::new(),
                    response.resources.into_iter().map(named).collect(),
                )
            }
            Mode::Delta => {
                let response =
                    DeltaDiscoveryResponse::decode(message).expect("a delta discovery response");
                let listed = response.resources.into_iter().map(|resource| {
                    let body = resource.resource.unwrap_or_default().value;
                    (resource.name, Received { version: resource.version, body })
                });
                (
                    response.type_url,
                    response.system_version_info,
                    response.nonce,
                    response.removed_resources,
                    listed.collect(),
                )
            }
        };
        let count = listed.len();
        let resources = BTreeMap::from_iter(listed);
        assert_eq!(resources.len(), count, "a {type_url} response names a resource twice");
        Response { type_url, version, nonce, resources, removed }
    }
}
