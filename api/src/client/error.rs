//! Why a request failed, and whether a write may have been applied all the same.

use std::io;

use crate::problem::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A replica refused the request, and any other would do the same.
    #[error("{}", problem.detail)]
    Refused {
        problem: Box<Problem>,
        /// An earlier try of this write went unanswered. On a route that ignores idempotency keys,
        /// that try's success may be the cause of the refusal.
        after_doubt: bool,
    },
    /// No address led to a replica.
    #[error("cannot reach any replica{}", nothing_written(*is_write))]
    Unreachable { is_write: bool, replicas: Vec<ReplicaError> },
    /// Replicas were reached, and none served the request in time.
    #[error("no replica could take the request{}", nothing_written(*is_write))]
    Unavailable { is_write: bool, replicas: Vec<ReplicaError> },
    /// Sending the same [`Request`](super::Request) again is safe: it keeps its idempotency key.
    #[error("{IN_DOUBT}")]
    InDoubt { replicas: Vec<ReplicaError> },
    /// A try went unanswered, and the next was refused for its token. A replica checks the token
    /// before the idempotency key, so the refusal says nothing about the first try.
    #[error("{IN_DOUBT}")]
    InDoubtAndUnauthenticated(Box<Problem>),
    #[error("cannot make the request: {0}")]
    InvalidRequest(String),
    #[error("cannot write the file: {0}")]
    Download(io::Error),
    #[error("the server's list of {0} does not end")]
    EndlessList(&'static str),
    #[error("the server's list of {0} cannot be read: {1}")]
    MalformedList(&'static str, serde_json::Error),
}

/// Why the last try at one replica failed.
#[derive(Debug, thiserror::Error)]
#[error("{replica}: {reason}")]
pub struct ReplicaError {
    /// Its URL, and the address if the URL has a name.
    pub replica: String,
    pub reason: String,
    /// Its certificate is from a CA that the client does not trust.
    pub is_unknown_ca: bool,
}

const IN_DOUBT: &str = "the write was sent but never confirmed, so it may or may not be applied";

fn nothing_written(is_write: bool) -> &'static str {
    if is_write { "; nothing was written" } else { "" }
}

impl Error {
    /// The [`Problem::code`] of a refusal, such as `not-found`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Error::Refused { problem, .. } => Some(problem.code()),
            _ => None,
        }
    }

    /// Whether a write may or may not have been applied.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Error::InDoubt { .. } | Error::InDoubtAndUnauthenticated(_))
    }

    /// What this error means if an earlier try of the write went unanswered.
    pub(super) fn after_doubt(self) -> Error {
        match self {
            Error::Refused { problem, .. } if problem.code() == "unauthenticated" => {
                Error::InDoubtAndUnauthenticated(problem)
            }
            Error::Refused { problem, .. } => Error::Refused { problem, after_doubt: true },
            other => other,
        }
    }
}
