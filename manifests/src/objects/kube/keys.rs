//! Secrets and ConfigMaps, as far as they hold certificates.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

pub const CHAIN: [&str; 2] = ["tls.crt", "cert"];
pub const KEY: [&str; 2] = ["tls.key", "key"];
pub const REVOKED: [&str; 2] = ["ca.crl", "crl"];
pub const AUTHORITIES: [&str; 2] = ["ca.crt", "cacert"];

#[derive(Deserialize)]
pub struct Secret {
    /// In base64.
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct ConfigMap {
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

/// Envoy refuses every certificate of an authority whose list is out of date.
pub fn revocation_fault(pem: &[u8], now_ms: u64) -> Option<String> {
    CertificateRevocationListDer::pem_slice_iter(pem).map_while(Result::ok).find_map(|der| {
        let until = x509_parser::parse_x509_crl(&der).ok()?.1.next_update()?.timestamp();
        let until = Duration::from_secs(until.try_into().unwrap_or(0));
        (until < Duration::from_millis(now_ms)).then(|| {
            let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + until);
            format!("the revocation list expired at {time}")
        })
    })
}
