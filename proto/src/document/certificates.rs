//! Finds the certificates that resources hold inline, wherever they stand, and checks them.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::Document;
use crate::message::{Message, Path, Value};
use crate::problem::{Problems, Report, Subject};
use crate::{Resource, Schema, authorities_fault, certificate_fault};

/// The `DataSource` fields that hold a chain, beside a `private_key`: in Envoy's TLS and in Google's gRPC.
const CHAINS: [&str; 2] = ["certificate_chain", "cert_chain"];
const AUTHORITIES: [&str; 3] = ["trusted_ca", "root_certs", "trust_bundle"];

#[derive(PartialEq, Eq, Hash)]
enum Material {
    Chain { chain: Vec<u8>, key: Option<Vec<u8>> },
    Authorities(Vec<u8>),
}

impl Schema {
    /// An error for each certificate that is out of date or has another's key. If `stored` has it too, the write
    /// makes nothing worse, and it is a warning. `document` tells where resources were written.
    pub fn check_certificates(
        &self,
        resources: &[Resource],
        document: Option<&Document>,
        stored: impl FnOnce() -> Vec<Resource>,
        now_ms: u64,
    ) -> Result<Vec<String>, Problems> {
        let stored = LazyCell::new(|| {
            let found = stored().into_iter().flat_map(|resource| self.materials(&resource));
            found.map(|(_, material)| material).collect::<HashSet<_>>()
        });
        let mut report = Report::default();
        for resource in resources {
            for (field, material) in self.materials(resource) {
                let fault = match &material {
                    Material::Chain { chain, key } => {
                        certificate_fault(chain, key.as_deref(), now_ms)
                    }
                    Material::Authorities(bundle) => authorities_fault(bundle, now_ms),
                };
                let Some(fault) = fault else { continue };
                let problem =
                    || match document.and_then(|it| it.origin(resource.kind, &resource.name)) {
                        Some(origin) => origin.subject.problem(&field, origin.name_line, &fault),
                        None => Subject::default()
                            .named(resource.kind, &resource.name)
                            .problem(&field, 0, &fault),
                    };
                if stored.contains(&material) {
                    report.warn(problem)
                } else {
                    report.error(problem)
                }
            }
        }
        report.finish()
    }

    /// Each with the path of its field.
    fn materials(&self, resource: &Resource) -> Vec<(String, Material)> {
        let mut found = Vec::new();
        let has_pem = memchr::memmem::find(&resource.body, b"-----BEGIN CERTIFICATE").is_some();
        let Some(Ok(message)) = has_pem.then(|| self.decode(resource)) else { return found };
        message.walk(&mut Path::default(), &mut |message, path| {
            for field in CHAINS {
                if let Some(chain) = inline(message, field) {
                    let key = inline(message, "private_key");
                    found.push((path.join(field), Material::Chain { chain, key }));
                }
            }
            // Both are set only to accept what would otherwise be refused.
            let is_lenient =
                message.has("allow_expired_certificate") || message.has("trust_chain_verification");
            for field in AUTHORITIES.into_iter().filter(|_| !is_lenient) {
                if let Some(bundle) = inline(message, field) {
                    found.push((path.join(field), Material::Authorities(bundle)));
                }
            }
            true
        });
        found
    }
}

fn inline(message: &Message<'_>, field: &str) -> Option<Vec<u8>> {
    let source = message.child(field)?;
    source.get("inline_string").or_else(|| source.get("inline_bytes")).map(Value::identity)
}
