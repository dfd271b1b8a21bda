//! Finds the proxies that currently reject compiled snapshots.

use chancery_catalog::manifests::Rejection;
use chancery_catalog::{Error, Scope};
use chancery_xds::SyncState;

use crate::api::state::App;
use crate::fleet::{Filter, Proxy};

/// How many rejecting proxies one request takes into account.
const MAX_REJECTIONS: usize = 1000;

#[derive(Default)]
pub struct Rejections {
    pub found: Vec<Rejection>,
    /// Replicas that did not answer.
    pub unreachable: Vec<String>,
}

/// The errors are returned without sensitive values.
pub async fn find(app: &App) -> Result<Rejections, Error> {
    let scope = Scope(vec!["@".to_owned()]);
    let filter = Filter { state: Some(SyncState::Rejected), scope, ..Filter::default() };
    let listing = app.fleet.proxies(filter, None, MAX_REJECTIONS).await;
    let rejection = |Proxy { status, .. }| {
        Some(Rejection { snapshot: status.snapshot?, proxy: status.id, error: status.error? })
    };
    let mut found: Vec<_> = listing.proxies.into_iter().filter_map(rejection).collect();
    let errors =
        found.iter_mut().map(|rejection| (Some(rejection.snapshot.clone()), &mut rejection.error));
    app.catalog.scrubber().scrub(errors.collect()).await?;
    Ok(Rejections { found, unreachable: listing.unreachable })
}

/// Returns a warning for each of these snapshots that a proxy still rejects.
pub async fn warnings(app: &App, snapshots: &[&str]) -> Vec<String> {
    // The write is committed, so this must not fail the request.
    let found = find(app).await.unwrap_or_default().found;
    let warning = |name: &&str| {
        let first = found.iter().find(|rejection| rejection.snapshot == *name)?;
        Some(format!("proxy {} still rejects {name}: {}", first.proxy, first.error.trim_end()))
    };
    snapshots.iter().filter_map(warning).collect()
}
