//! Successful replies, as JSON or YAML.

use axum::http::header::{CONTENT_TYPE, ETAG};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, SecondsFormat};
use serde::Serialize;
use serde_json::Value;

use super::observe::Written;
use super::problem::Failure;
use crate::catalog::{Catalog, Error, Outcome};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

pub type Reply = Result<Response, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn reply(self, body: &impl Serialize) -> Reply {
        Ok(self.respond(self.text(body)?))
    }

    /// For a body whose last field is an empty list, which this fills an item at a time, up to `limit` bytes.
    pub fn reply_with_list(
        self,
        head: &impl Serialize,
        items: impl Iterator<Item = Result<Value, Error>>,
        limit: usize,
    ) -> Reply {
        let (empty, open, between, close) = match self {
            Format::Json => ("[]}", "[", ",", "]}"),
            Format::Yaml => (" []\n", "\n", "", ""),
        };
        let (mut text, mut items) = (self.text(head)?, items.peekable());
        if items.peek().is_none() {
            return Ok(self.respond(text));
        }
        text.truncate(text.len() - empty.len());
        for (index, item) in items.enumerate() {
            text.push_str(if index == 0 { open } else { between });
            text.push_str(&match self {
                Format::Json => item?.to_string(),
                Format::Yaml => chancery_proto::to_yaml(&Value::Array(vec![item?])),
            });
            if text.len() > limit {
                let why = format!(
                    "the reply is over {limit} bytes; ask for JSON, or raise --memory-bytes"
                );
                return Err(Error::TooLarge(why).into());
            }
        }
        Ok(self.respond(text + close))
    }

    fn text(self, body: &impl Serialize) -> Result<String, Failure> {
        match self {
            Format::Json => serde_json::to_string(body),
            Format::Yaml => serde_json::to_value(body).map(|it| chancery_proto::to_yaml(&it)),
        }
        .map_err(Failure::internal)
    }

    fn respond(self, mut text: String) -> Response {
        if !text.ends_with('\n') {
            text.push('\n');
        }
        text.shrink_to_fit();
        let media_type = if self == Format::Json { "application/json" } else { "application/yaml" };
        ([(CONTENT_TYPE, HeaderValue::from_static(media_type))], text).into_response()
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
