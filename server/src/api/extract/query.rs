//! Path, query and headers, read strictly: a misspelt `dry_run` must never become a real write.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::header::{ACCEPT, IF_MATCH, IF_NONE_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};
use bytes::Bytes;
use chancery_proto::parse_duration;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use super::Services;
use super::problem::Failure;
use super::reply::Format;
use crate::catalog::{Caller, Conditions, Consistency, Error, Tags};

const MAX_WAIT: Duration = Duration::from_secs(600);
const DEFAULT_PAGE: usize = 500;
const MAX_PAGE: usize = 1000;
const MAX_SMALL_BODY_BYTES: usize = 4096;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Decoders let `%zz` and broken UTF-8 pass, which would store a name other than the one meant.
fn check_encoding(part: &'static str, text: &str) -> Result<(), Failure> {
    let is_escape = |rest: &str| {
        rest.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    };
    if !text.split('%').skip(1).all(is_escape) {
        return Err(Failure::bad(
            part,
            "a \"%\" must be followed by two hex digits; a \"%\" itself is %25",
        ));
    }
    percent_decode_str(text)
        .decode_utf8()
        .map(drop)
        .map_err(|_| Failure::bad(part, "is not percent-encoded UTF-8"))
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        check_encoding("path", parts.uri.path())?;
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0))
            .map_err(|rejection| Failure::bad("path", rejection.body_text()))
    }
}

/// A route's own parameters, which deny unknown fields, and the format that the reply is to have.
pub struct Query<T>(pub T, pub Format);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = parts.uri.query().unwrap_or_default();
        check_encoding("query", query)?;
        let mut format = accepted_format(&parts.headers);
        let mut own = Vec::new();
        for pair in query.split('&') {
            match pair.strip_prefix("format=") {
                Some("json") => format = Format::Json,
                Some("yaml") => format = Format::Yaml,
                Some(_) => return Err(Failure::bad("format", "must be json or yaml")),
                // Read as absent, `?dry_run` or `?dry_run=$UNSET` would be a real write.
                None if !pair.is_empty() && !pair.contains('=') => {
                    return Err(Failure::bad(pair, format!("needs a value, as in {pair}=true")));
                }
                None => own.push(pair),
            }
        }
        let own = own.join("&");
        let parsed = serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(
            own.as_bytes(),
        ));
        parsed.map(|parameters| Query(parameters, format)).map_err(|error| {
            let field = error.path().iter().next().map_or("query".to_owned(), ToString::to_string);
            Failure::bad(field, error.into_inner())
        })
    }
}

