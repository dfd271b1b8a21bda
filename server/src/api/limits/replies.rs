//! Bounds the memory of replies: of a page while it is built, and of every reply until its client has read it.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::error::ApiError;
use crate::api::reply::{Reply, WriteSummary};

/// A reply up to this size is not counted, since a connection's buffers hold as much anyway.
const NEGLIGIBLE_BYTES: u64 = 32 << 10;
/// Replies up to this size have a pool of their own, so that unread snapshots do not block lists.
const SMALL_BYTES: u64 = 1 << 20;

/// The memory to reserve while a page of the route is built. It is 0 if pages are small, or the handler reserves.
pub fn page_cost(route: &str) -> u64 {
    match route {
        "/v1/audit" | "/v1/manifests" => 12 << 20,
        "/v1/proxies"
        | "/v1/proxies/{id}/diagnosis"
        | "/v1/manifests/{kind}/{namespace}/{name}" => 4 << 20,
        "/v1/snapshots"
        | "/v1/snapshots/{name}/users"
        | "/v1/snapshots/{name}/versions"
        | "/v1/rollouts"
        | "/v1/tokens" => 1 << 20,
        _ => 0,
    }
}

pub struct ReplyLimiter {
    small: Pool,
    large: Pool,
}

/// One permit stands for one KiB.
struct Pool {
    permits: Arc<Semaphore>,
    size_kib: u64,
}

/// A reply's bytes, which hold their permits until they are sent.
struct CountedBytes {
    bytes: Bytes,
    _permits: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ReplyLimiter {
    pub fn new(bytes: usize) -> ReplyLimiter {
        let pool = |bytes: usize| Pool {
            permits: Arc::new(Semaphore::new(bytes >> 10)),
            size_kib: bytes as u64 >> 10,
        };
        ReplyLimiter { small: pool(bytes / 4), large: pool(bytes) }
    }

    /// Counts a reply until its last byte is sent. Over the limit it becomes a 429, unless it reports a write.
    pub async fn admit(&self, response: Response) -> Reply {
        let size = response.body().size_hint().exact();
        let Some(size) = size.filter(|size| *size > NEGLIGIBLE_BYTES) else {
            return Ok(response);
        };
        let pool = if size > SMALL_BYTES { &self.large } else { &self.small };
        let kib = (size >> 10).min(pool.size_kib) as u32;
        let Ok(_permits) = pool.permits.clone().try_acquire_many_owned(kib) else {
            return match response.extensions().get() {
                Some(WriteSummary { dry_run: false, .. }) => Ok(response),
                _ => Err(ApiError::Overloaded("unread replies")),
            };
        };
        let (head, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
        let counted = Bytes::from_owner(CountedBytes { bytes, _permits });
        Ok(Response::from_parts(head, Body::from(counted)))
    }
}
