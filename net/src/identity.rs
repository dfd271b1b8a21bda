//! The identity in a verified certificate.

use std::time::{Duration, SystemTime};

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

/// The DNS name that makes a certificate a replica's. Replicas and proxies check for it instead of the address that
/// they dialled: addresses may change, and a proxy's certificate from the same CA must not pass for a replica's.
pub const MEMBER_NAME: &str = "replica.chancery.internal";
/// A handshake refuses a chain with more issuers than this.
const MAX_ISSUERS: usize = 8;

#[derive(Debug)]
pub struct Identity {
    /// Each DNS name; each SPIFFE id, whole and as its path.
    names: Box<[Box<str>]>,
    is_member: bool,
    /// The earliest expiry of the certificate and its issuers.
    pub expires: SystemTime,
}

impl Identity {
    /// `chain` starts with the holder's certificate.
    pub(crate) fn of(
        chain: &[CertificateDer<'_>],
        roots: &[CertificateDer<'_>],
    ) -> Result<Identity, String> {
        let (certificate, intermediates) = chain.split_first().ok_or("there is no certificate")?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).map_err(|error| error.to_string())?;
        let alternatives = parsed.subject_alternative_name().map_err(|error| error.to_string())?;
        let (mut names, mut is_member) = (Vec::new(), false);
        for name in alternatives.iter().flat_map(|extension| &extension.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => {
                    is_member |= name == MEMBER_NAME;
                    names.push(name.into());
                }
                GeneralName::URI(uri) => {
                    let id = uri.strip_prefix("spiffe://").and_then(|id| id.split_once('/'));
                    let Some((_, path)) = id else { continue };
                    names.push(uri.into());
                    names.extend(percent_decode_str(path).decode_utf8().ok().map(Box::from));
                }
                _ => {}
            }
        }
        let seconds = earliest_expiry(&parsed, intermediates, roots).try_into().unwrap_or(0);
        let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        Ok(Identity { names: names.into(), is_member, expires })
    }

    /// The time until the certificate expires.
    pub fn time_left(&self) -> Duration {
        self.expires.duration_since(SystemTime::now()).unwrap_or_default()
    }

    pub fn is_member(&self) -> bool {
        self.is_member
    }

    /// Names match exactly: no wildcard, no prefix and no other letter case. A replica holds everything anyway.
    pub fn may_get(&self, snapshot: &str) -> bool {
        self.is_member || self.names.iter().any(|name| **name == *snapshot)
    }
}

/// The first expiry on the way from a verified certificate to its root, in Unix seconds.
fn earliest_expiry(
    leaf: &X509Certificate<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
) -> i64 {
    fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
        x509_parser::parse_x509_certificate(der).ok().map(|(_, parsed)| parsed)
    }
    fn expiry(certificate: &X509Certificate<'_>) -> i64 {
        certificate.validity().not_after.timestamp()
    }
    // The chain was accepted, so it does not depend on an expired intermediate. A root's dates were not checked.
    let usable =
        intermediates.iter().filter_map(parse).filter(|issuer| issuer.validity().is_valid());
    let issuers: Vec<_> = usable.chain(roots.iter().filter_map(parse)).collect();
    let (mut earliest, mut wanted) = (expiry(leaf), leaf.issuer().as_raw());
    for _ in 0..MAX_ISSUERS {
        let named = issuers.iter().filter(|issuer| issuer.subject().as_raw() == wanted);
        let Some(issuer) = named.max_by_key(|issuer| expiry(issuer)) else { break };
        (earliest, wanted) = (earliest.min(expiry(issuer)), issuer.issuer().as_raw());
    }
    earliest
}
