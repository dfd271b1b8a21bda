//! Translates Istio's HTTP matches.

use chancery_proto::reading::quote;

use crate::model::{KeyMatch, Match, Path, Pattern, TextMatch, is_header_name};
use crate::objects::FieldError;
use crate::objects::istio::{HttpMatch, StringMatch};

const MAX_QUERY_NAME_BYTES: usize = 1024;

pub fn unsupported_match(spec: &HttpMatch) -> Option<&'static str> {
    let mut names = spec.headers.keys().chain(spec.without_headers.keys());
    names.any(|name| is_claim(name)).then_some("matching on a token's claims")
}

fn is_claim(header: &str) -> bool {
    header.to_ascii_lowercase().starts_with("@request.auth.claims")
}

/// Leaves out matches on token claims. An error's field is relative to the match.
pub fn translate(spec: &HttpMatch) -> Result<Match, FieldError> {
    let uri = spec.uri.as_ref().map(text).transpose().map_err(|why| FieldError::new("uri", why))?;
    let path = match uri {
        None | Some(TextMatch::Present) => Path::Any,
        Some(TextMatch::Exact(path)) => Path::Exact(path),
        Some(TextMatch::Prefix(prefix)) => Path::Prefix(prefix),
        Some(TextMatch::Regex(pattern)) => Path::Regex(pattern),
    };
    let mut matcher = Match { path, ignore_case: spec.ignore_uri_case, ..Match::default() };
    for (field, given) in
        [("method", &spec.method), ("scheme", &spec.scheme), ("authority", &spec.authority)]
    {
        let Some(given) = given else { continue };
        let value = text(given).map_err(|why| FieldError::new(field, why))?;
        matcher.headers.push(KeyMatch::new(format!(":{field}"), value));
    }
    for (field, headers, invert) in
        [("headers", &spec.headers, false), ("withoutHeaders", &spec.without_headers, true)]
    {
        for (name, value) in headers.iter().filter(|(name, _)| !is_claim(name)) {
            if !is_header_name(name.strip_prefix(':').unwrap_or(name)) {
                let message = format!("{} is not a header's name", quote(name));
                return Err(FieldError::new(field, message));
            }
            let value =
                text(value).map_err(|why| FieldError::new(format!("{field}.{name}"), why))?;
            matcher.headers.push(KeyMatch { name: name.to_ascii_lowercase(), value, invert });
        }
    }
    for (name, value) in &spec.query_params {
        if name.is_empty() || name.len() > MAX_QUERY_NAME_BYTES {
            let message = format!("a name has 1 to {MAX_QUERY_NAME_BYTES} bytes");
            return Err(FieldError::new("queryParams", message));
        }
        let value =
            text(value).map_err(|why| FieldError::new(format!("queryParams.{name}"), why))?;
        matcher.query.push(KeyMatch::new(name, value));
    }
    Ok(matcher)
}

pub fn text(spec: &StringMatch) -> Result<TextMatch, String> {
    Ok(match (spec.exact.as_deref(), spec.prefix.as_deref(), spec.regex.as_deref()) {
        (Some(exact), ..) => TextMatch::Exact(exact.to_owned()),
        // Istio reads a lone `*`, which is not a valid regular expression, as any value.
        (_, Some(""), _) | (.., Some("*")) | (None, None, None) => TextMatch::Present,
        (_, Some(prefix), _) => TextMatch::Prefix(prefix.to_owned()),
        (.., Some(regex)) => TextMatch::Regex(Pattern::new(regex)?),
    })
}

/// The match for the requests that both `root` and `delegate` match. `None` unless one path lies within the other.
pub fn intersect(root: &Match, delegate: &Match) -> Option<Match> {
    let holds = |wide: &Match, narrow: &Match| match (&wide.path, &narrow.path) {
        (Path::Any, _) => true,
        (Path::Prefix(prefix), _) if prefix == "/" => narrow.path != Path::Any,
        _ if narrow.ignore_case && !wide.ignore_case => false,
        (Path::Prefix(prefix), Path::Prefix(path) | Path::Exact(path)) => path.starts_with(prefix),
        (wide, narrow) => wide == narrow,
    };
    let narrower =
        if holds(root, delegate) { delegate } else { holds(delegate, root).then_some(root)? };
    Some(Match {
        headers: [&root.headers[..], &delegate.headers].concat(),
        query: [&root.query[..], &delegate.query].concat(),
        ..narrower.clone()
    })
}

pub fn matches_all(matcher: &Match) -> bool {
    let is_every_path = match &matcher.path {
        Path::Any => true,
        Path::Prefix(prefix) => prefix == "/",
        Path::Regex(pattern) => pattern.as_str() == ".*",
        Path::Exact(_) | Path::Segments(_) => false,
    };
    is_every_path && matcher.headers.is_empty() && matcher.query.is_empty()
}
