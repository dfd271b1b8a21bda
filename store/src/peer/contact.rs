//! When this member last knew of a leader with a quorum, which may be itself.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct LeaderContact {
    last: Mutex<Option<Instant>>,
    /// How long a contact counts as recent.
    window: Duration,
}

impl LeaderContact {
    pub fn new(window: Duration) -> LeaderContact {
        LeaderContact { last: Mutex::default(), window }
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
