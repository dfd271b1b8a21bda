//! Finds the certificates that resources hold inline, wherever they stand, and checks them.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::envoy::inline_data;
use super::locate::problem_at_name;
use super::types::Document;
use crate::certificate::{Certificate, authorities_fault, certificate_fault, holds_certificate};
use crate::descriptor::Pool;
use crate::message::{Path, decode_resource};
use crate::problem::{Problems, Report};
use crate::resource::Resource;

/// The `DataSource` fields that hold a chain, beside a `private_key`: in Envoy's TLS and in Google's gRPC.
const CHAINS: [&str; 2] = ["certificate_chain", "cert_chain"];
const AUTHORITIES: [&str; 3] = ["trusted_ca", "root_certs", "trust_bundle"];

#[derive(PartialEq, Eq, Hash)]
enum Inline {
    Chain { chain: Vec<u8>, key: Option<Vec<u8>> },
    Authorities(Vec<u8>),
}

pub(crate) fn check_certificates(
    pool: &Pool,
    resources: &[Resource],
    document: Option<&Document>,
    stored: impl FnOnce() -> Vec<Resource>,
    now_ms: u64,
) -> Result<Vec<String>, Problems> {
    let stored = LazyCell::new(|| {
        let found = stored().into_iter().flat_map(|resource| inline_certificates(pool, &resource));
        found.map(|(_, certificate)| certificate).collect::<HashSet<_>>()
    });
    let mut report = Report::default();
    for resource in resources {
        for (field, certificate) in inline_certificates(pool, resource) {
            let message = match &certificate {
                Inline::Chain { chain, key } => certificate_fault(chain, key.as_deref(), now_ms),
                Inline::Authorities(bundle) => authorities_fault(bundle, now_ms),
            };
            let Some(message) = message else { continue };
            let problem = || problem_at_name(resource, document, &field, &message);
            if stored.contains(&certificate) { report.warn(problem) } else { report.error(problem) }
        }
    }
    report.finish()
}

pub(crate) fn certificates(pool: &Pool, resource: &Resource) -> Vec<Certificate> {
    let describe = |(field, inline)| match inline {
        Inline::Chain { chain, .. } => Certificate::of(field, &chain, false),
        Inline::Authorities(bundle) => Certificate::of(field, &bundle, true),
    };
    inline_certificates(pool, resource).into_iter().filter_map(describe).collect()
}

/// The certificates that a resource holds inline, each with the path of its field.
fn inline_certificates(pool: &Pool, resource: &Resource) -> Vec<(String, Inline)> {
    let mut found = Vec::new();
    let has_pem = holds_certificate(&resource.body);
    let Some(Ok(message)) = has_pem.then(|| decode_resource(pool, resource)) else { return found };
    message.walk(&mut Path::default(), &mut |message, path| {
        let inline = |field| inline_data(message, field).map(<[u8]>::to_vec);
        for field in CHAINS {
            if let Some(chain) = inline(field) {
                let key = inline("private_key");
                found.push((path.join(field), Inline::Chain { chain, key }));
            }
        }
        // These two fields are set only to accept what would otherwise be refused.
        let is_lenient =
            message.has("allow_expired_certificate") || message.has("trust_chain_verification");
        for field in AUTHORITIES.into_iter().filter(|_| !is_lenient) {
            if let Some(bundle) = inline(field) {
                found.push((path.join(field), Inline::Authorities(bundle)));
            }
        }
        true
    });
    found
}
