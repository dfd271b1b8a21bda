//! Extractors for the path, query, headers and body. They are strict: a misspelt `dry_run` must never become a real
//! write.

mod body;
mod headers;
mod query;

pub use self::body::{
    ConfigurationWrite, EndpointWrite, ManifestWrite, NamedWrite, parse_small_body,
};
pub use self::query::{Path, Query, consistency, parse_cursor};
