//! Why a stream is ended, and the limits that it may exceed.

use chancery_proto::Kind;

use crate::wire::DecodeError;

pub const MAX_NAMES: usize = 200_000;
pub const MAX_NAME_BYTES: usize = 32 << 20;
pub const MAX_UNKNOWN_TYPES: usize = 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    DecodeError(#[from] DecodeError),
    #[error("the first request must carry a node with an id or a cluster")]
    NoNode,
    #[error("a request on the aggregated service must name its type_url")]
    NoType,
    #[error("this service delivers only {}", .0.type_url())]
    WrongType(Kind),
    #[error(
        "more than {MAX_UNKNOWN_TYPES} resource types were requested that this server does not deliver"
    )]
    UnknownTypes,
    #[error("a stream may subscribe to at most {MAX_NAMES} names of {} MiB in all", MAX_NAME_BYTES >> 20)]
    TooManyNames,
    #[error("this replica cannot reach a leader and is behind what the proxy holds; try another")]
    Behind,
    /// The message names no snapshot, so that a client cannot find out which ones exist.
    #[error(
        "this client's certificate does not cover the snapshot that its node.id or node.cluster selects"
    )]
    Denied,
}
