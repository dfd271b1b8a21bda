//! Istio's Gateway: the ports and hosts of the proxies that have certain labels.

use itertools::Itertools;
use serde::Deserialize;

use super::values::non_empty;
use crate::objects::names::Labels;

/// The ciphers of Envoy's TLS library. Any other would make Envoy reject the listener.
pub const CIPHERS: [&str; 14] = [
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
    pub protocol: String,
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
    pub ca_certificates: String,
    pub ca_crl: String,
    pub subject_alt_names: Vec<String>,
    pub verify_certificate_spki: Vec<String>,
    pub verify_certificate_hash: Vec<String>,
    pub min_protocol_version: String,
    pub max_protocol_version: String,
    pub cipher_suites: Vec<String>,
    pub credential_name: String,
    pub credential_names: Vec<String>,
    #[serde(flatten)]
    pub files: CertificateFiles,
    pub tls_certificates: Vec<CertificateFiles>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CertificateFiles {
    pub server_certificate: String,
    pub private_key: String,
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
        let names = self.credential_names.iter().chain([&self.credential_name]);
        names.filter_map(|name| non_empty(name))
    }

    /// The paths of each certificate and its key.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.tls_certificates.iter().chain([&self.files]);
        all.filter_map(|files| {
            non_empty(&files.server_certificate).zip(non_empty(&files.private_key))
        })
    }

    /// The path of the clients' authorities, unless a Secret has them.
    pub fn trust_file(&self) -> Option<&str> {
        let by_secret = self.credentials().chain(non_empty(&self.ca_cert_credential_name)).next();
        non_empty(&self.ca_certificates).filter(|_| by_secret.is_none())
    }

    pub fn is_pinned(&self) -> bool {
        !self.verify_certificate_hash.is_empty() || !self.verify_certificate_spki.is_empty()
    }

    /// Splits the listed ciphers into those that Envoy has and the rest. Files often list some that it has since
    /// dropped.
    pub fn ciphers(&self) -> (Vec<String>, Vec<String>) {
        self.cipher_suites
            .iter()
            .unique()
            .cloned()
            .partition(|name| CIPHERS.contains(&name.as_str()))
    }
}
