//! The caller, and the headers that make a write conditional or repeatable.

use axum::extract::FromRequestParts;
use axum::http::header::{IF_MATCH, IF_NONE_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};
use chancery_api::headers::IDEMPOTENCY_KEY;
use chancery_catalog::{Caller, Conditions, Tags};

use crate::api::error::ApiError;
use crate::api::state::App;

impl FromRequestParts<App> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        let caller = parts.extensions.get::<Caller>().cloned();
        caller.ok_or_else(|| ApiError::internal("a route that needs no token asked for its caller"))
    }
}

impl FromRequestParts<App> for Conditions {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let tags = |name: HeaderName| {
            let Some(text) = header(&parts.headers, &name)? else { return Ok(None) };
            let why = "must be * or an ETag such as \"3\"";
            parse_tags(&text).map(Some).ok_or_else(|| ApiError::bad_request(name.as_str(), why))
        };
        let idempotency_key = header(&parts.headers, &HeaderName::from_static(IDEMPOTENCY_KEY))?;
        let (if_match, if_none_match) = (tags(IF_MATCH)?, tags(IF_NONE_MATCH)?);
        Ok(Conditions { if_match, if_none_match, idempotency_key, caller })
    }
}

/// All of a header's values, joined as HTTP defines.
fn header(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, ApiError> {
    let values: Result<Vec<_>, _> =
        headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes())).collect();
    let values = values.map_err(|_| ApiError::bad_request(name.as_str(), "is not UTF-8"))?;
    Ok((!values.is_empty()).then(|| values.join(", ")))
}

/// Shells strip quotes and compressing proxies weaken tags, so `3` and `W/"3"` mean `"3"`.
fn parse_tags(text: &str) -> Option<Tags> {
    if matches!(text.trim(), "*" | "\"*\"") {
        return Some(Tags::Any);
    }
    let tag = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').parse().ok();
    text.split(',').map(tag).collect::<Option<_>>().map(Tags::Of)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_read_with_or_without_quotes() {
        assert_eq!(parse_tags("*"), Some(Tags::Any));
        assert_eq!(parse_tags(r#""3", 4, W/"5""#), Some(Tags::Of(vec![3, 4, 5])));
        assert_eq!([parse_tags(""), parse_tags("\"v3\""), parse_tags("3,")], [None, None, None]);
    }
}
