//! Marks the versions that this replica's proxies reject, and takes a mark off when its proxy has come round.

use std::sync::Arc;
use std::time::Duration;

use chancery_store::{Store, View};
use chancery_xds::{Hub, VersionRejected};

use crate::catalog::rejections::{self, Mark};
use crate::catalog::{Catalog, Error, layout};
use crate::fleet::{Fleet, Goal};

const RETRY: Duration = Duration::from_millis(250);
const REVIEW_EVERY: Duration = Duration::from_secs(2);

pub struct Recorder {
    pub store: Store,
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub hub: Arc<Hub>,
}

impl Recorder {
    /// Runs for as long as the replica does.
    pub async fn run(self) {
        tokio::join!(self.mark_all(), self.review_all());
    }

    async fn mark_all(&self) {
        loop {
            let rejected = self.hub.next_rejection().await;
            match self.mark(&rejected).await {
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => {
                    tracing::debug!(%error, "a rejected version is not marked yet");
                    self.hub.queue_rejection(rejected);
                    if !matches!(error, Error::Contended(_)) {
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        }
    }

    async fn mark(&self, rejected: &VersionRejected) -> Result<(), Error> {
        let VersionRejected { snapshot, version, accepted, proxy, error } = rejected.clone();
        let view = self.store.view();
        if rejections::mark(&view, &snapshot, version).is_some() {
            return Ok(());
        }
        // A proxy that has taken nothing, where others have taken this version, is the likelier fault.
        if accepted.is_none() && self.tally(&view, &snapshot, version).await.0 > 0 {
            return Ok(());
        }
        let mark = Mark { proxy, message: error };
        self.catalog.mark_rejected(&snapshot, version, accepted, mark).await
    }

    /// What a proxy lacked, such as a file, may have been supplied since.
    async fn review_all(&self) {
        loop {
            tokio::time::sleep(REVIEW_EVERY).await;
            let view = self.store.view();
            let marked: Vec<_> = rejections::current(&view).collect();
            for (snapshot, version, Mark { proxy, .. }) in marked {
                if self.hub.has_accepted(&proxy, snapshot, version)
                    && self.tally(&view, snapshot, version).await.1
                    && let Err(error) = self.catalog.unmark_rejected(&view, snapshot).await
                {
                    tracing::debug!(%error, "an accepted version still has its mark");
                }
            }
        }
    }

    /// If it is the current version: how many proxies have accepted it, and whether that is all of them.
    async fn tally(&self, view: &View, snapshot: &str, version: u64) -> (usize, bool) {
        let record = view.records.get(&layout::snapshot_key(snapshot));
        let Some(info) =
            record.and_then(|it| it.version.as_ref()).filter(|it| it.version == version)
        else {
            return (0, false);
        };
        let goal = Goal { snapshot: Some(snapshot), revision: info.revision, ..Goal::default() };
        let report = self.fleet.delivery(goal, Duration::ZERO, std::future::pending()).await;
        (report.synced, report.is_unanimous())
    }
}
