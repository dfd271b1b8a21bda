//! Removes private keys from a finished reply.
//!
//! Documents are redacted by their types when they are read. But a private key can also be pasted into a message, a
//! reason or a name, and may be stored there already.

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use chancery_api::problem;
use chancery_api::tokens::Role;
use chancery_catalog::Caller;
use chancery_proto::{hide_keys, holds_key};
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::reply::Reply;
use crate::api::state::App;

/// A smaller reply is scanned on the async thread, so that it never queues behind large reads.
const SMALL_BYTES: usize = 256 << 10;
/// The memory that a byte of a reply takes once it is parsed.
const PARSED_SIZE_FACTOR: u64 = 20;

/// Whether an admin has asked to see sensitive values.
pub fn is_waived(caller: &Caller, request: &Parts) -> bool {
    let mut parameters = request.uri.query().unwrap_or_default().split('&');
    caller.role() == Role::Admin && parameters.any(|pair| pair == "reveal=true")
}

pub async fn private_keys(app: &App, response: Response) -> Reply {
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_yaml = match media_type {
        Some("application/json" | problem::MEDIA_TYPE) => false,
        Some("application/yaml") => true,
        _ => return Ok(response),
    };
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
    let text = body.clone();
    let has_key = match body.len() {
        ..SMALL_BYTES => holds_key(&text),
        _ => app.catalog.runner().blocking_read(move || holds_key(&text)).await?,
    };
    if !has_key {
        return Ok(Response::from_parts(head, Body::from(body)));
    }
    head.headers.remove(CONTENT_LENGTH);
    let cost = PARSED_SIZE_FACTOR * body.len() as u64;
    let hide = app.catalog.runner().blocking_read(move || hide(body, is_yaml));
    let body = app.catalog.runner().with_read_memory(cost, hide).await??;
    app.reply_limiter.admit(Response::from_parts(head, Body::from(body))).await
}

fn hide(body: Bytes, is_yaml: bool) -> Result<Bytes, ApiError> {
    let mut json: Value = match is_yaml {
        true => chancery_proto::read_value(&body).map_err(ApiError::internal)?,
        false => serde_json::from_slice(&body).map_err(ApiError::internal)?,
    };
    hide_keys(&mut json);
    Ok(if is_yaml { chancery_proto::to_yaml(&json) } else { format!("{json}\n") }.into())
}
