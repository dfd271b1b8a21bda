//! A Service's hosts: EndpointSlices, and the older Endpoints, which has its Service's name.

use std::net::IpAddr;

use serde::Deserialize;

use super::service::is_tcp_protocol;
use crate::objects::names::Labels;

/// Also used for a subset of an Endpoints, whose `addresses` are its ready endpoints.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EndpointSlice {
    #[serde(alias = "addresses")]
    pub endpoints: Vec<Endpoint>,
    pub address_type: String,
    pub ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Endpoint {
    pub zone: String,
    pub addresses: Vec<String>,
    /// Stands in place of `addresses` in an Endpoints.
    pub ip: String,
    pub conditions: Conditions,
    pub target_ref: TargetRef,
}

#[derive(Default, Deserialize)]
pub struct Conditions {
    pub ready: Option<bool>,
    pub serving: Option<bool>,
    pub terminating: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TargetRef {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub name: String,
    pub port: Option<u16>,
    pub protocol: Option<String>,
}

impl EndpointSlice {
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

    /// The name of the Service that the slice belongs to.
    pub fn service(labels: &Labels) -> Option<&str> {
        labels.get(EndpointSlice::SERVICE_LABEL).map(String::as_str)
    }

    /// The port on which the slice's hosts serve the Service's port of this name.
    pub fn port(&self, name: &str) -> Option<u16> {
        let is_tcp = |port: &&Port| is_tcp_protocol(port.protocol.as_deref());
        self.ports.iter().filter(is_tcp).find(|port| port.name == name)?.port
    }
}

impl Endpoint {
    /// Kubernetes gives no meaning to the addresses after the first.
    pub fn address(&self) -> Option<IpAddr> {
        self.addresses.first().unwrap_or(&self.ip).parse().ok()
    }

    pub fn is_ready(&self) -> bool {
        self.conditions.ready.unwrap_or(self.conditions.terminating != Some(true))
    }

    /// Whether the endpoint is shutting down but still answers.
    pub fn is_draining(&self) -> bool {
        self.conditions.serving == Some(true) && self.conditions.terminating == Some(true)
    }

    /// The namespace and name of the endpoint's Pod. `namespace` is the slice's.
    pub fn pod<'a>(&'a self, namespace: &'a str) -> Option<(&'a str, &'a str)> {
        let TargetRef { kind, namespace: given, name } = &self.target_ref;
        let namespace = if given.is_empty() { namespace } else { given };
        (matches!(kind.as_str(), "Pod" | "") && !name.is_empty()).then_some((namespace, name))
    }
}

const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const CONTROLLERS: [&str; 2] =
    ["endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"];

#[derive(Deserialize)]
pub struct Endpoints {
    #[serde(default)]
    pub subsets: Vec<EndpointSlice>,
}

impl Endpoints {
    /// Whether an EndpointSlice of the same Service replaces this Endpoints object. Only the slice then counts, so that
    /// a stale copy brings no removed host back.
    pub fn is_superseded(labels: &Labels, slice_labels: &Labels) -> bool {
        let manager = slice_labels.get(MANAGED_BY);
        labels.get(SKIP_MIRROR).is_some_and(|value| value == "true")
            || manager.is_some_and(|name| CONTROLLERS.contains(&name.as_str()))
    }
}
