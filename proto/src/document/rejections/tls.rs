//! Transport sockets and TLS contexts. Certificate providers are gRPC's, and stand in for what Envoy would need.

use super::{Faults, config};
use crate::message::Message;

const SOCKETS: &str = "envoy.extensions.transport_sockets.";

/// The type of a chain's or a cluster's transport socket, if that is one of Envoy's own.
fn socket_type<'m>(owner: &'m Message<'_>) -> Option<&'m str> {
    let ty = config(owner.child("transport_socket")?)?.ty;
    ty.name.starts_with(SOCKETS).then(|| ty.short_name())
}

pub(super) fn is_plain(owner: &Message<'_>) -> bool {
    !owner.has("transport_socket") || socket_type(owner) == Some("RawBuffer")
}

pub(super) fn lacks_quic(owner: &Message<'_>) -> bool {
    is_plain(owner) || socket_type(owner).is_some_and(|name| name.ends_with("TlsContext"))
}

/// `side` is `Upstream` or `Downstream`.
pub(super) fn faces(owner: &Message<'_>, side: &str, faults: &mut Faults) {
    let (other, place) =
        if side == "Upstream" { ("Downstream", "listeners") } else { ("Upstream", "clusters") };
    if let Some(name) = socket_type(owner).filter(|name| name.contains(other)) {
        let text = format_args!(
            "{name} is for {place}; here TLS takes a type with {side} in its name, such as {side}TlsContext"
        );
        faults.add(owner, "transport_socket", text);
    }
}

fn has_any(message: &Message<'_>, parts: &[&str]) -> bool {
    message.entries.iter().any(|entry| parts.iter().any(|part| entry.field.name.contains(part)))
}

pub(super) fn server(context: &Message<'_>, faults: &mut Faults) {
    let sources = ["tls_certificate", "custom_handshaker"];
    let Some(common) = context.child("common_tls_context").filter(|it| has_any(it, &sources))
    else {
        let text = "a server needs tls_certificates or tls_certificate_sds_secret_configs";
        return faults.add(context, "common_tls_context", text);
    };
    faults.not_both(common, "tls_certificates", "tls_certificate_sds_secret_configs");
    for certificate in common.children("tls_certificates").filter(|it| it.entries.is_empty()) {
        faults.add(certificate, "certificate_chain", "is required");
    }
}

pub(super) fn client(context: &Message<'_>, faults: &mut Faults) {
    let common = context.child("common_tls_context");
    if context.has("auto_sni_san_validation")
        && !common.is_some_and(|it| has_any(it, &["validation_context"]))
    {
        faults.add(
            context,
            "auto_sni_san_validation",
            "needs a validation_context with a trusted_ca",
        );
    }
    let Some(common) = common.filter(|it| !it.has("custom_tls_certificate_selector")) else {
        return;
    };
    for field in ["tls_certificates", "tls_certificate_sds_secret_configs"] {
        if common.entries_of(field).len() > 1 {
            faults.add_item(
                common,
                field,
                1,
                "a client has only one certificate; remove the others",
            );
        }
    }
}

pub(super) fn common(context: &Message<'_>, faults: &mut Faults) {
    for certificate in context.children("tls_certificates") {
        for part in ["certificate_chain", "private_key", "private_key_provider"] {
            faults.not_both(certificate, "pkcs12", part);
        }
        match (certificate.has("certificate_chain"), has_any(certificate, &["private_key"])) {
            _ if certificate.has("pkcs12") => {}
            (true, false) => {
                faults.add(certificate, "private_key", "is required with a certificate_chain")
            }
            (false, true) => {
                faults.add(certificate, "certificate_chain", "is required with a private key")
            }
            _ => {}
        }
    }
    let trusts = ["trusted_ca", "ca_certificate_provider", "system_root_certs", "custom_validator"];
    if let Some(validation) = context.child("validation_context").filter(|it| !has_any(it, &trusts))
    {
        let fields = [
            "match_typed_subject_alt_names",
            "match_subject_alt_names",
            "allow_expired_certificate",
            "crl",
        ];
        for field in fields.into_iter().filter(|field| validation.has(field)) {
            faults.add(validation, field, "means nothing without a trusted_ca; add one");
        }
    }
}
