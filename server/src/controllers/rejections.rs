//! Marks the versions that this replica's proxies reject, and clears a mark once its proxy accepts the version.

use std::time::Duration;

use chancery_catalog::rejections::{self, Mark};
use chancery_catalog::{Error, snapshot};
use chancery_store::View;
use chancery_xds::VersionRejected;

use super::frame::{self, Context};
use crate::fleet::Goal;

const RETRY: Duration = Duration::from_millis(250);
const REVIEW_EVERY: Duration = Duration::from_secs(2);

pub async fn run(context: Context) {
    tokio::join!(mark_all(&context), frame::every(REVIEW_EVERY, || review(&context)));
}

async fn mark_all(context: &Context) {
    loop {
        let rejected = context.hub.next_rejection().await;
        match mark(context, &rejected).await {
            Ok(()) | Err(Error::NotFound(_)) => {}
            Err(error) => {
                tracing::debug!(%error, "a rejected version is not marked yet");
                context.hub.queue_rejection(rejected);
                if !matches!(error, Error::Contended(_)) {
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}

async fn mark(context: &Context, rejected: &VersionRejected) -> Result<(), Error> {
    let VersionRejected { snapshot, version, accepted, proxy, error } = rejected.clone();
    let view = context.store.view();
    if rejections::mark(&view, &snapshot, version).is_some() {
        return Ok(());
    }
    // A proxy that has taken nothing, where others have taken this version, is the likelier fault.
    if accepted.is_none() && acceptance(context, &view, &snapshot, version).await.0 > 0 {
        return Ok(());
    }
    let mark = Mark { proxy, message: error };
    context.catalog.rejections().mark(&snapshot, version, accepted, mark).await
}

/// If it is the current version: how many proxies have accepted it, and whether that is all of them.
async fn acceptance(context: &Context, view: &View, snapshot: &str, version: u64) -> (usize, bool) {
    let info = snapshot::existing(view, snapshot).ok().and_then(|own| snapshot::version(view, own));
    let Some(info) = info.filter(|info| info.version == version) else { return (0, false) };
    let goal = Goal { snapshot: Some(snapshot), revision: info.revision, ..Goal::default() };
    let delivery = context.fleet.delivery(goal, Duration::ZERO, std::future::pending()).await;
    (delivery.synced, delivery.is_accepted_by_all())
}

/// Clears the marks of versions that all proxies have now accepted. What one lacked, such as a file, may have been
/// supplied since.
async fn review(context: &Context) {
    let view = context.store.view();
    let marked: Vec<_> = rejections::current(&view).collect();
    for (snapshot, version, Mark { proxy, .. }) in marked {
        if context.hub.has_accepted(&proxy, snapshot, version)
            && acceptance(context, &view, snapshot, version).await.1
            && let Err(error) = context.catalog.rejections().unmark(&view, snapshot).await
        {
            tracing::debug!(%error, "an accepted version still has its mark");
        }
    }
}
