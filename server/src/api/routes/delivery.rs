//! Whether proxies have accepted a change.

use chancery_api::delivery::{Delivery, DeliveryParams};
use chancery_api::manifests::ManifestDeliveryParams;
use chancery_catalog::check_name;
use chancery_manifests::ProxyRole;

use crate::api::error::ApiError;
use crate::api::extract::{Path, Query, consistency};
use crate::api::operations::delivery::{self, WaitOptions};
use crate::api::reply::Reply;
use crate::api::state::App;

/// Find out whether a change is live
#[utoipa::path(get, path = "/v1/snapshots/{name}/delivery", tag = "proxies", params(DeliveryParams), responses(
    (status = 200, description = "Which of the snapshot's proxies have accepted it", body = Delivery),
    (status = 404, description = "No revision was given, and there is no such snapshot"),
))]
pub async fn get_delivery(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<DeliveryParams>,
) -> Reply {
    check_name("name", &name)?;
    let revision = match params.revision {
        Some(revision) => revision,
        None => {
            app.catalog.snapshots().get(&name, None, consistency(params.stale)).await?.info.revision
        }
    };
    let options = WaitOptions::new(params.wait, params.min_proxies);
    let delivery = delivery::wait(&app, Some(&name), None, revision, options).await;
    format.reply_sized(delivery::is_large(&delivery), &app.catalog, delivery).await
}

/// Find out whether a write of manifests is live
#[utoipa::path(get, path = "/v1/manifests/delivery", tag = "manifests", params(ManifestDeliveryParams), responses(
    (status = 200, description = "Which of the snapshots' proxies have accepted it", body = Delivery),
))]
pub async fn get_manifests_delivery(
    app: App,
    Query(params, format): Query<ManifestDeliveryParams>,
) -> Reply {
    let ManifestDeliveryParams { revision, snapshot: mut names, staged, wait, min_proxies } =
        params;
    if names.iter().any(|name| ProxyRole::of_snapshot(name).is_none()) {
        return Err(ApiError::bad_request("snapshot", "must be the name of a compiled snapshot"));
    }
    if names.is_empty() {
        names = app.catalog.manifests().compiled_snapshots().await?;
    }
    let options = WaitOptions::new(wait, min_proxies);
    let delivery = delivery::wait_for_snapshots(&app, names, &staged, revision, options).await;
    format.reply_sized(delivery::is_large(&delivery), &app.catalog, delivery).await
}
