//! Why a request cannot be read.

pub const MAX_NAME_BYTES: usize = 4096;
pub const MAX_NODE_TEXT_BYTES: usize = 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the request is not a valid discovery request: {0}")]
    Encoding(&'static str),
    #[error("a resource name is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error("node.id or node.cluster is longer than {MAX_NODE_TEXT_BYTES} bytes")]
    LongNode,
}
