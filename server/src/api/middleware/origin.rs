//! Keeps web pages away from an API that needs no token.
//!
//! A browser says where a request comes from in `Origin` and `Sec-Fetch-Site`, which a page cannot set. A page can
//! also point its own DNS name at loopback, and so count as the same origin; only `Host` gives that away.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;

use super::problem::Failure;

/// Browsers let no page send a header that starts with `Sec-`, so a client that does is no page.
pub const NOT_A_PAGE: &str = "sec-chancery-client";

pub fn check(request: &Parts, any_host: bool) -> Result<(), Failure> {
    let header = |name: &str| request.headers.get(name).map(|it| it.to_str().unwrap_or("?"));
    let host = request.uri.authority().map(Authority::as_str).or(header(HOST.as_str()));
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .zip(host)
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
    };
    if header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin))
    {
        return Err(Failure::ForeignOrigin(
            "an API without tokens takes no request from a web page of another origin".to_owned(),
        ));
    }
    match host {
        Some(host) if !any_host && !is_fixed(host) && header(NOT_A_PAGE).is_none() => {
            Err(Failure::ForeignOrigin(format!(
                "an API without tokens does not answer under the name {host:?}, which a web page could own; use an IP \
                 address or localhost, or send the header `Sec-Chancery-Client: 1`"
            )))
        }
        _ => Ok(()),
    }
}

/// Whether nobody can register the name and say what it stands for.
fn is_fixed(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let last_label = name.trim_end_matches('.').rsplit('.').next();
        name.parse::<IpAddr>().is_ok() || !name.contains('.') || last_label == Some("localhost")
    })
}
