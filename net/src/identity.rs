//! Who a verified certificate says that its holder is.

use std::time::{Duration, SystemTime};

use percent_encoding::percent_decode_str;
use x509_parser::extensions::GeneralName;

/// The DNS name that makes a certificate a replica's. Replicas and proxies check for it instead of the address that
/// they dialled: addresses may change, and a proxy's certificate from the same CA must not pass for a replica's.
pub const MEMBER_NAME: &str = "replica.chancery.internal";

#[derive(Debug)]
pub struct Identity {
    /// Each DNS name; each SPIFFE id, whole and as its path.
    names: Box<[Box<str>]>,
    is_member: bool,
    pub expires: SystemTime,
}

impl Identity {
    pub(crate) fn of(certificate: &[u8]) -> Result<Identity, String> {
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
        let seconds = parsed.validity().not_after.timestamp().try_into().unwrap_or(0);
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
