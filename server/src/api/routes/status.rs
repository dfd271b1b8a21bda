//! Probes and metrics. None of these needs a quorum.

use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, VARY};
use axum::response::IntoResponse;
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Failure;
use super::reply::{Format, Reply};
use super::{App, console};

#[derive(Serialize, ToSchema)]
struct Index {
    name: &'static str,
    version: &'static str,
    replica: String,
    /// Where to go on from here.
    links: Vec<&'static str>,
}

/// Say what is served here, or open the console
#[utoipa::path(get, path = "/", tag = "status", responses(
    (status = 200, description = "An index; the console if `Accept` names `text/html`",
        content((Index = "application/json"), (String = "text/html"))),
))]
pub async fn index(app: App, headers: HeaderMap) -> Reply {
    let response = if console::wants_page(&headers) { console::page() } else { links(&app)? };
    Ok(([(VARY, "accept")], response).into_response())
}

fn links(app: &App) -> Reply {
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
