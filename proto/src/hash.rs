//! Content hashes. They are stored and are part of generated names, so their definitions must never change.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::resource::Resource;

/// The SHA-256, in hex, of a snapshot's resources and external clusters. Their order does not matter.
pub fn content_hash(resources: &[Resource], external_clusters: &[String]) -> String {
    let mut sorted: Vec<&Resource> = resources.iter().collect();
    sorted.sort_by_key(|resource| (resource.kind.label(), resource.name.as_str()));

    let mut hasher = Sha256::new();
    let mut add = |part: &[u8]| {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    };
    for resource in sorted {
        add(resource.kind.label().as_bytes());
        add(resource.name.as_bytes());
        add(&resource.ttl.unwrap_or_default().as_nanos().to_be_bytes());
        add(&resource.body);
    }
    for name in external_clusters.iter().collect::<BTreeSet<_>>() {
        add(b"external-cluster");
        add(name.as_bytes());
    }
    format!("{:x}", hasher.finalize())
}

/// Twelve hex digits, for a generated name.
pub(crate) fn short_hash(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))[..12].to_owned()
}
