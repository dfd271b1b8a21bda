//! Live secrets, and the certificates that are served. A secret itself is Envoy's `Secret`.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::delivery::{Delivery, Wait};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SecretWriteParams {
    /// In a `PUT` of a shared secret: a prefix of the snapshots, and teams' layers, that may name it. Can be repeated.
    /// Without it a secret keeps its prefixes, and a new one can be named only by a token without limits.
    #[serde(rename = "for")]
    pub prefixes: Vec<String>,
    /// Check it, and store nothing.
    pub dry_run: bool,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject the change.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1, and for a deletion 0.
    pub min_proxies: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretWritten {
    pub name: String,
    /// The revision of the change; if nothing changed or in a dry run, that of the current secret.
    pub revision: u64,
    pub changed: bool,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<bool>,
    /// Present with `wait`. It counts the proxies that have asked for this secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

/// Where a secret or a certificate is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecretSource {
    /// A shared live secret.
    #[default]
    Shared,
    /// A snapshot's own live secret.
    Snapshot,
    /// A certificate within a resource of a version.
    #[serde(other)]
    Version,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SecretSummary {
    /// The name of the secret, or of the resource that holds the certificate.
    pub name: String,
    pub source: SecretSource,
    /// The snapshot whose own live secret it is.
    pub snapshot: Option<String>,
    /// Within a version: the type of the resource, such as `listener`.
    pub resource: Option<String>,
    /// Within a version: the field of the resource.
    pub field: Option<String>,
    /// `tls_certificate`, `validation_context`, `session_ticket_keys` or `generic_secret`.
    #[serde(rename = "type")]
    pub holds: String,
    /// The prefixes that a shared secret is for.
    #[serde(rename = "for")]
    pub prefixes: Vec<String>,
    /// Of the first certificate of a chain, or of the CA that lasts longest. Null without an inline certificate.
    pub subject: Option<String>,
    /// When the first certificate of a chain expires, or the last of the CAs, in RFC 3339.
    pub expires: Option<String>,
    /// How many snapshots get it.
    pub users: usize,
    /// The first 20 of them.
    pub used_by: Vec<String>,
    /// Null within a version.
    pub revision: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    #[serde(flatten)]
    pub summary: SecretSummary,
    /// Envoy's `Secret`, without its sensitive values unless they were asked for.
    #[schema(value_type = Object)]
    pub secret: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretList {
    pub secrets: Vec<SecretSummary>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}
