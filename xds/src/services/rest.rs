//! REST-JSON polling. A poll may land on any replica, so each is answered as a new stream that ends at once.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Path, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use chancery_net::Identity;
use chancery_proto::{Kind, Schema};
use http::StatusCode;
use prost::Message;

use crate::gate::Gate;
use crate::hub::Hub;
use crate::stream::{Freshness, Stream, StreamError};
use crate::version::Version;
use crate::wire::response::FRAME_HEADER;
use crate::wire::{Mode, Request, response};

pub const MAX_BODY_BYTES: usize = 4 << 20;
/// `version_info: ""`. Appended to a request, it overrides the client's.
const NO_VERSION: [u8; 2] = [0x0a, 0];

type Failure = (StatusCode, String);

fn kind_of(method: &str) -> Option<Kind> {
    Some(match method.strip_prefix("discovery:")? {
        "clusters" => Kind::Cluster,
        "endpoints" => Kind::Endpoints,
        "secrets" => Kind::Secret,
        "runtime" => Kind::Runtime,
        "listeners" => Kind::Listener,
        "extension_configs" => Kind::Extension,
        "scoped-routes" => Kind::ScopedRoute,
        "routes" => Kind::Route,
        _ => return None,
    })
}

pub async fn poll(
    State((gate, timeout)): State<(Gate, Duration)>,
    Path(method): Path<String>,
    request: axum::extract::Request,
) -> Result<Response, Failure> {
    let kind = kind_of(&method).ok_or_else(|| not_found("no such discovery method"))?;
    let identity = request.extensions().get::<Arc<Identity>>().cloned();
    let body = tokio::time::timeout(timeout, Bytes::from_request(request, &())).await;
    let body = body
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".to_owned()))?;
    let body = body.map_err(|rejection| (rejection.status(), rejection.body_text()))?;
    let (permit, freshness) =
        gate.admit().await.map_err(failure(StatusCode::SERVICE_UNAVAILABLE))?;
    let answer = tokio::task::spawn_blocking(move || {
        answer(permit.hub(), identity.as_deref(), kind, freshness, &body)
    });
    answer.await.map_err(failure(StatusCode::INTERNAL_SERVER_ERROR))?
}

fn failure<E: ToString>(status: StatusCode) -> impl Fn(E) -> Failure {
    move |error| (status, error.to_string())
}

fn bad_request(error: impl ToString) -> Failure {
    (StatusCode::BAD_REQUEST, error.to_string())
}

fn not_found(message: &str) -> Failure {
    (StatusCode::NOT_FOUND, message.to_owned())
}

fn answer(
    hub: &Hub,
    identity: Option<&Identity>,
    kind: Kind,
    freshness: Freshness,
    body: &[u8],
) -> Result<Response, Failure> {
    let (world, cx) = (hub.world(), hub.context());
    let schema = world.schema.clone().unwrap_or_else(Schema::builtin);
    let request = schema.message_from_json("envoy.service.discovery.v3.DiscoveryRequest", body);
    let request = request.map_err(bad_request)?;
    let held = Request::parse(Mode::Sotw, &request).map_err(bad_request)?.version;
    if Version::parse(held).is_some_and(|held| freshness.is_behind(&held)) {
        return Err((StatusCode::SERVICE_UNAVAILABLE, StreamError::Behind.to_string()));
    }

    let mut stream = Stream::new(Mode::Sotw, Some(kind), freshness, cx.now.at);
    stream.receive(&[&request[..], &NO_VERSION].concat(), &cx).map_err(bad_request)?;
    let node = stream.node().ok_or(StreamError::NoNode).map_err(bad_request)?;
    let target = world.target(node);
    hub.check_access(identity, node, target.as_ref()).map_err(failure(StatusCode::FORBIDDEN))?;
    if target.is_none() {
        return Err(not_found("no snapshot is named by this node's id or cluster"));
    }
    stream.retarget(target);
    let mut responses = Vec::new();
    stream.poll(&cx, &mut responses);
    let Some(sent) = responses.pop() else {
        return Err(not_found(&format!("the snapshot has no {kind} of those names")));
    };

    let message = sent.frame.slice(FRAME_HEADER..);
    if response::Sotw::decode(message.clone()).is_ok_and(|response| response.version_info == held) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    hub.metrics.sent(kind, message.len(), None, cx.now.at);
    let json = schema.message_to_json("envoy.service.discovery.v3.DiscoveryResponse", &message);
    Ok(axum::Json(json.map_err(failure(StatusCode::INTERNAL_SERVER_ERROR))?).into_response())
}
