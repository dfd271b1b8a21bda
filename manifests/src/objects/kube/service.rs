//! A Service, and the kinds of which only the labels are used.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Service {
    pub ports: Vec<ServicePort>,
    /// Selects WorkloadEntries. Pods come only through EndpointSlices.
    pub selector: BTreeMap<String, String>,
    pub r#type: String,
    pub external_name: String,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    pub ip_families: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default)]
    pub name: String,
    pub port: u16,
    pub app_protocol: Option<String>,
    pub target_port: Option<TargetPort>,
    pub protocol: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum TargetPort {
    Number(i64),
    Name(String),
}

impl ServicePort {
    /// The text that tells which application protocol the port speaks.
    pub fn protocol_hint(&self) -> &str {
        self.app_protocol.as_deref().unwrap_or(&self.name)
    }

    pub fn is_tcp(&self) -> bool {
        is_tcp_protocol(self.protocol.as_deref())
    }
}

impl Service {
    /// The DNS name of an ExternalName Service.
    pub fn external_name(&self) -> Option<&str> {
        (self.r#type == "ExternalName").then_some(&self.external_name)
    }

    /// The cluster IPs, perhaps with a duplicate. A headless Service has none, nor has one that was not yet assigned
    /// any.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.cluster_ips.iter().chain([&self.cluster_ip]).filter_map(|text| text.parse().ok())
    }

    pub fn prefers_ipv6(&self) -> bool {
        self.ip_families.first().is_some_and(|value| value == "IPv6")
    }
}

/// A port without a `protocol` is TCP.
pub fn is_tcp_protocol(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|value| value == "TCP")
}

#[derive(Deserialize)]
pub struct Namespace {}

#[derive(Deserialize)]
pub struct Pod {}

pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
