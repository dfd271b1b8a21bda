//! A small CA, for clusters that have none.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, Error, ExtendedKeyUsagePurpose,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use rustls::pki_types::DnsName;
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;

use crate::MEMBER_NAME;

const CA_LIFETIME: Duration = Duration::from_secs(3650 * 86_400);
/// Certificates are valid from this long ago, for machines whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);
const SPIFFE_PREFIX: &str = "spiffe://chancery/";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub struct Pem {
    pub certificate: String,
    pub key: String,
}

pub enum Subject<'a> {
    /// `hosts` are the names and addresses under which the command line and gRPC clients reach it.
    Member {
        name: &'a str,
        hosts: &'a [String],
    },
    Proxy {
        snapshots: &'a [String],
    },
}

pub struct Authority(Issuer<'static, KeyPair>);

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), OffsetDateTime::now_utc());
    params.distinguished_name = DistinguishedName::new();
    // X.509 allows 64 characters. Nothing is decided by this name.
    let common_name: String = common_name.chars().take(64).collect();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (now - BACKDATING, now + lifetime);
    params
}

/// Envoy, with its default settings as a client, takes no other curve.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Encodes a snapshot's name as a subject alternative name, which `Identity` decodes.
fn snapshot_name(name: &str) -> Result<SanType, Error> {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte));
    Ok(if is_plain && name != MEMBER_NAME && DnsName::try_from(name).is_ok() {
        SanType::DnsName(name.try_into()?)
    } else {
        SanType::URI(format!("{SPIFFE_PREFIX}{}", utf8_percent_encode(name, ESCAPED)).try_into()?)
    })
}

fn host_name(host: &str) -> Result<SanType, Error> {
    match host.parse::<IpAddr>() {
        Ok(address) => Ok(SanType::IpAddress(address)),
        Err(_) => Ok(SanType::DnsName(host.try_into()?)),
    }
}

/// The hosts or the snapshots of a certificate in PEM that [`Authority::issue`] made.
pub fn names_in(certificate: &str) -> Option<Vec<String>> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok()?;
    let parsed = pem.parse_x509().ok()?;
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::URI(uri) => {
            Some(percent_decode_str(uri.strip_prefix(SPIFFE_PREFIX)?).decode_utf8().ok()?.into())
        }
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    };
    let names = parsed.subject_alternative_name().ok()??;
    Some(names.value.general_names.iter().filter_map(text).collect())
}

impl Authority {
    pub fn create() -> Result<Pem, Error> {
        // Two CAs are trusted side by side during a rotation, and TLS libraries look them up by name.
        let name = format!("Chancery CA {}", OffsetDateTime::now_utc().unix_timestamp_nanos());
        let mut params = params(&name, CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = new_key()?;
        Ok(Pem { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn open(ca: &Pem) -> Result<Authority, Error> {
        Issuer::from_ca_cert_pem(&ca.certificate, KeyPair::from_pem(&ca.key)?).map(Authority)
    }

    /// Pass the subject's current `key` to renew its certificate and keep its key file.
    pub fn issue(
        &self,
        subject: &Subject<'_>,
        lifetime: Duration,
        key: Option<&str>,
    ) -> Result<Pem, Error> {
        let mut params;
        match *subject {
            Subject::Member { name, hosts } => {
                params = self::params(&format!("replica {name}"), lifetime);
                let always = [MEMBER_NAME, "localhost", "127.0.0.1", "::1"];
                let hosts = always
                    .into_iter()
                    .chain(hosts.iter().map(String::as_str).filter(|host| !always.contains(host)));
                params.subject_alt_names = hosts.map(host_name).collect::<Result<_, _>>()?;
                params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            }
            Subject::Proxy { snapshots } => {
                params = self::params(&format!("proxy {}", snapshots.join(",")), lifetime);
                params.subject_alt_names =
                    snapshots.iter().map(|name| snapshot_name(name)).collect::<Result<_, _>>()?;
            }
        }
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let key = key.map_or_else(new_key, KeyPair::from_pem)?;
        Ok(Pem { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}
