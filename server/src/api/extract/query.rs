//! The path and the query.

use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use chancery_catalog::Consistency;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use crate::api::error::ApiError;
use crate::api::reply::{Format, accepted_types};

/// Decoders let `%zz` and broken UTF-8 pass, which would store a name other than the one meant.
fn check_encoding(part: &'static str, text: &str) -> Result<(), ApiError> {
    let is_escape = |rest: &str| {
        rest.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    };
    if !text.split('%').skip(1).all(is_escape) {
        let why = "a \"%\" must be followed by two hex digits; a \"%\" itself is %25";
        return Err(ApiError::bad_request(part, why));
    }
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(drop).map_err(|_| ApiError::bad_request(part, "is not percent-encoded UTF-8"))
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        check_encoding("path", parts.uri.path())?;
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0))
            .map_err(|rejection| ApiError::bad_request("path", rejection.body_text()))
    }
}

/// A route's own parameters, which deny unknown fields, and the format that the reply is to have.
pub struct Query<T>(pub T, pub Format);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = parts.uri.query().unwrap_or_default();
        check_encoding("query", query)?;
        let mut format = accepted_format(&parts.headers);
        let mut route_pairs = Vec::new();
        for pair in query.split('&') {
            match pair.strip_prefix("format=") {
                Some("json") => format = Format::Json,
                Some("yaml") => format = Format::Yaml,
                Some(_) => return Err(ApiError::bad_request("format", "must be json or yaml")),
                // If it were read as absent, `?dry_run` or `?dry_run=$UNSET` would be a real write.
                None if !pair.is_empty() && !pair.contains('=') => {
                    let why = format!("needs a value, as in {pair}=true");
                    return Err(ApiError::bad_request(pair, why));
                }
                None => route_pairs.push(pair),
            }
        }
        let route_pairs = route_pairs.join("&");
        let form = serde_html_form::Deserializer::from_bytes(route_pairs.as_bytes());
        let parsed = serde_path_to_error::deserialize(form);
        parsed.map(|parameters| Query(parameters, format)).map_err(|error| {
            let field = error.path().iter().next().map_or("query".to_owned(), ToString::to_string);
            ApiError::bad_request(field, error.into_inner())
        })
    }
}

/// YAML if the `Accept` header ranks it above JSON, or equal and first.
fn accepted_format(headers: &HeaderMap) -> Format {
    let mut best = (0.0, Format::Json);
    for (media_type, quality) in accepted_types(headers) {
        let format = match media_type.as_str() {
            "application/yaml" | "application/x-yaml" | "text/yaml" | "text/x-yaml" => Format::Yaml,
            "application/json" => Format::Json,
            _ => continue,
        };
        if quality > best.0 {
            best = (quality, format);
        }
    }
    best.1
}

pub fn consistency(stale: bool) -> Consistency {
    if stale { Consistency::Stale } else { Consistency::Linearizable }
}

/// Reads the `after` of a list. An empty one is the same as none. `expected` is the error's message.
pub fn parse_cursor<T: FromStr>(
    after: Option<String>,
    expected: &str,
) -> Result<Option<T>, ApiError> {
    let cursor = after.filter(|after| !after.is_empty()).map(|after| after.parse());
    cursor.transpose().map_err(|_| ApiError::bad_request("after", expected))
}

#[cfg(test)]
mod tests {
    use axum::http::header::ACCEPT;

    use super::*;

    #[test]
    fn json_is_the_format_unless_yaml_is_preferred() {
        let format = |accept: &str| {
            accepted_format(&HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())]))
        };
        for accept in
            ["*/*", "text/html", "application/json, application/yaml", "application/yaml;q=0"]
        {
            assert_eq!(format(accept), Format::Json, "{accept}");
        }
        for accept in
            ["application/yaml", "Text/YAML, */*", "application/json; q=0.5, application/yaml"]
        {
            assert_eq!(format(accept), Format::Yaml, "{accept}");
        }
    }
}
