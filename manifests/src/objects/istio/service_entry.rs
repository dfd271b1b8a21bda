//! ServiceEntry and WorkloadEntry: services and hosts that Kubernetes does not know.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::values::{ExportTo, WorkloadSelector};
use crate::objects::names::Labels;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceEntry {
    pub hosts: Vec<String>,
    pub addresses: Vec<String>,
    pub ports: Vec<EntryPort>,
    pub endpoints: Vec<WorkloadEntry>,
    pub export_to: ExportTo,
    pub subject_alt_names: Vec<String>,
    /// As written. [`ServiceEntry::resolution`] gives the one that applies.
    pub resolution: Resolution,
    pub workload_selector: Option<WorkloadSelector>,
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
    pub target_port: u16,
}

/// Also used for a ServiceEntry's inline endpoints.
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
        self.workload_selector.as_ref().map(|selector| &selector.labels)
    }

    /// An entry with a workload selector has live endpoints, whatever resolution it gives.
    pub fn resolution(&self) -> Resolution {
        if self.selector().is_some() { Resolution::Static } else { self.resolution }
    }
}

impl EntryPort {
    /// The port on which a workload serves this one. Without a workload, it is the port on the entry's own host.
    pub fn target(&self, workload: Option<&WorkloadEntry>) -> u16 {
        let default = if self.target_port == 0 { self.number } else { self.target_port };
        workload.and_then(|workload| workload.ports.get(&self.name).copied()).unwrap_or(default)
    }
}

impl WorkloadEntry {
    pub fn is_socket_file(&self) -> bool {
        self.address.starts_with("unix:")
    }
}
