//! Whether this replica should be sent new work.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// A set of named blockers. The replica is ready while it is empty. Clones share the set.
#[derive(Clone, Debug, Default)]
pub struct Readiness {
    blockers: watch::Sender<BTreeSet<&'static str>>,
}

impl Readiness {
    /// Also ends every wait for delivery, so that no wait delays a shutdown.
    pub fn block(&self, reason: &'static str) {
        self.blockers.send_if_modified(|blockers| blockers.insert(reason));
    }

    pub fn clear(&self, reason: &'static str) {
        self.blockers.send_if_modified(|blockers| blockers.remove(reason));
    }

    pub fn blockers(&self) -> Vec<&'static str> {
        self.blockers.borrow().iter().copied().collect()
    }

    /// Resolves once there is a blocker.
    pub async fn blocked(&self) {
        _ = self.blockers.subscribe().wait_for(|blockers| !blockers.is_empty()).await;
    }
}
