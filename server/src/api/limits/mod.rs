//! Bounds on the memory that requests and replies hold.

pub mod replies;
pub mod writes;

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writes that may be in flight or queued at once.
    pub writes: usize,
    /// Headroom beyond `writes`, for endpoint writes only.
    pub endpoint_writes: usize,
    /// Bytes of bodies that admitted writes may hold together.
    pub bytes: usize,
    /// Headroom beyond `bytes`, for endpoint writes only.
    pub endpoint_bytes: usize,
    /// The largest body.
    pub body_bytes: usize,
    /// How long a body may take to arrive.
    pub body_timeout: Duration,
    /// How long a body may pause.
    pub stall_timeout: Duration,
    /// A body up to this size is never refused for the bytes that others hold.
    pub small_bytes: usize,
    /// Bytes of large replies that clients have not read yet.
    pub reply_bytes: usize,
    /// Open streams of changes.
    pub watchers: usize,
}

impl Limits {
    /// The limits for a replica with this much memory.
    pub fn within(memory_bytes: u64) -> Limits {
        let (memory, body_bytes) = (memory_bytes as usize, chancery_proto::MAX_INPUT_BYTES);
        Limits {
            writes: 256,
            endpoint_writes: 2048,
            bytes: body_bytes.max(memory / 16),
            endpoint_bytes: memory / 64,
            body_bytes,
            body_timeout: Duration::from_secs(120),
            stall_timeout: Duration::from_secs(10),
            small_bytes: 16 << 10,
            reply_bytes: memory / 16,
            watchers: 512,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Limits::within(chancery_store::Config::DEFAULT_MEMORY_BYTES)
    }
}
