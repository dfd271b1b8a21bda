//! Checks of a Gateway API Gateway and of a BackendTLSPolicy.

use std::net::IpAddr;

use super::lists::distinct;
use crate::objects::gateway_api::{
    Address, BackendTlsPolicy, Gateway, IP_ADDRESS, ListenerSpec, ListenerTls, TlsMode,
};
use crate::objects::{Fault, fault};

pub fn check_gateway(gateway: &Gateway, faults: &mut Vec<Fault>) {
    for (index, Address { r#type, value }) in gateway.addresses.iter().enumerate() {
        if r#type == IP_ADDRESS && !value.is_empty() && value.parse::<IpAddr>().is_err() {
            faults.push(fault(format!("spec.addresses[{index}].value"), "is not an IP address"));
        }
    }
    distinct(faults, "spec.addresses", "value", &gateway.addresses, |it| {
        (!it.value.is_empty()).then_some((&it.r#type, &it.value))
    });
    distinct(faults, "spec.listeners", "name", &gateway.listeners, |it| Some(&it.name));
    distinct(faults, "spec.listeners", "port, protocol and hostname", &gateway.listeners, |it| {
        Some((it.port, &it.protocol, &it.hostname))
    });
    let per_port = &gateway.tls.frontend.per_port;
    distinct(faults, "spec.tls.frontend.perPort", "port", per_port, |it| Some(it.port));
    for (index, listener) in gateway.listeners.iter().enumerate() {
        check_listener(listener, |field, message| {
            faults.push(fault(format!("spec.listeners[{index}].{field}"), message));
        });
    }
}

fn check_listener(listener: &ListenerSpec, mut report: impl FnMut(&str, &str)) {
    if listener.hostname.is_some() && matches!(&*listener.protocol, "TCP" | "UDP") {
        report("hostname", "is not for TCP or UDP");
    }
    match (&*listener.protocol, &listener.tls) {
        ("HTTP" | "TCP" | "UDP", Some(_)) => report("tls", "is only for HTTPS and TLS"),
        ("TLS", None) => report("tls", "is required for the protocol TLS"),
        ("HTTPS", Some(tls)) if tls.mode == TlsMode::Passthrough => {
            report("tls.mode", "must be Terminate for HTTPS; Passthrough needs the protocol TLS");
        }
        (_, Some(ListenerTls { mode: TlsMode::Terminate, certificate_refs, options: None }))
            if certificate_refs.is_empty() =>
        {
            report("tls.certificateRefs", "is required when the mode is Terminate");
        }
        _ => {}
    }
}

pub fn check_tls_policy(policy: &BackendTlsPolicy, faults: &mut Vec<Fault>) {
    distinct(faults, "spec.targetRefs", "target and sectionName", &policy.target_refs, |it| {
        Some((&it.to.group, &it.to.kind, &it.to.name, &it.section_name))
    });
    let validation = &policy.validation;
    if validation.ca_certificate_refs.is_empty() == validation.well_known.is_none() {
        let message = "needs either caCertificateRefs or wellKnownCACertificates, and not both";
        faults.push(fault("spec.validation", message));
    }
    for (index, name) in validation.subject_alt_names.iter().enumerate() {
        let (field, value) =
            if name.r#type == "URI" { ("uri", &name.uri) } else { ("hostname", &name.hostname) };
        if value.is_none() {
            let field = format!("spec.validation.subjectAltNames[{index}].{field}");
            faults.push(fault(field, format!("is required when the type is {}", name.r#type)));
        }
    }
}
