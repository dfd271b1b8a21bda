//! Who a verified certificate says that its holder is.

use std::time::{Duration, SystemTime};

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

/// The DNS name that makes a certificate a replica's. Replicas and proxies check for it instead of the address that
/// they dialled: addresses may change, and a proxy's certificate from the same CA must not pass for a replica's.
pub const MEMBER_NAME: &str = "replica.chancery.internal";
/// More issuers above a certificate than this are refused in a handshake.
const MAX_ISSUERS: usize = 8;

#[derive(Debug)]
pub struct Identity {
    /// Each DNS name; each SPIFFE id, whole and as its path.
    names: Box<[Box<str>]>,
    is_member: bool,
    /// When the certificate expires, or before that one of its issuers.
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
            x509_parser::parse_x509_certificate(certificate).map_err(|it| it.to_string())?;
        let alternatives = parsed.subject_alternative_name().map_err(|it| it.to_string())?;
        let (mut names, mut is_member) = (Vec::new(), false);
        for name in alternatives.iter().flat_map(|extension| &extension.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => {
                    is_member |= name == MEMBER_NAME;
                    names.push(name.into());
                }
                GeneralName::URI(uri) => {
                    let Some((_, path)) =
                        uri.strip_prefix("spiffe://").and_then(|it| it.split_once('/'))
                    else {
                        continue;
                    };
                    names.push(uri.into());
                    names.extend(percent_decode_str(path).decode_utf8().ok().map(Box::from));
                }
                _ => {}
            }
        }
        let seconds = first_end(&parsed, intermediates, roots).try_into().unwrap_or(0);
        Ok(Identity {
            names: names.into(),
            is_member,
            expires: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds),
        })
    }

    /// Until the certificate expires.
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

    pub fn names(&self) -> &[Box<str>] {
        &self.names
    }
}

/// The first expiry on the way from a verified certificate to its root, in Unix seconds.
fn first_end(
    leaf: &X509Certificate<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
) -> i64 {
    fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
        x509_parser::parse_x509_certificate(der).ok().map(|(_, parsed)| parsed)
    }
    fn end(certificate: &X509Certificate<'_>) -> i64 {
        certificate.validity().not_after.timestamp()
    }
    // The chain was accepted, so it does without those that have expired. A root's dates were not looked at.
    let usable = intermediates.iter().filter_map(parse).filter(|it| it.validity().is_valid());
    let issuers: Vec<_> = usable.chain(roots.iter().filter_map(parse)).collect();
    let (mut first, mut wanted) = (end(leaf), leaf.issuer().as_raw());
    for _ in 0..MAX_ISSUERS {
        let named = issuers.iter().filter(|it| it.subject().as_raw() == wanted);
        let Some(issuer) = named.max_by_key(|it| end(it)) else { break };
        (first, wanted) = (first.min(end(issuer)), issuer.issuer().as_raw());
    }
    first
}
