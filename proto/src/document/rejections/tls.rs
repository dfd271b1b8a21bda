//! Transport sockets and TLS contexts. A certificate provider, which only gRPC has, counts as a certificate.

use super::collector::Rejections;
use crate::document::envoy::typed_config;
use crate::message::Message;

const SOCKETS: &str = "envoy.extensions.transport_sockets.";

/// The type of a chain's or a cluster's transport socket, if that is one of Envoy's own.
fn socket_type<'m>(owner: &'m Message<'_>) -> Option<&'m str> {
    let ty = typed_config(owner.child("transport_socket")?)?.ty;
    ty.name.starts_with(SOCKETS).then(|| ty.short_name())
}

pub(super) fn is_plain(owner: &Message<'_>) -> bool {
    !owner.has("transport_socket") || socket_type(owner) == Some("RawBuffer")
}

pub(super) fn lacks_quic(owner: &Message<'_>) -> bool {
    is_plain(owner) || socket_type(owner).is_some_and(|name| name.ends_with("TlsContext"))
}

/// Checks that a transport socket is meant for `side`, which is `Upstream` or `Downstream`.
pub(super) fn direction(owner: &Message<'_>, side: &str, rejections: &mut Rejections) {
    let (other, place) =
        if side == "Upstream" { ("Downstream", "listeners") } else { ("Upstream", "clusters") };
    if let Some(name) = socket_type(owner).filter(|name| name.contains(other)) {
        let text = format_args!(
            "{name} is for {place}; here TLS takes a type with {side} in its name, such as {side}TlsContext"
        );
        rejections.add(owner, "transport_socket", text);
    }
}

fn has_any(message: &Message<'_>, parts: &[&str]) -> bool {
    message.entries.iter().any(|entry| parts.iter().any(|part| entry.field.name.contains(part)))
}

pub(super) fn server(context: &Message<'_>, rejections: &mut Rejections) {
    let sources = ["tls_certificate", "custom_handshaker"];
    let common = context.child("common_tls_context");
    let Some(common) = common.filter(|common| has_any(common, &sources)) else {
        let text = "a server needs tls_certificates or tls_certificate_sds_secret_configs";
        return rejections.add(context, "common_tls_context", text);
    };
    rejections.not_both(common, "tls_certificates", "tls_certificate_sds_secret_configs");
    let certificates = common.children("tls_certificates");
    for certificate in certificates.filter(|certificate| certificate.entries.is_empty()) {
        rejections.add(certificate, "certificate_chain", "is required");
    }
}

pub(super) fn client(context: &Message<'_>, rejections: &mut Rejections) {
    let common = context.child("common_tls_context");
    if !common.is_some_and(|common| has_any(common, &["validation_context"])) {
        let text = "needs a validation_context with a trusted_ca";
        rejections.forbid(context, "auto_sni_san_validation", text);
    }
    if let Some(common) = common.filter(|common| !common.has("custom_tls_certificate_selector")) {
        let text = "a client has only one certificate; remove the others";
        rejections.at_most_one(common, "tls_certificates", text);
        rejections.at_most_one(common, "tls_certificate_sds_secret_configs", text);
    }
}

pub(super) fn common(context: &Message<'_>, rejections: &mut Rejections) {
    for certificate in context.children("tls_certificates") {
        for part in ["certificate_chain", "private_key", "private_key_provider"] {
            rejections.not_both(certificate, "pkcs12", part);
        }
        let (missing, text) =
            match (certificate.has("certificate_chain"), has_any(certificate, &["private_key"])) {
                _ if certificate.has("pkcs12") => continue,
                (true, false) => ("private_key", "is required with a certificate_chain"),
                (false, true) => ("certificate_chain", "is required with a private key"),
                _ => continue,
            };
        rejections.add(certificate, missing, text);
    }
    let trusts = ["trusted_ca", "ca_certificate_provider", "system_root_certs", "custom_validator"];
    let validation = context.child("validation_context");
    if let Some(validation) = validation.filter(|validation| !has_any(validation, &trusts)) {
        for field in [
            "match_typed_subject_alt_names",
            "match_subject_alt_names",
            "allow_expired_certificate",
            "crl",
        ] {
            rejections.forbid(validation, field, "means nothing without a trusted_ca; add one");
        }
    }
}
