//! Queues the versions that proxies have rejected, until they are marked in the store.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::status::VersionRejected;

/// Counts versions, not proxies. A version that does not fit stays unmarked until a proxy rejects it again.
const MAX_QUEUED: usize = 4096;

#[derive(Default)]
pub struct Rejections {
    queue: Mutex<VecDeque<VersionRejected>>,
    added: Notify,
}

impl Rejections {
    pub fn push(&self, new: VersionRejected) {
        let mut queue = self.queue.lock();
        let is_same = |queued: &VersionRejected| {
            queued.version == new.version && queued.snapshot == new.snapshot
        };
        match queue.iter().rposition(is_same) {
            Some(index) if queue[index].accepted.is_none() => queue[index] = new,
            None if queue.len() < MAX_QUEUED => queue.push_back(new),
            _ => {}
        }
        self.added.notify_one();
    }

    /// Only one task may call this.
    pub async fn pop(&self) -> VersionRejected {
        loop {
            if let Some(rejected) = self.queue.lock().pop_front() {
                return rejected;
            }
            self.added.notified().await;
        }
    }
}
