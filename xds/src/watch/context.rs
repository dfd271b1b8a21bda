//! What a watch needs in order to send, and what it sends.

use bytes::Bytes;
use chancery_proto::Kind;

use crate::admission::Lane;
use crate::response::Caches;
use crate::time::{Micros, Now};

pub struct Context<'a> {
    pub caches: &'a Caches,
    pub now: Now,
    pub retire_after: Micros,
}

/// The lane and time of the oldest commit that a response delivers, for the latency metrics.
#[derive(Clone, Copy, Debug)]
pub struct PushCause {
    pub lane: Lane,
    pub at: Micros,
}

pub struct Response {
    pub kind: Kind,
    pub frame: Bytes,
    pub cause: Option<PushCause>,
}
