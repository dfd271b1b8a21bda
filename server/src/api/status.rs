//! The cluster's members, probes and metrics. None of these needs a quorum.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use chancery_store::{ClusterStatus, MemberStatus};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use super::extract::{Query, ReadParams};
use super::problem::Failure;
use super::reply::{Format, Reply};

#[derive(Serialize, ToSchema)]
struct Cluster {
    id: String,
    /// A member's name; null when there is none, or this replica has lost touch with it.
    leader: Option<String>,
    /// The member that answered.
    replica: String,
    members: Vec<Member>,
    epoch: u64,
    /// Counts changes to the whole store, as this replica has it.
    revision: u64,
    used_bytes: u64,
    quota_bytes: u64,
}

#[derive(Serialize, ToSchema)]
struct Member {
    name: String,
    /// `leader`, `follower`, `learner` or `unreachable`.
    role: &'static str,
    region: String,
    /// The index of the last log entry that it has applied.
    applied: Option<u64>,
    voter: bool,
    reachable: bool,
    peer_addr: String,
}

#[derive(Serialize, ToSchema)]
struct Index {
    name: &'static str,
    version: &'static str,
    replica: String,
    /// Where to go on from here.
    links: Vec<&'static str>,
}

/// Show the cluster's members
#[utoipa::path(get, path = "/v1/cluster", tag = "status", params(ReadParams), responses(
    (status = 200, description = "The cluster as this replica sees it, with or without a quorum", body = Cluster),
))]
pub async fn get_cluster(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    let ClusterStatus { id, leader, members, epoch, revision, used_bytes, quota_bytes, .. } =
        app.store.status().await;
    let member =
        |MemberStatus { name, role, region, applied, voter, reachable, peer_addr, .. }| Member {
            name,
            role: role.as_str(),
            region,
            applied,
            voter,
            reachable,
            peer_addr,
        };
    let (replica, members) =
        (app.store.name().to_owned(), members.into_iter().map(member).collect());
    format.reply(&Cluster {
        id,
        leader,
        replica,
        members,
        epoch,
        revision,
        used_bytes,
        quota_bytes,
    })
}

/// Say what is served here
#[utoipa::path(get, path = "/", tag = "status", responses((status = 200, description = "An index", body = Index)))]
pub async fn index(app: App) -> Reply {
    let links = vec![
        "/v1/snapshots",
        "/v1/endpoints",
        "/v1/proxies",
        "/v1/cluster",
        "/openapi.json",
        "/metrics",
    ];
    let replica = app.store.name().to_owned();
    Format::Json.reply(&Index {
        name: "chancery",
        version: env!("CARGO_PKG_VERSION"),
        replica,
        links,
    })
}

/// Liveness probe
#[utoipa::path(get, path = "/livez", tag = "status", responses((status = 200, description = "The process answers", body = String)))]
pub async fn livez() -> &'static str {
    "ok\n"
}

/// Readiness probe
///
/// It does not need a quorum, or losing one would take every replica out of service.
#[utoipa::path(get, path = "/readyz", tag = "status", responses(
    (status = 200, description = "This replica serves proxies", body = String),
    (status = 503, description = "Not ready; `errors` names what blocks it"),
))]
pub async fn readyz(app: App) -> Result<&'static str, Failure> {
    let blockers = app.readiness.blockers();
    if blockers.is_empty() { Ok("ok\n") } else { Err(Failure::NotReady(blockers)) }
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "status", responses((status = 200, description = "The text format", body = String)))]
pub async fn metrics(app: App) -> Reply {
    // Not among the catalog's workers: a replica that is busy with large reads must still be observable.
    let registry = app.registry.clone();
    let text = tokio::task::spawn_blocking(move || {
        TextEncoder::new().encode_to_string(&registry.gather())
    })
    .await;
    Ok((
        [(CONTENT_TYPE, TEXT_FORMAT)],
        text.map_err(Failure::internal)?.map_err(Failure::internal)?,
    )
        .into_response())
}
