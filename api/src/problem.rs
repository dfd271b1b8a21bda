//! The body of every error reply.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";

/// Every problem's `type` is this prefix and a code.
pub const TYPE_PREFIX: &str = "urn:chancery:problem:";

/// An error, in the form of RFC 9457.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// The kind of error, such as `urn:chancery:problem:guard`.
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// Everything that was found to be wrong. Empty when `detail` says it all.
    pub errors: Vec<Finding>,
}

impl Problem {
    /// The end of its `type`, such as `guard` or `not-found`.
    pub fn code(&self) -> &str {
        self.kind.strip_prefix(TYPE_PREFIX).unwrap_or(&self.kind)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub resource: Option<String>,
    /// A path within the resource, or the name of a parameter or header.
    pub field: Option<String>,
    /// Set if the problem is in a named file, such as that of a stored layer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line of that file, or else of the request's body.
    pub line: Option<u32>,
    /// What is wrong, with the likely fix if there is one.
    pub message: String,
}
