//! Checks of a Service, an EndpointSlice and an Endpoints.

use std::collections::HashSet;
use std::net::IpAddr;

use chancery_proto::reading::quote;

use crate::objects::kube::{EndpointSlice, Endpoints, Service, TargetPort};
use crate::objects::{FieldErrors, is_name};

pub fn check_service(service: &Service, errors: &mut FieldErrors) {
    if service.external_name().is_some_and(|name| !is_name(name.strip_suffix('.').unwrap_or(name)))
    {
        errors.add("spec.externalName", "expected a DNS name in lower case");
    }
    let listed = service.cluster_ips.iter().enumerate();
    let listed = listed.map(|(at, ip)| (format!("spec.clusterIPs[{at}]"), ip));
    for (field, ip) in listed.chain([("spec.clusterIP".to_owned(), &service.cluster_ip)]) {
        if !matches!(ip.as_str(), "" | "None") && ip.parse::<IpAddr>().is_err() {
            errors.add(field, "expected an IP address or None");
        }
    }
    let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
    for (at, port) in service.ports.iter().enumerate() {
        let field = |name: &str| format!("spec.ports[{at}].{name}");
        if port.name.is_empty() && service.ports.len() > 1 {
            errors.add(field("name"), "is required when there are several ports");
        } else if !names.insert(&port.name) {
            errors.add(field("name"), "is that of an earlier port");
        }
        if !numbers.insert((port.port, port.protocol.as_deref().unwrap_or("TCP"))) {
            errors.add(field("port"), "is that of an earlier port");
        }
        if matches!(port.target_port, Some(TargetPort::Number(..0 | 65_536..))) {
            errors.add(field("targetPort"), "expected a name, or a number up to 65535");
        }
    }
}

pub fn check_endpoint_slice(slice: &EndpointSlice, errors: &mut FieldErrors) {
    let family = &slice.address_type;
    if family == "FQDN" {
        return;
    }
    for (at, endpoint) in slice.endpoints.iter().enumerate() {
        for (index, address) in endpoint.addresses.iter().enumerate() {
            if !address.parse().is_ok_and(|ip: IpAddr| ip.is_ipv6() == (family == "IPv6")) {
                let message = format!("{} is not an {family} address", quote(address));
                errors.add(format!("endpoints[{at}].addresses[{index}]"), message);
            }
        }
    }
}

pub fn check_endpoints(endpoints: &Endpoints, errors: &mut FieldErrors) {
    for (at, slice) in endpoints.subsets.iter().enumerate() {
        for (index, ip) in slice.endpoints.iter().map(|host| &host.ip).enumerate() {
            if ip.parse::<IpAddr>().is_err() {
                let message = format!("{} is not an IP address", quote(ip));
                errors.add(format!("subsets[{at}].addresses[{index}].ip"), message);
            }
        }
    }
}
