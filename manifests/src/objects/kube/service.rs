//! A Service: a name and its ports.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use serde::Deserialize;

use crate::objects::kind::Kind;
use crate::objects::names::is_name;
use crate::objects::spec::{Fault, Spec};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Service {
    pub ports: Vec<ServicePort>,
    /// Picks WorkloadEntries. Pods come by way of EndpointSlices.
    pub selector: BTreeMap<String, String>,
    r#type: String,
    external_name: String,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    ip_families: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default)]
    pub name: String,
    pub port: u16,
    pub app_protocol: Option<String>,
    pub target_port: Option<TargetPort>,
    protocol: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum TargetPort {
    Number(i64),
    Name(String),
}

impl ServicePort {
    pub fn is_tcp(&self) -> bool {
        is_tcp_protocol(self.protocol.as_deref())
    }
}

impl Service {
    /// The DNS name that it stands for, if it is of that type.
    pub fn external_name(&self) -> Option<&str> {
        (self.r#type == "ExternalName").then_some(&self.external_name)
    }

    /// None for a headless one, or for one that no cluster has given an address yet. One may come twice.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.cluster_ips.iter().chain([&self.cluster_ip]).filter_map(|it| it.parse().ok())
    }

    pub fn prefers_ipv6(&self) -> bool {
        self.ip_families.first().is_some_and(|it| it == "IPv6")
    }
}

impl Spec for Service {
    const KIND: Kind = Kind::Service;

    fn check(&self, faults: &mut Vec<Fault>) {
        let mut fault = |field: String, message: &str| {
            faults.push(Fault { field, message: message.to_owned() })
        };
        if self.external_name().is_some_and(|name| !is_name(name.strip_suffix('.').unwrap_or(name)))
        {
            fault("spec.externalName".to_owned(), "expected a DNS name in lower case");
        }
        let listed = self
            .cluster_ips
            .iter()
            .enumerate()
            .map(|(at, ip)| (format!("spec.clusterIPs[{at}]"), ip));
        for (field, ip) in listed.chain([("spec.clusterIP".to_owned(), &self.cluster_ip)]) {
            if !matches!(ip.as_str(), "" | "None") && ip.parse::<IpAddr>().is_err() {
                fault(field, "expected an IP address or None");
            }
        }
        let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
        for (at, port) in self.ports.iter().enumerate() {
            if port.name.is_empty() && self.ports.len() > 1 {
                fault(format!("spec.ports[{at}].name"), "is required when there are several ports");
            } else if !names.insert(&port.name) {
                fault(format!("spec.ports[{at}].name"), "is that of an earlier port");
            }
            if !numbers.insert((port.port, port.protocol.as_deref().unwrap_or("TCP"))) {
                fault(format!("spec.ports[{at}].port"), "is that of an earlier port");
            }
            if matches!(port.target_port, Some(TargetPort::Number(number)) if u16::try_from(number).is_err())
            {
                fault(
                    format!("spec.ports[{at}].targetPort"),
                    "expected a name, or a number up to 65535",
                );
            }
        }
    }
}

/// Of a port's `protocol` field.
pub fn is_tcp_protocol(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|it| it == "TCP")
}
