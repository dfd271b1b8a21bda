//! Checks certificates' dates and keys. A certificate that cannot be parsed is left for the proxy to judge.

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::der_parser::der::parse_der;
use x509_parser::prelude::X509Certificate;
use x509_parser::public_key::PublicKey;
use x509_parser::time::ASN1Time;

use crate::message::format_timestamp;
use crate::problem::printable;

const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE";
/// An issuer's clock may be this far ahead of ours.
const CLOCK_SKEW_SECONDS: i64 = 300;
/// The first byte of a point that gives both its coordinates.
const UNCOMPRESSED: u8 = 4;

/// Why Envoy or its peers would refuse a PEM chain: one of its certificates is out of date, or `key` does not match the
/// first. The message quotes nothing from the input.
pub fn certificate_fault(chain: &[u8], key: Option<&[u8]>, now_ms: u64) -> Option<String> {
    let (chain, now) = (certificates(chain), seconds(now_ms));
    let key = key.and_then(|key| PrivateKeyDer::from_pem_slice(key).ok());
    chain.iter().enumerate().find_map(|(index, der)| {
        let certificate = parse(der)?;
        if index == 0
            && key.as_ref().is_some_and(|key| is_other_key(key.secret_der(), &certificate))
        {
            return Some("the private key does not belong to the first certificate".to_owned());
        }
        let which = match index {
            0 => "the certificate".to_owned(),
            _ => format!("certificate {} of the chain", index + 1),
        };
        let (from, until) = (certificate.validity().not_before, certificate.validity().not_after);
        if until.timestamp() < now {
            Some(format!("{which} expired at {}", format_time(until)))
        } else if from.timestamp() > now + CLOCK_SKEW_SECONDS {
            Some(format!("{which} is not valid before {}", format_time(from)))
        } else {
            None
        }
    })
}

/// Why a PEM bundle of CAs would verify no peer: all have expired. A few expired CAs are common, and harmless.
pub fn authorities_fault(bundle: &[u8], now_ms: u64) -> Option<String> {
    let certificates = certificates(bundle);
    let ends = certificates.iter().map(|der| Some(parse(der)?.validity().not_after));
    let last = ends.collect::<Option<Vec<_>>>()?.into_iter().max_by_key(ASN1Time::timestamp)?;
    let which =
        if certificates.len() == 1 { "the CA certificate" } else { "the last CA certificate" };
    (last.timestamp() < seconds(now_ms))
        .then(|| format!("{which} expired at {}", format_time(last)))
}

/// What a chain or a bundle of CAs within a resource is for, and how long it lasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub field: String,
    pub is_authority: bool,
    pub subject: String,
    pub expires_ms: u64,
}

impl Certificate {
    /// A chain ends with the first of its certificates to expire, and a bundle of CAs with the last.
    pub(crate) fn of(field: String, pem: &[u8], is_authority: bool) -> Option<Certificate> {
        let ders = certificates(pem);
        let all: Vec<_> = ders.iter().filter_map(|der| parse(der)).collect();
        let end = |certificate: &&X509Certificate<'_>| certificate.validity().not_after.timestamp();
        let decisive =
            if is_authority { all.iter().max_by_key(end) } else { all.iter().min_by_key(end) }?;
        let subject =
            printable(&if is_authority { decisive } else { &all[0] }.subject().to_string(), 256);
        Some(Certificate {
            field,
            is_authority,
            subject,
            expires_ms: end(&decisive).max(0) as u64 * 1000,
        })
    }
}

/// Whether an encoded resource may hold a certificate, which is much quicker to tell than decoding it.
pub fn holds_certificate(body: &[u8]) -> bool {
    memchr::memmem::find(body, BEGIN).is_some()
}

/// Why this is not one or more certificates in PEM. The message quotes nothing from the input.
pub(crate) fn pem_fault(pem: &[u8]) -> Option<String> {
    let begun = memchr::memmem::find_iter(pem, BEGIN).count();
    match certificates(pem).iter().take_while(|der| parse(der).is_some()).count() {
        _ if begun == 0 => Some(
            "holds no certificate in PEM, which starts with a line BEGIN CERTIFICATE".to_owned(),
        ),
        whole if whole < begun => Some(format!("certificate {} is damaged or cut off", whole + 1)),
        _ => None,
    }
}

/// The same for a private key without a password.
pub(crate) fn key_pem_fault(pem: &[u8]) -> Option<String> {
    let has = |text: &str| memchr::memmem::find(pem, text.as_bytes()).is_some();
    let why = match PrivateKeyDer::from_pem_slice(pem) {
        Ok(key) if parse_der(key.secret_der()).is_ok() => return None,
        _ if has("ENCRYPTED") => {
            "is encrypted; decrypt it with `openssl pkey`, or give its password in a Secret"
        }
        _ if has("PRIVATE KEY") => "is damaged or cut off",
        _ => "holds no private key in PEM",
    };
    Some(why.to_owned())
}

/// Whether `key` belongs to another certificate. A private key holds a copy of its public key, and searching for that
/// works for every size and curve, which loading the key into a signer does not.
fn is_other_key(key: &[u8], certificate: &X509Certificate<'_>) -> bool {
    let lacks = |public: &[u8]| memchr::memmem::find(key, public).is_none();
    match certificate.public_key().parsed() {
        Ok(PublicKey::RSA(public)) => lacks(public.modulus),
        Ok(PublicKey::EC(point)) => match point.data() {
            point @ [UNCOMPRESSED, ..] => has_public_key(key) && lacks(point),
            _ => false,
        },
        _ => false,
    }
}

/// Whether a private key includes its public key. An RSA key always does. In an EC key it is an optional bit string at
/// the end.
fn has_public_key(key: &[u8]) -> bool {
    const MAX_EC_BYTES: usize = 600;
    let ends_with_bits = |length: u8| {
        let start = key.len().checked_sub(usize::from(length) + 1);
        start.is_some_and(|start| key[start..].starts_with(&[length, 0, UNCOMPRESSED]))
    };
    key.len() > MAX_EC_BYTES || [66, 98, 134].into_iter().any(ends_with_bits)
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

fn seconds(unix_ms: u64) -> i64 {
    (unix_ms / 1000) as i64
}

fn format_time(time: ASN1Time) -> String {
    format_timestamp(i128::from(time.timestamp()) * 1_000_000_000)
}
