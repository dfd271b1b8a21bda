//! Reading snapshots and their history.

use chancery_proto::Diff;
use chancery_store::VersionInfo;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::extract::{DocumentParams, ListParams, Path, Query, consistency};
use super::problem::Failure;
use super::reply::{Format, Reply, time, with_etag};
use super::{App, access};
use crate::catalog::rejections::Mark;
use crate::catalog::{self, Caller, Comparison, Page};

#[derive(Serialize, ToSchema)]
struct Version {
    version: u64,
    /// The store's revision when this version was written.
    revision: u64,
    /// Equal content has an equal hash, however it was spelled.
    hash: String,
    author: String,
    #[schema(format = DateTime)]
    time: String,
    message: String,
}

impl From<VersionInfo> for Version {
    fn from(
        VersionInfo { version, revision, hash, author, message, time_ms }: VersionInfo,
    ) -> Version {
        Version { version, revision, hash, author, time: time(time_ms), message }
    }
}

#[derive(Serialize, ToSchema)]
struct ListedVersion {
    #[serde(flatten)]
    version: Version,
    /// Set if a proxy has rejected it.
    #[serde(skip_serializing_if = "Option::is_none")]
    rejected: Option<Mark>,
}

impl From<(VersionInfo, Option<Mark>)> for ListedVersion {
    fn from((info, rejected): (VersionInfo, Option<Mark>)) -> ListedVersion {
        ListedVersion { version: info.into(), rejected }
    }
}

/// One version of a snapshot. `PUT` takes it back as it is.
#[derive(Serialize, ToSchema)]
struct Snapshot {
    name: String,
    #[serde(flatten)]
    version: Version,
    /// Clusters that live in the proxies' bootstrap.
    external_clusters: Vec<String>,
    /// For the current version of a compiled snapshot: the objects that made it, as `KIND/NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    sources: Option<Vec<String>>,
    /// Envoy resources, each with its `@type`. Sensitive values read `[redacted]`.
    #[schema(value_type = Vec<Object>)]
    resources: Vec<Value>,
}

#[derive(Serialize, ToSchema)]
struct SnapshotSummary {
    name: String,
    #[serde(flatten)]
    version: ListedVersion,
    /// How many it has.
    resources: usize,
    /// The state of its latest rollout, if it has had one.
    #[schema(value_type = Option<String>)]
    rollout: Option<crate::rollout::Phase>,
}

#[derive(Serialize, ToSchema)]
struct SnapshotList {
    snapshots: Vec<SnapshotSummary>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct VersionList {
    versions: Vec<ListedVersion>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct VersionDiff {
    name: String,
    from: u64,
    to: u64,
    /// Set if a proxy has rejected that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    from_rejected: Option<Mark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to_rejected: Option<Mark>,
    #[serde(flatten)]
    #[schema(value_type = shapes::Diff)]
    diff: Diff,
    /// How many proxies get this snapshot now.
    proxies: usize,
}

/// Describes types of `chancery-proto`. The integration tests check every reply against its description.
#[expect(dead_code)]
pub mod shapes {
    use serde_json::Value;
    use utoipa::ToSchema;

    #[derive(ToSchema)]
    pub struct Diff {
        changes: Vec<Change>,
        /// Listeners whose connections the change drains.
        draining_listeners: Vec<String>,
        /// How many further resources differ, if `changes` was cut.
        omitted: Option<usize>,
    }

    #[derive(ToSchema)]
    pub struct Change {
        /// `cluster`, `listener`, `route`, `endpoints` and so on.
        r#type: String,
        name: String,
        /// `added`, `removed` or `changed`.
        action: String,
        fields: Vec<FieldChange>,
        /// Set if more differs than `fields` shows.
        truncated: Option<bool>,
    }

    #[derive(ToSchema)]
    pub struct FieldChange {
        path: String,
        old: Option<Value>,
        new: Option<Value>,
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiffParams {
    /// By default the version before `to`. Version 0 is the empty snapshot.
    from: Option<u64>,
    /// By default the current version.
    to: Option<u64>,
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
    /// Show sensitive values. Needs an admin token.
    #[serde(default)]
    reveal: bool,
}

/// List snapshots by name
#[utoipa::path(get, path = "/v1/snapshots", tag = "snapshots", params(ListParams), responses(
    (status = 200, description = "A page of snapshots", body = SnapshotList),
))]
pub async fn list_snapshots(
    app: App,
    caller: Caller,
    Query(list, format): Query<ListParams>,
) -> Reply {
    let Page { items, more } = app
        .catalog
        .snapshots(caller.scope(), list.after.as_deref(), list.limit.0, consistency(list.stale))
        .await?;
    let next = items.last().filter(|_| more).map(|last| last.name.clone());
    let summary = |it: catalog::Snapshot| SnapshotSummary {
        resources: it.resource_count(),
        rollout: it.rollout(),
        version: (it.info.clone(), it.rejected()).into(),
        name: it.name,
    };
    format
        .render(
            &app.catalog,
            SnapshotList { snapshots: items.into_iter().map(summary).collect(), next },
        )
        .await
}

/// Read a snapshot's current version
#[utoipa::path(get, path = "/v1/snapshots/{name}", tag = "snapshots", params(("name" = String, Path), DocumentParams), responses(
    (status = 200, description = "The snapshot; its ETag is the version", body = Snapshot),
    (status = 404, description = "No such snapshot"),
    (status = 409, description = "A descriptor set that it needs is missing"),
    (status = 413, description = "As text it is too large for this replica's memory"),
))]
pub async fn get_snapshot(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    read_snapshot(&app, &caller, &name, None, read, format).await
}

