//! The transport between members: gRPC with one method, and hand-written messages.

mod address_book;
mod client;
mod dial;
pub mod server;

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::client::{CallError, Lane, Peers};
use crate::MAX_TXN_BYTES;

const MAX_MESSAGE_BYTES: usize = MAX_TXN_BYTES + (1 << 20);
/// Large enough to fill a long link: at a round trip of 150 ms it allows about 100 MB/s.
const WINDOW_BYTES: u32 = 16 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// The extra time that moving and storing so many bytes may take: a second for every MiB.
pub fn allowance(bytes: u64) -> Duration {
    Duration::from_millis(bytes / 1024)
}

/// When this member last knew of a leader with a quorum, be that itself or another.
pub struct Contact {
    last: Mutex<Option<Instant>>,
    window: Duration,
}

impl Contact {
    pub fn new(window: Duration) -> Contact {
        Contact { last: Mutex::default(), window }
    }

    pub fn note(&self, when: Instant) {
        let mut last = self.last.lock();
        *last = (*last).max(Some(when));
    }

    pub fn last(&self) -> Option<Instant> {
        *self.last.lock()
    }

    pub fn is_recent(&self) -> bool {
        self.last().is_some_and(|last| last.elapsed() < self.window)
    }
}
