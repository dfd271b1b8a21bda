//! A route's match in Envoy's JSON form.

use serde_json::{Value, json};

use crate::model::{KeyMatch, Match, Path, TextMatch};

pub fn route_match(matcher: &Match) -> Value {
    let mut json = match &matcher.path {
        Path::Any => json!({"prefix": "/"}),
        Path::Exact(path) => json!({"path": path}),
        Path::Prefix(prefix) => json!({"prefix": prefix}),
        Path::Segments(prefix) => json!({"path_separated_prefix": prefix}),
        Path::Regex(pattern) => json!({"safe_regex": {"regex": pattern.as_str()}}),
    };
    json["case_sensitive"] = matcher.ignore_case.then_some(false).into();
    json["headers"] = matcher.headers.iter().map(header).collect();
    let parameter = |key: &KeyMatch| key_match(&key.name, &key.value);
    json["query_parameters"] = matcher.query.iter().map(parameter).collect();
    json["grpc"] = matcher.grpc.then(|| json!({})).into();
    json
}

pub fn header(header: &KeyMatch) -> Value {
    let mut json = key_match(header.header_name(), &header.value);
    if header.invert {
        json["invert_match"] = true.into();
        json["treat_missing_header_as_empty"] = (header.value != TextMatch::Present).into();
    }
    json
}

fn key_match(name: &str, value: &TextMatch) -> Value {
    match value {
        TextMatch::Present => json!({"name": name, "present_match": true}),
        _ => json!({"name": name, "string_match": string(value)}),
    }
}

pub fn string(text: &TextMatch) -> Value {
    match text {
        TextMatch::Exact(value) => json!({"exact": value}),
        TextMatch::Prefix(value) if !value.is_empty() => json!({"prefix": value}),
        // Envoy rejects an empty prefix.
        TextMatch::Prefix(_) | TextMatch::Present => json!({"safe_regex": {"regex": ".*"}}),
        TextMatch::Regex(pattern) => json!({"safe_regex": {"regex": pattern.as_str()}}),
    }
}
