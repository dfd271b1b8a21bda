//! The index, probes and metrics. None of these routes needs a quorum.

use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, VARY};
use axum::response::IntoResponse;
use chancery_api::common::Index;
use prometheus::{TEXT_FORMAT, TextEncoder};

use crate::api::console;
use crate::api::error::ApiError;
use crate::api::reply::{Format, Reply};
use crate::api::state::App;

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
    let records = ["/v1/snapshots", "/v1/endpoints", "/v1/proxies", "/v1/cluster"];
    Format::Json.reply(&Index {
        name: "chancery".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        replica: app.store.name().to_owned(),
        links: records.into_iter().chain(["/openapi.json", "/metrics"]).map(String::from).collect(),
    })
}

/// Liveness probe
#[utoipa::path(get, path = "/livez", tag = "status", responses((status = 200, description = "The process answers", body = String)))]
pub async fn livez() -> &'static str {
    "ok\n"
}

/// Readiness probe
///
/// It needs no quorum, so that losing the quorum does not take every replica out of service.
#[utoipa::path(get, path = "/readyz", tag = "status", responses(
    (status = 200, description = "This replica serves proxies", body = String),
    (status = 503, description = "Not ready; `errors` names what blocks it"),
))]
pub async fn readyz(app: App) -> Result<&'static str, ApiError> {
    let blockers = app.readiness.blockers();
    if blockers.is_empty() { Ok("ok\n") } else { Err(ApiError::NotReady(blockers)) }
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "status", responses((status = 200, description = "The text format", body = String)))]
pub async fn metrics(app: App) -> Reply {
    // This avoids the catalog's workers: a replica that is busy with large reads must still be observable.
    let registry = app.registry.clone();
    let encode = move || TextEncoder::new().encode_to_string(&registry.gather());
    let text = tokio::task::spawn_blocking(encode).await;
    let text = text.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}
