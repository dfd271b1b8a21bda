//! Translates a rule's matches, and ranks them by the specification's precedence.

use itertools::Itertools;

use crate::model::{KeyMatch, Match, Path, Pattern, TextMatch};
use crate::objects::gateway_api::{MatchType, Method, PathMatch, RouteMatch, ValueMatch};

/// The greater rank wins. Fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    target: TargetRank,
    has_method: bool,
    headers: usize,
    query: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum TargetRank {
    Prefix(usize),
    /// Ranks above prefixes, or a rule for `/` would shadow every regular expression.
    Regex,
    Exact,
    /// The lengths of the service and the method. These match only gRPC requests, so they shadow no others.
    Grpc(usize, usize),
}

pub fn translate_match(written: &RouteMatch, grpc: bool) -> Result<(Rank, Match), String> {
    let (target, path) = match (&written.method, &written.path) {
        (Some(Method::Grpc { r#type, service, method }), _) => {
            (TargetRank::Grpc(service.len(), method.len()), grpc_path(*r#type, service, method)?)
        }
        _ if grpc => (TargetRank::Grpc(0, 0), Path::Any),
        (_, Some(path)) => http_path(path)?,
        (_, None) => (TargetRank::Prefix(0), Path::Any),
    };
    let mut headers = key_matches(&written.headers, |name| match name.to_ascii_lowercase() {
        name if name == "host" => ":authority".to_owned(),
        name => name,
    })?;
    let query = key_matches(&written.query_params, str::to_owned)?;
    let mut rank = Rank { target, has_method: false, headers: headers.len(), query: query.len() };
    if let Some(Method::Http(method)) = &written.method {
        rank.has_method = true;
        headers.insert(0, KeyMatch::new(":method", TextMatch::Exact(method.clone())));
    }
    Ok((rank, Match { path, headers, query, grpc, ..Match::default() }))
}

fn http_path(PathMatch { r#type, value }: &PathMatch) -> Result<(TargetRank, Path), String> {
    Ok(match r#type {
        MatchType::Exact => (TargetRank::Exact, Path::Exact(value.clone())),
        MatchType::RegularExpression => (TargetRank::Regex, Path::Regex(Pattern::new(value)?)),
        MatchType::PathPrefix => {
            (TargetRank::Prefix(value.trim_end_matches('/').len()), Path::segments(value))
        }
    })
}

fn grpc_path(r#type: MatchType, service: &str, method: &str) -> Result<Path, String> {
    const ANY: &str = "[^/]+";
    if r#type == MatchType::RegularExpression {
        let part = |text: &str| -> Result<String, String> {
            if text.is_empty() {
                return Ok(ANY.to_owned());
            }
            Pattern::new(text)?;
            // Each part must match in full anyway, and an anchor in the middle of the path would never match.
            let text = text.strip_prefix('^').unwrap_or(text);
            let text = text.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(text);
            Ok(format!("(?:{text})"))
        };
        return Pattern::new(&format!("/{}/{}", part(service)?, part(method)?)).map(Path::Regex);
    }
    Ok(match (service.trim_start_matches('.'), method) {
        ("", method) => {
            Path::Regex(Pattern::trusted(format!("/{ANY}/{}", Pattern::escape(method))))
        }
        (service, "") => Path::Segments(format!("/{service}")),
        (service, method) => Path::Exact(format!("/{service}/{method}")),
    })
}

/// Only the first match for each name counts.
fn key_matches(
    written: &[ValueMatch],
    name_of: fn(&str) -> String,
) -> Result<Vec<KeyMatch>, String> {
    let translate = |ValueMatch { r#type, name, value }: &ValueMatch| {
        let value = match r#type {
            MatchType::RegularExpression => TextMatch::Regex(Pattern::new(value)?),
            _ => TextMatch::Exact(value.clone()),
        };
        Ok(KeyMatch::new(name_of(name), value))
    };
    written.iter().unique_by(|key| name_of(&key.name)).map(translate).collect()
}
