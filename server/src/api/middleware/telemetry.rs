//! Metrics for every request, and one log line for every write.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, Uri};
use axum::middleware::Next;
use axum::response::Response;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry};

use super::problem::Cause;

/// The upper ones are for waits on delivery.
const BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

#[derive(Clone)]
pub struct Metrics {
    duration: HistogramVec,
    pub queued: IntGauge,
    pub shed: IntCounterVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> Metrics {
        let duration = HistogramOpts::new(
            "chancery_http_request_duration_seconds",
            "Time to answer an admin request",
        );
        let shed = Opts::new("chancery_writes_shed_total", "Writes refused with 429");
        Metrics {
            duration: add(
                registry,
                HistogramVec::new(duration.buckets(BUCKETS.into()), &["method", "route", "status"]),
            ),
            queued: add(
                registry,
                IntGauge::new("chancery_writes_queued", "Writes admitted and not yet done"),
            ),
            shed: add(registry, IntCounterVec::new(shed, &["class"])),
        }
    }
}

pub fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> C {
    let metric = metric.expect("metric names and labels are constants");
    if let Err(error) = registry.register(Box::new(metric.clone())) {
        tracing::warn!(%error, "a metric of the admin API is not exported");
    }
    metric
}

/// What a write did, left in its response's extensions for the log.
#[derive(Clone)]
pub struct Written {
    pub revision: u64,
    pub version: Option<u64>,
    pub changed: bool,
    pub replayed: bool,
    pub dry_run: bool,
    pub author: Option<String>,
}

/// The name of the token that a request came with, left in its response's extensions for the log.
#[derive(Clone)]
pub struct Identity(pub String);

pub async fn observe(State(metrics): State<Metrics>, request: Request, next: Next) -> Response {
    // Clients can make up methods and paths; labels come from fixed sets.
    let method = match *request.method() {
        Method::GET => "GET",
        Method::HEAD => "HEAD",
        Method::PUT => "PUT",
        Method::PATCH => "PATCH",
        Method::POST => "POST",
        Method::DELETE => "DELETE",
        _ => "other",
    };
    let route = request.extensions().get::<MatchedPath>().cloned();
    let is_write = route.is_some() && matches!(method, "PUT" | "PATCH" | "POST" | "DELETE");
    let mut pending =
        Pending { method, uri: request.uri().clone(), started: Instant::now(), is_write };

    let response = next.run(request).await;

    let (status, route) =
        (response.status(), route.as_ref().map_or("unmatched", MatchedPath::as_str));
    let elapsed = pending.started.elapsed().as_secs_f64();
    metrics.duration.with_label_values(&[method, route, status.as_str()]).observe(elapsed);
    pending.answered(&response);
    response
}

/// A request that has not been answered. Paths are logged as sent, which is without control characters.
struct Pending {
    method: &'static str,
    uri: Uri,
    started: Instant,
    is_write: bool,
}

impl Pending {
    fn answered(&mut self, response: &Response) {
        let (method, path, status) = (self.method, self.uri.path(), response.status().as_u16());
        let ms = self.started.elapsed().as_millis() as u64;
        let cause = response.extensions().get::<Cause>().map(|cause| cause.0.as_str());
        let identity = response.extensions().get::<Identity>().map(|it| it.0.as_str());
        let is_write = std::mem::take(&mut self.is_write);
        if let Some(Written { revision, version, changed, replayed, dry_run, author }) =
            response.extensions().get()
        {
            let (author, replayed, dry_run) =
                (identity.or(author.as_deref()), replayed.then_some(true), dry_run.then_some(true));
            tracing::info!(
                method, path, status, revision, version, changed, replayed, dry_run, author, ms,
                "write"
            );
        } else if status == 500 {
            tracing::error!(method, path, status, cause, ms, "request failed");
        } else if is_write && status > 500 {
            tracing::warn!(method, path, status, cause, ms, "write failed");
        } else if is_write {
            tracing::info!(method, path, status, cause, identity, ms, "write refused");
        } else if matches!(status, 401 | 403) {
            tracing::info!(method, path, status, cause, identity, ms, "read refused");
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.is_write {
            let (method, path, ms) =
                (self.method, self.uri.path(), self.started.elapsed().as_millis() as u64);
            tracing::info!(
                method,
                path,
                ms,
                "write abandoned by its client; it may have been applied"
            );
        }
    }
}
