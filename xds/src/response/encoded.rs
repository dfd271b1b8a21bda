//! A discovery response, encoded once for all the streams that send it.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;

use super::references::Named;
use crate::names::Name;
use crate::version::Version;
use crate::wire::response::{self, Any, Resource};

pub struct Plan {
    pub frame: Bytes,
    pub summary: Arc<Summary>,
}

/// What a stream remembers of a response until it is answered.
#[derive(Debug, Default)]
pub struct Summary {
    pub nonce: u64,
    pub version: Version,
    /// What the response adds, changes or removes: all that is in doubt if it is rejected.
    pub names: Vec<Name>,
    /// What the proxy may wait for once it has taken them.
    pub named: Named,
}

pub fn sotw_frame(kind: Kind, summary: &Summary, resources: Vec<Any>) -> Bytes {
    response::frame(&response::Sotw {
        version_info: summary.version.to_string(),
        resources,
        type_url: kind.type_url().to_owned(),
        nonce: summary.nonce.to_string(),
    })
}

pub fn delta_frame(
    kind: Kind,
    summary: &Summary,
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
