//! Bounds the memory of replies: of pages while they are made, and of every reply until its client has taken it.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::observe::Written;
use super::problem::Failure;
use super::reply::Reply;

/// No more than a connection's buffers hold anyway.
const NEGLIGIBLE_BYTES: u64 = 32 << 10;
/// Replies up to this size have room of their own, so that unread snapshots do not stop lists.
const SMALL_BYTES: u64 = 1 << 20;

/// What a read holds while its page is made, if that can be much and its handler does not know better.
pub fn page_cost(route: &str) -> u64 {
    match route {
        "/v1/audit" | "/v1/manifests" => 12 << 20,
        "/v1/proxies" | "/v1/manifests/{kind}/{namespace}/{name}" => 4 << 20,
        "/v1/snapshots" | "/v1/snapshots/{name}/versions" | "/v1/rollouts" | "/v1/tokens" => {
            1 << 20
        }
        _ => 0,
    }
}

/// For small and for large replies, each with its size in KiB.
pub struct Unread([(Arc<Semaphore>, u64); 2]);

struct Counted {
    bytes: Bytes,
    _kib: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Unread {
    pub fn new(bytes: usize) -> Unread {
        let pool = |bytes: usize| (Arc::new(Semaphore::new(bytes >> 10)), bytes as u64 >> 10);
        Unread([bytes / 4, bytes].map(pool))
    }

    /// Counts a reply until its last byte is sent. Without room it becomes a 429, unless it tells of a write.
    pub async fn count(&self, response: Response) -> Reply {
        let Some(size) = response.body().size_hint().exact().filter(|it| *it > NEGLIGIBLE_BYTES)
        else {
            return Ok(response);
        };
        let (room, most) = &self.0[usize::from(size > SMALL_BYTES)];
        let Ok(_kib) = room.clone().try_acquire_many_owned((size >> 10).min(*most) as u32) else {
            let is_write = response.extensions().get::<Written>().is_some_and(|it| !it.dry_run);
            return if is_write {
                Ok(response)
            } else {
                Err(Failure::Overloaded("unread replies"))
            };
        };
        let (head, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(Failure::internal)?;
        Ok(Response::from_parts(head, Body::from(Bytes::from_owner(Counted { bytes, _kib }))))
    }
}
