//! The last look at a reply. Documents are redacted where they are read, by their types. But a private key can also
//! be pasted into a message, a reason or a name, and be stored so already.

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use chancery_proto::{hide_keys, holds_key};
use serde_json::Value;

use crate::api::Services;
use crate::api::problem::{Failure, MEDIA_TYPE};
use crate::api::reply::Reply;
use crate::catalog::{Caller, Role};

/// A smaller reply is looked at on the spot, and so never queues behind large reads.
const SMALL_BYTES: usize = 256 << 10;
/// The memory that a byte of a reply takes once it is parsed.
const PARSED: u64 = 20;

pub fn reveals(caller: &Caller, request: &Parts) -> bool {
    let mut parameters = request.uri.query().unwrap_or_default().split('&');
    caller.role() == Role::Admin && parameters.any(|it| it == "reveal=true")
}

pub async fn without_keys(app: &Services, response: Response) -> Reply {
    let is_yaml = match response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok()) {
        Some("application/json" | MEDIA_TYPE) => false,
        Some("application/yaml") => true,
        _ => return Ok(response),
    };
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(Failure::internal)?;
    let text = body.clone();
    let has_key = match body.len() {
        ..SMALL_BYTES => holds_key(&text),
        _ => app.catalog.render(move || holds_key(&text)).await?,
    };
    if !has_key {
        return Ok(Response::from_parts(head, Body::from(body)));
    }
    head.headers.remove(CONTENT_LENGTH);
    let (cost, hide) =
        (PARSED * body.len() as u64, app.catalog.render(move || hide(body, is_yaml)));
    let body = app.catalog.reading(cost, hide).await??;
    app.unread.count(Response::from_parts(head, Body::from(body))).await
}

fn hide(body: Bytes, is_yaml: bool) -> Result<Bytes, Failure> {
    let mut json: Value = match is_yaml {
        true => chancery_proto::read_value(&body).map_err(Failure::internal)?,
        false => serde_json::from_slice(&body).map_err(Failure::internal)?,
    };
    hide_keys(&mut json);
    Ok(if is_yaml { chancery_proto::to_yaml(&json) } else { format!("{json}\n") }.into())
}
