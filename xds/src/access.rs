//! Which snapshots a client may get.

use chancery_net::Identity;

use crate::model::Target;
use crate::wire::Node;

/// It names no snapshot: whether one exists is none of this client's business.
#[derive(Debug, thiserror::Error)]
#[error(
    "this client's certificate does not cover the snapshot that its node.id or node.cluster selects"
)]
pub struct Denied;

/// Without an identity the port has no TLS, and is open to all. A node with no snapshot yet may wait for one of its own.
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
