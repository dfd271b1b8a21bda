//! A service that is asked whether a request may pass.

use std::sync::Arc;

use super::Cluster;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub cluster: Arc<Cluster>,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub dialect: Dialect,
    /// The request's headers that the service gets, in lower case. Without any, gRPC sends all and HTTP only
    /// `Authorization`.
    pub headers: Vec<String>,
    /// The service gets the body too, and a longer one is answered 413. With 0 it gets none.
    pub max_body_bytes: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// Envoy's `ext_authz` service. The cluster speaks HTTP/2.
    Grpc { authority: String },
    /// The request itself, which passes if the answer is 200.
    Http {
        /// Empty, or starts with `/` and does not end in one.
        path_prefix: String,
        /// The answer's headers that the backend gets, in lower case. Without any it gets all that do not describe
        /// the answer's own body or connection.
        copied: Vec<String>,
    },
}
