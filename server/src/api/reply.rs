//! Successful replies, as JSON or YAML.

use axum::http::header::{CONTENT_TYPE, ETAG};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, SecondsFormat};
use serde::Serialize;

use super::observe::Written;
use super::problem::Failure;
use crate::catalog::{Catalog, Outcome};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

pub type Reply = Result<Response, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn reply(self, body: &impl Serialize) -> Reply {
        let (media_type, mut text) = match self {
            Format::Json => {
                ("application/json", serde_json::to_string(body).map_err(Failure::internal)?)
            }
            Format::Yaml => (
                "application/yaml",
                chancery_proto::to_yaml(&serde_json::to_value(body).map_err(Failure::internal)?),
            ),
        };
        if !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(([(CONTENT_TYPE, HeaderValue::from_static(media_type))], text).into_response())
    }

    /// For a body that may be large: renders it off the async threads.
    pub async fn render(self, catalog: &Catalog, body: impl Serialize + Send + 'static) -> Reply {
        catalog.render(move || self.reply(&body)).await?
    }

    /// For a body that is mostly small, and then must not queue behind large reads.
    pub async fn render_if(
        self,
        large: bool,
        catalog: &Catalog,
        body: impl Serialize + Send + 'static,
    ) -> Reply {
        if large { self.render(catalog, body).await } else { self.reply(&body) }
    }
}

/// RFC 3339, which ends with the year 9999.
pub fn time(unix_ms: u64) -> String {
    const LATEST_MS: u64 = 253_402_300_799_999;
    let time = DateTime::from_timestamp_millis(unix_ms.min(LATEST_MS) as i64).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub fn with_etag(mut response: Response, tag: u64) -> Response {
    response
        .headers_mut()
        .extend(HeaderValue::try_from(format!("\"{tag}\"")).ok().map(|tag| (ETAG, tag)));
    response
}

/// Marks the reply to a write, for the client and for the log.
pub fn written(mut response: Response, outcome: &Outcome, author: Option<String>) -> Response {
    if outcome.replayed {
        response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
    }
    response.extensions_mut().insert(Written {
        revision: outcome.revision,
        version: (outcome.version > 0).then_some(outcome.version),
        changed: outcome.changed,
        replayed: outcome.replayed,
        dry_run: outcome.diff.is_some(),
        author,
    });
    response
}
