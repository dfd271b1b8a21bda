//! A secret that is written by itself, outside any version, and the places where resources name one.

use super::builder::Builder;
use super::check_snapshot::stored_usages;
use super::envoy::inline_data;
use super::item::ItemReader;
use super::locate::{origin, subject};
use super::references::Usage;
use super::types::Document;
use crate::certificate::{key_pem_fault, pem_fault};
use crate::descriptor::Pool;
use crate::message::{Message, decode_resource};
use crate::name::canonical_name;
use crate::problem::{Class, Problem, Problems, Report, Subject, quote};
use crate::resource::{Kind, Resource};
use crate::text::{self, Member, Node};

/// What a secret must hold, by the field that names it.
const NEEDS: [(&str, &str); 4] = [
    ("tls_certificate_sds_secret_configs", "tls_certificate"),
    ("prefetch_secret_names", "tls_certificate"),
    ("validation_context_sds_secret_config", "validation_context"),
    ("session_ticket_keys_sds_secret_config", "session_ticket_keys"),
];

/// One place where a resource names a secret.
#[derive(Clone, Debug)]
pub struct SecretUse {
    pub name: String,
    /// The field that the secret must have, such as `tls_certificate`, if that is known.
    pub needs: Option<&'static str>,
    /// Whether the proxy works without it.
    pub optional: bool,
    /// A problem at that place, whose message is yet to be filled in.
    pub place: Problem,
}

pub(crate) fn secret_uses(
    pool: &Pool,
    user: &Resource,
    input: Option<&Document>,
) -> Vec<SecretUse> {
    let subject = subject(user, input);
    let usages = origin(user, input)
        .map_or_else(|| stored_usages(pool, user), |origin| origin.usages.clone());
    let describe = |Usage { target, field, line, optional, .. }| SecretUse {
        name: target.name,
        needs: NEEDS.iter().find(|(user, _)| field.contains(user)).map(|(_, needs)| *needs),
        optional,
        place: subject.problem(&field, line, ""),
    };
    usages.into_iter().filter(|usage| usage.target.kind == Kind::Secret).map(describe).collect()
}

pub(crate) fn read_secret(pool: &Pool, name: &str, body: &[u8]) -> Result<Document, Problems> {
    let document = text::parse_one(body)?;
    let refuse = |line, message: String| Err(Problems::at(Class::Invalid, line, message));
    // Envoy's own SDS files have the first form, and the API's replies the second.
    let node = match document.get("resources").map(Node::items) {
        Some([only]) => only,
        Some(all) => {
            return refuse(document.line, format!("expected one secret, found {}", all.len()));
        }
        None => document.get("secret").unwrap_or(&document),
    };
    let Some(given) = node.members() else {
        let message =
            "expected a Secret: a mapping with a tls_certificate, a validation_context or the like";
        return refuse(node.line, message.to_owned());
    };
    let mut members = given.to_vec();
    for (key, wanted) in [("@type", Kind::Secret.type_url()), ("name", name)] {
        match node.get(key) {
            None => members.push(Member::new(key, Node::string(wanted, node.line))),
            Some(value) if value.text().is_some_and(|text| canonical_name(text) == wanted) => {}
            Some(value) => {
                return refuse(
                    value.line,
                    format!("{key} must be {}, or be left out", quote(wanted)),
                );
            }
        }
    }
    let mut builder = Builder::new();
    let mut reader = ItemReader { pool, file: &Subject::default(), builder: &mut builder };
    reader.typed_item(&Node::map(members, node.line), "", None);
    builder.finish()
}

/// Returns the field that the secret has, such as `tls_certificate`.
///
/// A live secret reaches all its proxies at once, so PEM that cannot be read is not left for them to judge.
pub(crate) fn check_secret(pool: &Pool, secret: &Resource) -> Result<String, Problems> {
    let (message, subject) = (decode_resource(pool, secret)?, subject(secret, None));
    let mut report = Report::default();
    let holds = message.entries.iter().map(|entry| entry.field).find(|field| field.oneof.is_some());
    let mut faults = Vec::new();
    if holds.is_none() {
        let why = "needs a tls_certificate, a validation_context, session_ticket_keys or a generic_secret";
        faults.push(("", Some(why.to_owned())));
    }
    for field in ["validation_context", "generic_secret"] {
        let empty = message.child(field).filter(|content| content.entries.is_empty());
        faults.push((field, empty.map(|_| "is empty".to_owned())));
    }
    if let Some(pair) = message.child("tls_certificate").filter(|pair| !pair.has("pkcs12")) {
        faults.push(("tls_certificate.certificate_chain", chain_fault(pair)));
        faults.push(("tls_certificate.private_key", key_fault(pair)));
    }
    let authorities =
        message.child("validation_context").and_then(|it| inline_data(it, "trusted_ca"));
    faults.push(("validation_context.trusted_ca", authorities.and_then(pem_fault)));
    for (field, why) in faults {
        why.inspect(|why| report.error(|| subject.problem(field, 0, why)));
    }
    report.finish()?;
    Ok(holds.map(|field| field.name.clone()).unwrap_or_default())
}

fn chain_fault(pair: &Message<'_>) -> Option<String> {
    match pair.has("certificate_chain") {
        true => pem_fault(inline_data(pair, "certificate_chain")?),
        false => Some("is required".to_owned()),
    }
}

fn key_fault(pair: &Message<'_>) -> Option<String> {
    if !pair.has("private_key") && !pair.has("private_key_provider") {
        return Some("is required".to_owned());
    }
    key_pem_fault(inline_data(pair, "private_key").filter(|_| !pair.has("password"))?)
}