/// Read one version of a snapshot
#[utoipa::path(get, path = "/v1/snapshots/{name}/versions/{version}", tag = "snapshots",
    params(("name" = String, Path), ("version" = u64, Path), DocumentParams),
    responses(
        (status = 200, description = "The snapshot as it was", body = Snapshot),
        (status = 404, description = "No such snapshot, or the version is not in its history"),
        (status = 409, description = "A descriptor set that it needs has been removed"),
        (status = 413, description = "As text it is too large for this replica's memory"),
    ),
)]
pub async fn get_version(
    app: App,
    caller: Caller,
    Path((name, version)): Path<(String, u64)>,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    read_snapshot(&app, &caller, &name, Some(version), read, format).await
}

async fn read_snapshot(
    app: &App,
    caller: &Caller,
    name: &str,
    version: Option<u64>,
    read: DocumentParams,
    format: Format,
) -> Reply {
    let reveal = access::reveal(caller, read.reveal, name)?;
    let (catalog, limit) = (app.catalog.clone(), app.store.memory_bytes() as usize / 8);
    let render = move |snapshot: catalog::Snapshot| {
        let head = Snapshot {
            sources: snapshot.sources(),
            name: snapshot.name.clone(),
            version: snapshot.info.clone().into(),
            external_clusters: snapshot.external_clusters(),
            resources: Vec::new(),
        };
        let response =
            format.reply_with_list(&head, snapshot.resources(&catalog, reveal), limit)?;
        Ok(with_etag(response, snapshot.info.version))
    };
    let work = async {
        let snapshot = app.catalog.snapshot(name, version, consistency(read.stale)).await?;
        app.catalog.render(move || render(snapshot)).await?
    };
    app.catalog.reading(app.catalog.snapshot_cost(name, version), work).await
}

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
    let before =
        list.after.filter(|after| !after.is_empty()).map(|after| after.parse()).transpose();
    let before = before.map_err(|_| Failure::bad("after", "must be a version number"))?;
    let Page { items, more } =
        app.catalog.history(&name, before, list.limit.0, consistency(list.stale)).await?;
    let next = items.last().filter(|_| more).map(|(last, _)| last.version.to_string());
    format
        .render(
            &app.catalog,
            VersionList { versions: items.into_iter().map(Into::into).collect(), next },
        )
        .await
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
    let reveal = access::reveal(&caller, query.reveal, &name)?;
    let Comparison { from, to, rejected: [from_rejected, to_rejected], diff } =
        app.catalog.compare(&name, query.from, query.to, reveal, consistency(query.stale)).await?;
    let proxies = app.fleet.count(&name).await;
    format
        .render(
            &app.catalog,
            VersionDiff { name, from, to, from_rejected, to_rejected, diff, proxies },
        )
        .await
}
