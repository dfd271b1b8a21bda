//! Checks of a ServiceEntry and of a WorkloadEntry.

use std::collections::HashSet;
use std::net::IpAddr;

use super::lists::check_subnets;
use crate::objects::istio::{Resolution, ServiceEntry, WorkloadEntry};
use crate::objects::{FieldErrors, is_name};

pub fn check(entry: &ServiceEntry, errors: &mut FieldErrors) {
    let by_dns = matches!(entry.resolution(), Resolution::Dns | Resolution::DnsRoundRobin);
    for (at, host) in entry.hosts.iter().enumerate() {
        if host == "*" {
            errors.add(format!("spec.hosts[{at}]"), "cannot be `*` alone");
        } else if host.starts_with('*') && by_dns && entry.endpoints.is_empty() {
            let message =
                "is a wildcard, which DNS cannot resolve; give endpoints, or `resolution: NONE`";
            errors.add(format!("spec.hosts[{at}]"), message);
        }
    }
    check_subnets(&entry.addresses, "spec.addresses", errors);
    let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
    for (at, port) in entry.ports.iter().enumerate() {
        if !numbers.insert(port.number) || !(port.name.is_empty() || names.insert(&port.name)) {
            errors.add(format!("spec.ports[{at}]"), "has the number or name of an earlier port");
        }
    }
    if entry.endpoints.is_empty() {
        return;
    }
    if entry.selector().is_some() {
        errors.add("spec.endpoints", "endpoints and workloadSelector exclude each other");
    } else if entry.resolution == Resolution::None {
        errors.add("spec.endpoints", "would not be used; set `resolution` to STATIC or DNS");
    }
    for (at, endpoint) in entry.endpoints.iter().enumerate() {
        if let Some(message) = address_error(endpoint, entry.resolution != Resolution::Static) {
            errors.add(format!("spec.endpoints[{at}].address"), message);
        }
        for name in endpoint.ports.keys().filter(|name| !names.contains(name)) {
            errors.add(format!("spec.endpoints[{at}].ports.{name}"), "names none of spec.ports");
        }
    }
}

pub fn check_workload_entry(workload: &WorkloadEntry, errors: &mut FieldErrors) {
    errors.add_if("spec.address", address_error(workload, true));
}

fn address_error(workload: &WorkloadEntry, may_be_name: bool) -> Option<&'static str> {
    let name = workload.address.strip_suffix('.').unwrap_or(&workload.address).to_ascii_lowercase();
    let is_dns_name = is_name(&name.replace('_', "a")) && name.contains(char::is_alphabetic);
    match (is_dns_name, may_be_name) {
        _ if workload.is_socket_file() || workload.address.parse::<IpAddr>().is_ok() => None,
        (true, true) => None,
        (true, false) => Some("is a host name, which needs `resolution: DNS`"),
        (false, _) => Some("expected an IP address or a host name, without a port"),
    }
}
