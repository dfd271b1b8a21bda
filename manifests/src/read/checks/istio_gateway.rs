//! Checks of an Istio Gateway.

use std::collections::HashSet;
use std::net::IpAddr;

use chancery_proto::reading::{hint, quote};

use super::lists::check_labels;
use crate::objects::FieldErrors;
use crate::objects::istio::{
    CIPHERS, Gateway, PortProtocol, ServerTlsMode, ServerTlsSettings, non_empty,
};

pub const ISTIO_MUTUAL: &str = "ISTIO_MUTUAL is not supported, because Chancery issues no certificates; use MUTUAL or \
    SIMPLE with your own";
const AUTO_PASSTHROUGH: &str =
    "AUTO_PASSTHROUGH is not supported; use PASSTHROUGH with `tls` rules";

pub fn check(gateway: &Gateway, errors: &mut FieldErrors) {
    check_labels(&gateway.selector, "spec.selector", errors);
    let mut names = HashSet::new();
    for (at, server) in gateway.servers.iter().enumerate() {
        let field = |name: &str| format!("spec.servers[{at}].{name}");
        if non_empty(&server.port.name).is_some_and(|name| !names.insert(name)) {
            errors.add(field("port.name"), "is that of an earlier server");
        }
        let is_address = |bind: &str| bind.starts_with("unix:") || bind.parse::<IpAddr>().is_ok();
        if !non_empty(&server.bind).is_none_or(is_address) {
            errors.add(field("bind"), "expected an IP address");
        }
        let message = match (&server.tls, server.port.protocol()) {
            (Some(tls), protocol) => tls_error(tls, protocol),
            (None, PortProtocol::Https | PortProtocol::Tls) => {
                Some("is required for this protocol".to_owned())
            }
            (None, _) => None,
        };
        errors.add_if(field("tls"), message);
    }
    for (at, server) in gateway.servers.iter().enumerate() {
        let message = match server.tls.as_ref().map(|tls| tls.mode) {
            Some(ServerTlsMode::IstioMutual) => ISTIO_MUTUAL,
            Some(ServerTlsMode::AutoPassthrough) => AUTO_PASSTHROUGH,
            _ => continue,
        };
        errors.add(format!("spec.servers[{at}].tls.mode"), message);
    }
}

fn tls_error(tls: &ServerTlsSettings, protocol: PortProtocol) -> Option<String> {
    use ServerTlsMode::{Mutual, OptionalMutual, Passthrough, Simple};
    let has_credential = tls.credentials().next().is_some();
    let has_certificate = has_credential || tls.files().next().is_some();
    let has_trust = has_credential
        || !tls.ca_certificates.is_empty()
        || !tls.ca_cert_credential_name.is_empty();
    let [min, max] = [&tls.min_protocol_version, &tls.max_protocol_version];
    let (known, unknown) = tls.ciphers();
    if let Some(first) = unknown.first().filter(|_| known.is_empty()) {
        let hint = hint(first, CIPHERS).unwrap_or_default();
        return Some(format!("Envoy has none of the cipherSuites, such as {}{hint}", quote(first)));
    }
    let message = match (protocol, tls.mode) {
        (PortProtocol::Http, Passthrough) if !has_certificate => return None,
        (PortProtocol::Http, _) => {
            "a plain HTTP port takes only httpsRedirect; set the protocol to HTTPS"
        }
        (PortProtocol::Tcp | PortProtocol::Udp, _) => "only the protocols HTTPS and TLS take it",
        (_, Simple | Mutual | OptionalMutual) if !has_certificate => {
            "this mode needs credentialName, or serverCertificate and privateKey"
        }
        (_, Mutual | OptionalMutual) if !has_trust => "this mode needs caCertificates",
        (_, Mutual | OptionalMutual) if tls.is_pinned() => {
            "verifyCertificateHash and verifyCertificateSpki are not supported; admit clients by subjectAltNames"
        }
        (_, Mutual | OptionalMutual) if !tls.ca_crl.is_empty() && tls.trust_file().is_none() => {
            "caCrl goes only with caCertificates; in a Secret the revocation list is the key ca.crl"
        }
        _ if min.starts_with("TLSV") && max.starts_with("TLSV") && min > max => {
            "minProtocolVersion is above maxProtocolVersion"
        }
        _ => return None,
    };
    Some(message.to_owned())
}
