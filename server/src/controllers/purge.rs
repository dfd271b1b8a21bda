//! Forgets the snapshots that have been deleted for too long to be brought back.

use std::time::Duration;

use super::frame::{self, Context};

const PERIOD: Duration = Duration::from_secs(600);

pub async fn run(Context { store, catalog, .. }: Context) {
    frame::every(PERIOD, || async {
        if store.is_leader()
            && let Err(error) =
                catalog.deletions().purge_expired(catalog.runner().steady_ms()).await
        {
            tracing::debug!(%error, "deleted snapshots were not purged");
        }
    })
    .await;
}
