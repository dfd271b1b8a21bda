//! A snapshot's history, and the differences between its versions.

use chancery_api::common::ListParams;
use chancery_api::snapshots::{
    DiffParams, ListedVersion, RejectedVersion, Version, VersionDiff, VersionList,
};
use chancery_catalog::Caller;
use chancery_catalog::snapshots::Comparison;
use chancery_store::VersionInfo;

use crate::api::auth::permissions::check_reveal;
use crate::api::extract::{Path, Query, consistency, parse_cursor};
use crate::api::reply::{Reply, rfc3339};
use crate::api::state::App;

/// List a snapshot's versions, newest first
#[utoipa::path(get, path = "/v1/snapshots/{name}/versions", tag = "snapshots", params(ListParams), responses(
    (status = 200, description = "A page of versions", body = VersionList),
    (status = 404, description = "No such snapshot"),
))]
pub async fn list_versions(
    app: App,
    Path(name): Path<String>,
    Query(list, format): Query<ListParams>,
) -> Reply {
    let before = parse_cursor(list.after, "must be a version number")?;
    let (snapshots, consistency) = (app.catalog.snapshots(), consistency(list.stale));
    let page = snapshots.history(&name, before, list.limit.0, consistency).await?;
    let (versions, next) = page.into_reply(to_listed_version, |(info, _)| info.version.to_string());
    format.reply_large(&app.catalog, VersionList { versions, next }).await
}

/// Compare two versions, field by field
#[utoipa::path(get, path = "/v1/snapshots/{name}/diff", tag = "snapshots", params(DiffParams), responses(
    (status = 200, description = "What differs", body = VersionDiff),
    (status = 404, description = "No such snapshot, or a version is not in its history"),
))]
pub async fn diff_versions(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    Query(query, format): Query<DiffParams>,
) -> Reply {
    let reveal = check_reveal(&caller, query.reveal, &name)?;
    let (snapshots, consistency) = (app.catalog.snapshots(), consistency(query.stale));
    let Comparison { from, to, rejected, diff } =
        snapshots.compare(&name, query.from, query.to, reveal, consistency).await?;
    let proxies = app.fleet.count(&name).await;
    let [from_rejected, to_rejected] = rejected;
    let body = VersionDiff { name, from, to, from_rejected, to_rejected, diff, proxies };
    format.reply_large(&app.catalog, body).await
}

pub fn to_version(info: VersionInfo) -> Version {
    let VersionInfo { version, revision, hash, author, message, time_ms } = info;
    Version { version, revision, hash, author, time: rfc3339(time_ms), message }
}

pub fn to_listed_version(
    (info, rejected): (VersionInfo, Option<RejectedVersion>),
) -> ListedVersion {
    ListedVersion { version: to_version(info), rejected }
}
