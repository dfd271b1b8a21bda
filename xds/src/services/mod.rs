//! What the xDS port serves beside discovery streams.

mod csds;
mod reflection;
mod rest;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::gate::Gate;
use crate::hub::Hub;
use crate::wire::methods::CSDS_SERVICE;

/// `timeout` is how long the body of a REST-JSON request may take to arrive.
pub fn router(hub: Arc<Hub>, gate: Gate, timeout: Duration) -> (HealthReporter, Router) {
    let reporter = HealthReporter::new();
    let health = HealthServer::new(HealthService::from_health_reporter(reporter.clone()));
    let poll = post(rest::poll).layer(DefaultBodyLimit::max(rest::MAX_BODY_BYTES));
    let router = Router::new()
        .route("/v3/{method}", poll.with_state((gate, timeout)))
        .route_service("/grpc.health.v1.Health/{method}", health)
        .route(&format!("/{CSDS_SERVICE}/FetchClientStatus"), post(csds::fetch))
        .route(&format!("/{CSDS_SERVICE}/StreamClientStatus"), post(csds::stream))
        .route("/grpc.reflection.v1.ServerReflection/{method}", post(reflection::v1))
        .route("/grpc.reflection.v1alpha.ServerReflection/{method}", post(reflection::v1alpha))
        .fallback(unknown)
        .with_state(hub);
    (reporter, router)
}

async fn unknown(request: Request) -> Response {
    let content_type = request.headers().get(CONTENT_TYPE);
    if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
        return tonic::Status::unimplemented("no such method; Chancery serves version 3 of xDS")
            .into_http::<Body>();
    }
    (StatusCode::NOT_FOUND, "This is Chancery's xDS port. The REST API is on the admin port.\n")
        .into_response()
}