/// YAML if the `Accept` header ranks it above JSON, or equal and first.
fn accepted_format(headers: &HeaderMap) -> Format {
    let mut best = (0.0, Format::Json);
    for range in headers
        .get_all(ACCEPT)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|it| it.split(','))
    {
        let mut parts = range.split(';').map(str::trim);
        let format = match parts.next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "application/yaml" | "application/x-yaml" | "text/yaml" | "text/x-yaml" => Format::Yaml,
            "application/json" => Format::Json,
            _ => continue,
        };
        let quality =
            parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0_f32);
        if quality > best.0 {
            best = (quality, format);
        }
    }
    best.1
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NoParams {}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadParams {
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    pub stale: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DocumentParams {
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    pub stale: bool,
    /// Show sensitive values. Needs an admin token.
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// Items on a page: 500 by default, and at most 1000.
    #[serde(default)]
    #[param(value_type = u32, minimum = 1)]
    pub limit: Limit,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    pub stale: bool,
}

pub fn consistency(stale: bool) -> Consistency {
    if stale { Consistency::Stale } else { Consistency::Linearizable }
}

/// A page size. One above the maximum is lowered to it: `next` tells that there is more.
#[derive(Clone, Copy)]
pub struct Limit(pub usize);

impl Default for Limit {
    fn default() -> Self {
        Limit(DEFAULT_PAGE)
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.parse::<usize>() {
            Ok(limit @ 1..) => Ok(Limit(limit.min(MAX_PAGE))),
            _ => Err(serde::de::Error::custom("must be a whole number, 1 or more")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Wait(pub Duration);

impl TryFrom<String> for Wait {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Wait, Self::Error> {
        let wait = parse_duration(&text).or_else(|| parse_duration(&format!("{text}s")));
        let wait = wait.ok_or("must be a duration such as 500ms, 30s or 1m30s")?;
        if wait <= MAX_WAIT { Ok(Wait(wait)) } else { Err("must be at most 10m") }
    }
}

/// Reads a body of a few fields. An empty one has none. `form` shows what is expected.
pub async fn small_body<T: DeserializeOwned>(
    app: &Services,
    body: Bytes,
    form: &str,
) -> Result<T, Failure> {
    if body.len() > MAX_SMALL_BODY_BYTES {
        return Err(Failure::BodyTooLarge { limit: MAX_SMALL_BODY_BYTES });
    }
    let value = match body.trim_ascii() {
        [] => Ok(serde_json::json!({})),
        // Only a YAML alias can make so small a body slow to read.
        text if text.contains(&b'*') => {
            app.catalog.render(move || chancery_proto::read_value(&body)).await?
        }
        _ => chancery_proto::read_value(&body),
    };
    let invalid =
        |why: String| Error::Invalid { field: "body", message: format!("must be {form}: {why}") };
    match value.map_err(Error::from)? {
        value if value.is_object() => {
            Ok(serde_path_to_error::deserialize(value)
                .map_err(|error| invalid(error.to_string()))?)
        }
        _ => Err(invalid("it is not an object".to_owned()).into()),
    }
}

impl<S: Sync> FromRequestParts<S> for Conditions {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let caller = Caller::from_request_parts(parts, state).await?;
        let tags = |name: HeaderName| {
            let parse = |text: String| {
                parse_tags(&text).ok_or_else(|| {
                    Failure::bad(name.as_str(), "must be * or an ETag such as \"3\"")
                })
            };
            header(&parts.headers, &name)?.map(parse).transpose()
        };
        let idempotency_key = header(&parts.headers, &IDEMPOTENCY_KEY)?;
        Ok(Conditions {
            if_match: tags(IF_MATCH)?,
            if_none_match: tags(IF_NONE_MATCH)?,
            idempotency_key,
            caller,
        })
    }
}

/// All of a header's values, joined as HTTP defines.
fn header(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, Failure> {
    let values: Result<Vec<_>, _> =
        headers.get_all(name).iter().map(|it| str::from_utf8(it.as_bytes())).collect();
    let values = values.map_err(|_| Failure::bad(name.as_str(), "is not UTF-8"))?;
    Ok((!values.is_empty()).then(|| values.join(", ")))
}

/// Shells eat quotes and compressing proxies weaken tags, so `3` and `W/"3"` mean `"3"`.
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
    fn waits_take_common_units_up_to_ten_minutes() {
        let millis =
            |text: &str| Wait::try_from(text.to_owned()).ok().map(|wait| wait.0.as_millis());
        for (text, expected) in [
            ("500ms", 500),
            ("30s", 30_000),
            ("2m", 120_000),
            ("1m30s", 90_000),
            ("7", 7000),
            ("1.5s", 1500),
            ("0", 0),
        ] {
            assert_eq!(millis(text), Some(expected), "{text}");
        }
        assert_eq!(millis("600000ms"), Some(600_000));
        for text in ["", "s", "-1s", "601", "1h", "1d", "1e9", "NaN", "1.2.3", &"9".repeat(400)] {
            assert_eq!(millis(text), None, "{text}");
        }
    }

    #[test]
    fn tags_are_read_with_or_without_quotes() {
        assert_eq!(parse_tags("*"), Some(Tags::Any));
        assert_eq!(parse_tags(r#""3", 4, W/"5""#), Some(Tags::Of(vec![3, 4, 5])));
        assert_eq!([parse_tags(""), parse_tags("\"v3\""), parse_tags("3,")], [None, None, None]);
    }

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
