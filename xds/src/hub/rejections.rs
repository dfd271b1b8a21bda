//! The versions that proxies have rejected, on their way to the store.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Hub;
use crate::names::Name;
use crate::status::SyncState;

/// Versions, however many proxies reject each. One that finds no room stays unmarked until a proxy rejects it again.
const MAX_QUEUED: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct VersionRejected {
    pub snapshot: Name,
    pub version: u64,
    pub proxy: String,
    pub error: String,
    /// The last version that the proxy accepted whole on this stream.
    pub accepted: Option<u64>,
}

#[derive(Default)]
pub struct Rejections {
    queue: Mutex<VecDeque<VersionRejected>>,
    added: Notify,
}

impl Hub {
    pub fn queue_rejection(&self, new: VersionRejected) {
        let mut queue = self.rejections.queue.lock();
        let is_same =
            |it: &VersionRejected| it.version == new.version && it.snapshot == new.snapshot;
        match queue.iter().rposition(is_same) {
            Some(index) if queue[index].accepted.is_none() => queue[index] = new,
            None if queue.len() < MAX_QUEUED => queue.push_back(new),
            _ => {}
        }
        self.rejections.added.notify_one();
    }

    /// For a single taker.
    pub async fn next_rejection(&self) -> VersionRejected {
        loop {
            let next = self.rejections.queue.lock().pop_front();
            match next {
                Some(rejected) => return rejected,
                None => self.rejections.added.notified().await,
            }
        }
    }

    /// Whether a stream of this replica with that node id is in sync with the version.
    pub fn has_accepted(&self, id: &str, snapshot: &str, version: u64) -> bool {
        let (world, now) = (self.world(), self.clock.at());
        self.links_named(&id.into()).iter().any(|link| {
            let stream = link.stream.lock();
            let node = stream.node().filter(|node| node.id == id);
            node.and_then(|node| link.target(&world, node)).is_some_and(|target| {
                (&*target.snapshot.name, target.snapshot.version) == (snapshot, version)
                    && stream.state(Some(&target), now) == SyncState::Synced
            })
        })
    }
}
