//! A snapshot's history, and the differences between its versions.

use chancery_api::common::ListParams;
use chancery_api::snapshots::{
    DiffParams, ListedVersion, RejectedVersion, Version, VersionDiff, VersionList,
};
use chancery_catalog::rejections::Mark;
use chancery_catalog::snapshots::Comparison;
use chancery_catalog::{Caller, Page};
use chancery_store::VersionInfo;

use crate::api::auth::permissions::check_reveal;
use crate::api::extract::{Path, Query, consistency, parse_cursor};
use crate::api::reply::{Reply, rfc3339};
use crate::api::state::App;

/// List a snapshot's versions, newest first
#[utoipa::path(get, path = "/v1/snapshots/{name}/versions", tag = "snapshots", params(("name" = String, Path), ListParams), responses(
    (status = 200, description = "A page of versions", body = VersionList),
    (status = 404, description = "No such snapshot"),
))]
pub async fn list_versions(
    app: App,
    Path(name): Path<String>,
    Query(list, format): Query<ListParams>,
) -> Reply {
    let before = parse_cursor(list.after, "must be a version number")?;
    let Page { items, more } = app
        .catalog
        .snapshots()
        .history(&name, before, list.limit.0, consistency(list.stale))
        .await?;
    let next = items.last().filter(|_| more).map(|(last, _)| last.version.to_string());
    let versions = items.into_iter().map(to_listed_version).collect();
    format.reply_large(&app.catalog, VersionList { versions, next }).await
}

/// Compare two versions, field by field
#[utoipa::path(get, path = "/v1/snapshots/{name}/diff", tag = "snapshots", params(("name" = String, Path), DiffParams), responses(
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
    let Comparison { from, to, rejected, diff } = app
        .catalog
        .snapshots()
        .compare(&name, query.from, query.to, reveal, consistency(query.stale))
        .await?;
    let proxies = app.fleet.count(&name).await;
    let [from_rejected, to_rejected] = rejected.map(|mark| mark.map(to_rejected_version));
    let body = VersionDiff { name, from, to, from_rejected, to_rejected, diff, proxies };
    format.reply_large(&app.catalog, body).await
}

pub fn to_version(info: VersionInfo) -> Version {
    let VersionInfo { version, revision, hash, author, message, time_ms } = info;
    Version { version, revision, hash, author, time: rfc3339(time_ms), message }
}

pub fn to_listed_version((info, rejected): (VersionInfo, Option<Mark>)) -> ListedVersion {
    ListedVersion { version: to_version(info), rejected: rejected.map(to_rejected_version) }
}

fn to_rejected_version(Mark { proxy, message }: Mark) -> RejectedVersion {
    RejectedVersion { proxy, message }
}
