//! Which snapshots a client may get.

use chancery_net::Identity;

use crate::model::Target;
use crate::wire::Node;

/// The message names no snapshot, so that a client cannot find out which ones exist.
#[derive(Debug, thiserror::Error)]
#[error(
    "this client's certificate does not cover the snapshot that its node.id or node.cluster selects"
)]
pub struct Denied;

/// `identity` is `None` on a port without TLS, which is open to all. A node that has no snapshot yet is let in if its
/// certificate covers its id or its cluster.
pub fn check(
    identity: Option<&Identity>,
    node: &Node,
    target: Option<&Target>,
) -> Result<(), Denied> {
    let is_allowed = identity.is_none_or(|identity| match target {
        Some(target) => identity.may_get(&target.snapshot.name),
        None => identity.may_get(&node.id) || identity.may_get(&node.cluster),
    });
    is_allowed.then_some(()).ok_or(Denied)
}
