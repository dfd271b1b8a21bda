//! Queries and replies that several subjects share.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};

const DEFAULT_PAGE_SIZE: usize = 500;
const MAX_PAGE_SIZE: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NoParams {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadParams {
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
}

/// For reading something that may hold sensitive values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DocumentParams {
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
    /// Show sensitive values. Needs an admin token.
    pub reveal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// The page size: 500 by default, and at most 1000.
    #[param(value_type = u32, minimum = 1)]
    pub limit: Limit,
    /// The `next` of the previous page.
    pub after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
}

/// A page size. A size above the maximum is read as the maximum; the reply's `next` shows that there is more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Limit(pub usize);

impl Default for Limit {
    fn default() -> Self {
        Limit(DEFAULT_PAGE_SIZE)
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.parse::<usize>() {
            Ok(limit @ 1..) => Ok(Limit(limit.min(MAX_PAGE_SIZE))),
            _ => Err(serde::de::Error::custom("must be a whole number, 1 or more")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    pub name: String,
    pub revision: u64,
    pub deleted: bool,
}

// The reply at `/`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Index {
    pub name: String,
    pub version: String,
    pub replica: String,
    /// The paths of the main routes.
    pub links: Vec<String>,
}

/// Formats a time as all replies do. One past the year 9999, which RFC 3339 cannot express, becomes that year's end.
pub fn rfc3339(unix_ms: u64) -> String {
    const LATEST_MS: u64 = 253_402_300_799_999;
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS));
    humantime::format_rfc3339_millis(time).to_string()
}
