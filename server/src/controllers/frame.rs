//! What every background loop of a replica is given, and the timer of those that run at intervals.

use std::sync::Arc;
use std::time::Duration;

use chancery_catalog::Catalog;
use chancery_store::Store;
use chancery_xds::Hub;

use crate::fleet::Fleet;

#[derive(Clone)]
pub struct Context {
    pub store: Store,
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub hub: Arc<Hub>,
}

/// Runs `round` for ever, with a pause of `period` before each.
pub async fn every<F: Future<Output = ()>>(period: Duration, round: impl Fn() -> F) {
    loop {
        tokio::time::sleep(period).await;
        round().await;
    }
}
