//! A hash of all that members must agree on at one revision.

use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};

use super::{State, rows::content_rows};
use crate::{BodyHash, format as pb};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateHash {
    pub epoch: u64,
    pub revision: u64,
    /// SHA-256, in hexadecimal.
    pub hash: String,
}

/// Covers records, items, versions, deletions and the content of every body. Leaves out what changes without a new
/// revision: the log's position, members, the quota, and remembered outcomes.
pub fn digest<E>(
    state: &State,
    body: impl Fn(&BodyHash) -> Result<Bytes, E>,
) -> Result<StateHash, E> {
    let mut sum = Sha256::new();
    let mut put = |bytes: &[u8]| {
        sum.update((bytes.len() as u64).to_be_bytes());
        sum.update(bytes);
    };
    for content in content_rows(state) {
        put(&pb::Row::from(content).encode_to_vec());
    }
    for (hash, _) in state.bodies.sizes() {
        put(&body(&hash)?);
    }
    let hash = BodyHash(sum.finalize().into()).to_string();
    Ok(StateHash { epoch: state.epoch, revision: state.revision, hash })
}
