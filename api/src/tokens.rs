//! API tokens, and the identity that one gives its caller.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::serde_util::text_as_in_json;
use crate::unknown::OrUnknown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    /// Reads and writes live endpoints, and sees no configuration.
    Endpoints,
    Write,
    Admin,
}
text_as_in_json!(Role);

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TokenWriteParams {
    /// Allow leaving the cluster without an admin token.
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// The identity that history and the audit trail show.
    pub name: String,
    /// `read`, `endpoints`, `write` or `admin`.
    #[schema(value_type = String)]
    pub role: Role,
    /// Limits it to the snapshots that one of these covers: `shop` covers `shop` and `shop-eu`, and not `shopping`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<String>,
    /// Limits it to the manifests of these namespaces, and to the snapshots that `prefixes` cover, if any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// How long it is valid, as in `12h` or `90d`. By default it never expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<String>,
    /// The SHA-256 of a secret that the client has made itself, from `chancery_` and 64 random hexadecimal digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenCreated {
    pub name: String,
    pub revision: u64,
    /// The secret, which is not stored. Null if the client made it, and in the reply to a repeated request.
    pub token: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    #[schema(value_type = String)]
    pub role: OrUnknown<Role>,
    pub prefixes: Vec<String>,
    pub namespaces: Vec<String>,
    #[schema(format = DateTime)]
    pub created: String,
    pub created_by: Option<String>,
    #[schema(format = DateTime)]
    pub expires: Option<String>,
    pub expired: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<Token>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// The token's name; null while the API needs no token.
    pub name: Option<String>,
    #[schema(value_type = String)]
    pub role: OrUnknown<Role>,
    /// Empty unless the token is limited to some snapshots.
    pub prefixes: Vec<String>,
    /// Left out unless the token is limited to some namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}
