//! A discovery response, encoded once for all the streams that send it.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;

use super::references::References;
use crate::names::Name;
use crate::version::Version;
use crate::wire::response::{self, Resource};

pub struct EncodedResponse {
    pub frame: Bytes,
    pub summary: Arc<ResponseSummary>,
}

/// What a stream remembers of a response until it is answered.
#[derive(Debug, Default)]
pub struct ResponseSummary {
    pub nonce: u64,
    pub version: Version,
    /// The names that the response adds, changes or removes. A NACK makes all of them uncertain.
    pub names: Vec<Name>,
    /// The resources that the proxy may wait for once it has applied the response.
    pub references: References,
}

pub fn delta_frame(
    kind: Kind,
    summary: &ResponseSummary,
    resources: Vec<Resource>,
    removed_resources: Vec<String>,
) -> Bytes {
    response::frame(&response::Delta {
        system_version_info: summary.version.to_string(),
        resources,
        type_url: kind.type_url().to_owned(),
        nonce: summary.nonce.to_string(),
        removed_resources,
    })
}
