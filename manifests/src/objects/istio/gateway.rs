//! Istio's Gateway: the ports and hosts of the proxies that have certain labels.

use std::collections::HashSet;
use std::net::IpAddr;

use chancery_proto::reading::{hint, quote};
use serde::Deserialize;

use super::values::{Labels, check_labels, fault, given};
use crate::objects::kind::Kind;
use crate::objects::spec::{Fault, Spec};

/// Those that Envoy's TLS library has. One that it lacks would make Envoy reject the listener.
const CIPHERS: [&str; 14] = [
    "ECDHE-ECDSA-AES128-GCM-SHA256",
    "ECDHE-RSA-AES128-GCM-SHA256",
    "ECDHE-ECDSA-AES256-GCM-SHA384",
    "ECDHE-RSA-AES256-GCM-SHA384",
    "ECDHE-ECDSA-CHACHA20-POLY1305",
    "ECDHE-RSA-CHACHA20-POLY1305",
    "ECDHE-ECDSA-AES128-SHA",
    "ECDHE-RSA-AES128-SHA",
    "ECDHE-ECDSA-AES256-SHA",
    "ECDHE-RSA-AES256-SHA",
    "AES128-GCM-SHA256",
    "AES256-GCM-SHA384",
    "AES128-SHA",
    "AES256-SHA",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Gateway {
    pub selector: Labels,
    pub servers: Vec<ServerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerSpec {
    pub port: ServerPort,
    pub bind: String,
    /// Each may start with `NAMESPACE/`.
    pub hosts: Vec<String>,
    pub tls: Option<ServerTlsSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerPort {
    pub number: u16,
    pub name: String,
    protocol: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortProtocol {
    Http,
    Https,
    Tls,
    Tcp,
    Udp,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServerTlsSettings {
    pub https_redirect: bool,
    pub mode: ServerTlsMode,
    pub ca_cert_credential_name: String,
    ca_certificates: String,
    pub ca_crl: String,
    pub subject_alt_names: Vec<String>,
    verify_certificate_spki: Vec<String>,
    verify_certificate_hash: Vec<String>,
    pub min_protocol_version: String,
    pub max_protocol_version: String,
    cipher_suites: Vec<String>,
    credential_name: String,
    credential_names: Vec<String>,
    #[serde(flatten)]
    files: CertificateFiles,
    tls_certificates: Vec<CertificateFiles>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct CertificateFiles {
    server_certificate: String,
    private_key: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ServerTlsMode {
    #[default]
    Passthrough,
    Simple,
    Mutual,
    OptionalMutual,
    AutoPassthrough,
    IstioMutual,
}

impl ServerPort {
    pub fn protocol(&self) -> PortProtocol {
        match &*self.protocol.to_ascii_uppercase() {
            "HTTP" | "HTTP2" | "GRPC" | "GRPC-WEB" => PortProtocol::Http,
            "HTTPS" => PortProtocol::Https,
            "TLS" => PortProtocol::Tls,
            "UDP" => PortProtocol::Udp,
            _ => PortProtocol::Tcp,
        }
    }
}

impl ServerTlsSettings {
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        self.credential_names.iter().chain([&self.credential_name]).filter_map(|it| given(it))
    }

    /// The paths of each certificate and its key.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.tls_certificates.iter().chain([&self.files]);
        all.filter_map(|it| given(&it.server_certificate).zip(given(&it.private_key)))
    }

    /// The path of the clients' authorities, unless a Secret has them.
    pub fn trust_file(&self) -> Option<&str> {
        let by_secret = self.credentials().chain(given(&self.ca_cert_credential_name)).next();
        given(&self.ca_certificates).filter(|_| by_secret.is_none())
    }

    pub fn is_pinned(&self) -> bool {
        !self.verify_certificate_hash.is_empty() || !self.verify_certificate_spki.is_empty()
    }

    /// Those that Envoy has, and the others. Files often list some that it has since dropped.
    pub fn ciphers(&self) -> (Vec<String>, Vec<String>) {
        let mut seen = HashSet::new();
        let distinct = self.cipher_suites.iter().filter(|it| seen.insert(*it)).cloned();
        distinct.partition(|it| CIPHERS.contains(&it.as_str()))
    }

    fn fault(&self, protocol: PortProtocol) -> Option<String> {
        use ServerTlsMode::{Mutual, OptionalMutual, Passthrough, Simple};
        let has_credential = self.credentials().next().is_some();
        let has_certificate = has_credential || self.files().next().is_some();
        let has_trust = has_credential
            || !self.ca_certificates.is_empty()
            || !self.ca_cert_credential_name.is_empty();
        let [min, max] = [&self.min_protocol_version, &self.max_protocol_version];
        let (known, unknown) = self.ciphers();
        if let Some(first) = unknown.first().filter(|_| known.is_empty()) {
            let hint = hint(first, CIPHERS).unwrap_or_default();
            return Some(format!(
                "Envoy has none of the cipherSuites, such as {}{hint}",
                quote(first)
            ));
        }
        let message = match (protocol, self.mode) {
            (PortProtocol::Http, Passthrough) if !has_certificate => return None,
            (PortProtocol::Http, _) => {
                "a plain HTTP port takes only httpsRedirect; set the protocol to HTTPS"
            }
            (PortProtocol::Tcp | PortProtocol::Udp, _) => {
                "only the protocols HTTPS and TLS take it"
            }
            (_, Simple | Mutual | OptionalMutual) if !has_certificate => {
                "this mode needs credentialName, or serverCertificate and privateKey"
            }
            (_, Mutual | OptionalMutual) if !has_trust => "this mode needs caCertificates",
            (_, Mutual | OptionalMutual) if self.is_pinned() => {
                "verifyCertificateHash and verifyCertificateSpki are not supported; admit clients by subjectAltNames"
            }
            (_, Mutual | OptionalMutual)
                if !self.ca_crl.is_empty() && self.trust_file().is_none() =>
            {
                "caCrl goes only with caCertificates; in a Secret the revocation list is the key ca.crl"
            }
            _ if min.starts_with("TLSV") && max.starts_with("TLSV") && min > max => {
                "minProtocolVersion is above maxProtocolVersion"
            }
            _ => return None,
        };
        Some(message.to_owned())
    }
}

impl Spec for Gateway {
    const KIND: Kind = Kind::IstioGateway;

    fn check(&self, faults: &mut Vec<Fault>) {
        check_labels(&self.selector, "spec.selector", faults);
        let mut names = HashSet::new();
        for (at, server) in self.servers.iter().enumerate() {
            let field = |name: &str| format!("spec.servers[{at}].{name}");
            if given(&server.port.name).is_some_and(|name| !names.insert(name)) {
                faults.push(fault(field("port.name"), "is that of an earlier server"));
            }
            let is_address =
                |bind: &str| bind.starts_with("unix:") || bind.parse::<IpAddr>().is_ok();
            if !given(&server.bind).is_none_or(is_address) {
                faults.push(fault(field("bind"), "expected an IP address"));
            }
            let message = match (&server.tls, server.port.protocol()) {
                (Some(tls), protocol) => tls.fault(protocol),
                (None, PortProtocol::Https | PortProtocol::Tls) => {
                    Some("is required for this protocol".to_owned())
                }
                (None, _) => None,
            };
            faults.extend(message.map(|message| fault(field("tls"), message)));
        }
    }
}
