//! Keeps web pages away from an API that needs no token.
//!
//! A browser says where a request comes from in `Origin` and `Sec-Fetch-Site`, which a page cannot set. A page can
//! also point its own DNS name at loopback, and so count as the same origin; only `Host` shows that.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use chancery_api::headers;

use crate::api::error::ApiError;

pub fn check(request: &Parts, any_host: bool) -> Result<(), ApiError> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = request.uri.authority().map(Authority::as_str).or(header(HOST.as_str()));
    let is_own = |origin: &str| {
        let origin = origin.split_once("://").map(|(_, authority)| authority);
        origin.zip(host).is_some_and(|(origin, host)| origin.eq_ignore_ascii_case(host))
    };
    if header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin))
    {
        let why = "an API without tokens takes no request from a web page of another origin";
        return Err(ApiError::ForeignOrigin(why.to_owned()));
    }
    let checks_host = !any_host && header(headers::CLIENT).is_none();
    match host.filter(|host| checks_host && !is_safe_from_rebinding(host)) {
        Some(host) => Err(ApiError::ForeignOrigin(format!(
            "an API without tokens does not answer under the name {host:?}, which a web page could own; use an IP \
             address or localhost, or send the header `Sec-Chancery-Client: 1`"
        ))),
        None => Ok(()),
    }
}

/// Whether the host is an IP address, or a name that nobody can register in public DNS.
fn is_safe_from_rebinding(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let last_label = name.trim_end_matches('.').rsplit('.').next();
        name.parse::<IpAddr>().is_ok() || !name.contains('.') || last_label == Some("localhost")
    })
}
