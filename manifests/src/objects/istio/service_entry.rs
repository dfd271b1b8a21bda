//! ServiceEntry and WorkloadEntry: services and hosts that Kubernetes does not know.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use serde::Deserialize;

use super::values::{Export, Labels, check_subnets, fault};
use crate::objects::kind::Kind;
use crate::objects::names::is_name;
use crate::objects::spec::{Fault, Spec};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceEntry {
    pub hosts: Vec<String>,
    pub addresses: Vec<String>,
    pub ports: Vec<EntryPort>,
    pub endpoints: Vec<WorkloadEntry>,
    pub export_to: Export,
    pub subject_alt_names: Vec<String>,
    resolution: Resolution,
    workload_selector: Option<WorkloadSelector>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Resolution {
    Static,
    Dns,
    DnsRoundRobin,
    #[default]
    #[serde(other)]
    None,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EntryPort {
    pub number: u16,
    pub name: String,
    pub protocol: String,
    target_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadSelector {
    labels: Labels,
}

/// Also one of a ServiceEntry's own endpoints.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkloadEntry {
    pub address: String,
    pub ports: BTreeMap<String, u16>,
    pub labels: Labels,
    /// `REGION/ZONE/SUBZONE`, or the start of that.
    pub locality: String,
    pub weight: u32,
}

impl ServiceEntry {
    pub fn selector(&self) -> Option<&Labels> {
        self.workload_selector.as_ref().map(|it| &it.labels)
    }

    /// Selected workloads are live endpoints, whatever the entry says.
    pub fn resolution(&self) -> Resolution {
        if self.selector().is_some() { Resolution::Static } else { self.resolution }
    }
}

impl EntryPort {
    /// Where a workload serves it. Without one it is the entry's host that does.
    pub fn target(&self, workload: Option<&WorkloadEntry>) -> u16 {
        let default = if self.target_port == 0 { self.number } else { self.target_port };
        workload.and_then(|it| it.ports.get(&self.name).copied()).unwrap_or(default)
    }
}

impl WorkloadEntry {
    pub fn is_socket_file(&self) -> bool {
        self.address.starts_with("unix:")
    }

    fn address_fault(&self, may_be_name: bool) -> Option<&'static str> {
        let name = self.address.strip_suffix('.').unwrap_or(&self.address).to_ascii_lowercase();
        let is_dns_name = is_name(&name.replace('_', "a")) && name.contains(char::is_alphabetic);
        match (is_dns_name, may_be_name) {
            _ if self.is_socket_file() || self.address.parse::<IpAddr>().is_ok() => None,
            (true, true) => None,
            (true, false) => Some("is a host name, which needs `resolution: DNS`"),
            (false, _) => Some("expected an IP address or a host name, without a port"),
        }
    }
}

impl Spec for ServiceEntry {
    const KIND: Kind = Kind::ServiceEntry;

    fn check(&self, faults: &mut Vec<Fault>) {
        let by_dns = matches!(self.resolution(), Resolution::Dns | Resolution::DnsRoundRobin);
        for (at, host) in self.hosts.iter().enumerate() {
            if host == "*" {
                faults.push(fault(format!("spec.hosts[{at}]"), "cannot be `*` alone"));
            } else if host.starts_with('*') && by_dns && self.endpoints.is_empty() {
                let message = "is a wildcard, which DNS cannot resolve; give endpoints, or `resolution: NONE`";
                faults.push(fault(format!("spec.hosts[{at}]"), message));
            }
        }
        check_subnets(&self.addresses, "spec.addresses", faults);
        let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
        for (at, port) in self.ports.iter().enumerate() {
            if !numbers.insert(port.number) || !(port.name.is_empty() || names.insert(&port.name)) {
                faults.push(fault(
                    format!("spec.ports[{at}]"),
                    "has the number or name of an earlier port",
                ));
            }
        }
        if self.endpoints.is_empty() {
            return;
        }
        if self.selector().is_some() {
            faults
                .push(fault("spec.endpoints", "endpoints and workloadSelector exclude each other"));
        } else if self.resolution == Resolution::None {
            faults.push(fault(
                "spec.endpoints",
                "would not be used; set `resolution` to STATIC or DNS",
            ));
        }
        for (at, endpoint) in self.endpoints.iter().enumerate() {
            if let Some(message) = endpoint.address_fault(self.resolution != Resolution::Static) {
                faults.push(fault(format!("spec.endpoints[{at}].address"), message));
            }
            for name in endpoint.ports.keys().filter(|name| !names.contains(name)) {
                faults.push(fault(
                    format!("spec.endpoints[{at}].ports.{name}"),
                    "names none of spec.ports",
                ));
            }
        }
    }
}

impl Spec for WorkloadEntry {
    const KIND: Kind = Kind::WorkloadEntry;

    fn check(&self, faults: &mut Vec<Fault>) {
        faults.extend(self.address_fault(true).map(|message| fault("spec.address", message)));
    }
}
