//! Translates the filters of a rule or a backend.

use std::sync::Arc;

use chancery_proto::reading::quote;
use itertools::Itertools;

use crate::model::{
    AuthProtocol, AuthRequest, Cors, HeaderChanges, HeaderEdits, Pattern, Redirect, RedirectPort,
    Rewrite, Share, TextMatch, check_header_edit, header_removals,
};
use crate::objects::gateway_api::{
    AuthFilter, AuthSettings, BackendTarget, CorsFilter, Filter, Header, HeaderFilter,
    PathModifier, RedirectFilter,
};
use crate::status::{INVALID_KIND, Problem};

/// The filters that Envoy can apply only to a whole route, and not to one of its backends.
#[derive(Default)]
pub struct RouteFilters {
    pub path: Option<Rewrite>,
    pub redirect: Option<Redirect>,
    pub cors: Option<Arc<Cors>>,
    pub mirrors: Vec<(BackendTarget, Share)>,
    pub ext_authz: Option<(BackendTarget, AuthRequest)>,
}

/// Whether the filter adds to a [`RouteFilters`].
pub fn needs_own_route(filter: &Filter) -> bool {
    filter.url_rewrite.as_ref().is_some_and(|url| url.path.is_some())
        || filter.request_redirect.is_some()
        || filter.cors.is_some()
        || filter.request_mirror.is_some()
        || filter.external_auth.is_some()
}

/// The port on which a request arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ListenerPort {
    pub is_https: bool,
    pub port: u16,
}

/// The port is [`RedirectPort::Unchanged`] if it depends on the listener: see [`ListenerPort::redirect`].
fn redirect(filter: &RedirectFilter) -> Result<Redirect, String> {
    Ok(Redirect {
        status: filter.status_code,
        scheme: filter.scheme.clone(),
        host: filter.hostname.clone(),
        port: filter.port.map_or(RedirectPort::Unchanged, RedirectPort::Number),
        path: filter.path.as_ref().map(rewrite).transpose()?,
    })
}

impl ListenerPort {
    /// The redirect as it is sent from this port.
    pub fn redirect(self, written: &Redirect) -> Redirect {
        let scheme = written.scheme.as_deref();
        let is_https = scheme.map_or(self.is_https, |scheme| scheme == "https");
        let usual = if is_https { 443 } else { 80 };
        let port = match written.port {
            RedirectPort::Number(port) => port,
            _ if scheme.is_some() => usual,
            _ => self.port,
        };
        Redirect { port: RedirectPort::new(port, usual), ..written.clone() }
    }
}

/// Finds the first filter that Chancery cannot run. It may be there to deny requests, so it must not be skipped.
pub fn unsupported_filter(filters: &[Filter], field: &str) -> Option<Problem> {
    let what = filters.iter().find_map(|filter| filter.extension_ref.as_ref())?.describe();
    let message = format!("the filter {what} is not supported, so {field} refuses its requests");
    Some(Problem::new(INVALID_KIND, message))
}

/// Adds to `route_filters`. A later filter replaces an earlier one of its type, but a second ExternalAuth is an error.
pub fn translate(
    filters: &[Filter],
    route_filters: &mut RouteFilters,
) -> Result<HeaderChanges, String> {
    let mut edits = HeaderChanges::default();
    for filter in filters {
        if let Some(headers) = &filter.request_header_modifier {
            edits.request = header_edits(headers, Some(&mut edits.host))?;
        }
        if let Some(headers) = &filter.response_header_modifier {
            edits.response = header_edits(headers, None)?;
        }
        if let Some(url) = &filter.url_rewrite {
            edits.host = url.hostname.clone().or(edits.host);
            route_filters.path =
                url.path.as_ref().map(rewrite).transpose()?.or(route_filters.path.take());
        }
        if let Some(filter) = &filter.request_redirect {
            route_filters.redirect = Some(redirect(filter)?);
        }
        if let Some(filter) = &filter.cors {
            route_filters.cors = Some(Arc::new(cors(filter)));
        }
        if let Some(auth) = &filter.external_auth
            && route_filters.ext_authz.replace(auth_request(auth)).is_some()
        {
            return Err("a request can pass only one ExternalAuth filter".to_owned());
        }
        if let Some(mirror) = &filter.request_mirror {
            let share = match &mirror.fraction {
                Some(fraction) => Share::fraction(fraction.numerator, fraction.denominator),
                None => Share::fraction(mirror.percent.unwrap_or(100), 100),
            };
            route_filters.mirrors.push((mirror.backend_ref.clone(), share));
        }
    }
    Ok(edits)
}

/// Envoy cannot set `Host` as a header, so its value goes to `host` if that is given. In each list, only the first
/// entry for a name counts.
fn header_edits(
    filter: &HeaderFilter,
    host: Option<&mut Option<String>>,
) -> Result<HeaderEdits, String> {
    let is_host = |header: &&Header| header.name.eq_ignore_ascii_case("host");
    let mut set: Vec<_> = filter.set.iter().collect();
    if let Some((host, Header { value, .. })) = host.zip(filter.set.iter().find(is_host)) {
        if !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte)) {
            return Err(format!("{} is not a host", quote(value)));
        }
        *host = Some(value.clone());
        set.retain(|header| !is_host(header));
    }
    let pairs = |headers: Vec<&Header>| {
        headers.iter().try_for_each(|header| check_header_edit(&header.name, &header.value))?;
        let pairs =
            headers.iter().map(|header| (header.name.to_ascii_lowercase(), header.value.clone()));
        Ok::<_, String>(pairs.unique_by(|(name, _)| name.clone()).collect())
    };
    let (set, remove) = (pairs(set)?, header_removals(&filter.remove)?);
    Ok(HeaderEdits { set, add: pairs(filter.add.iter().collect())?, remove, substitutes: false })
}

fn rewrite(modifier: &PathModifier) -> Result<Rewrite, String> {
    let whole = modifier.replace_full_path.as_deref();
    let text = whole.or(modifier.replace_prefix_match.as_deref()).unwrap_or_default();
    if !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') {
        return Err(format!("{} has a character that a path cannot hold", quote(text)));
    }
    let path = format!("/{}", text.strip_prefix('/').unwrap_or(text));
    Ok(if whole.is_some() { Rewrite::Whole(path) } else { Rewrite::Segments(path) })
}

fn auth_request(filter: &AuthFilter) -> (BackendTarget, AuthRequest) {
    let defaults = AuthSettings::default();
    let settings = filter.grpc.as_ref().or(filter.http.as_ref()).unwrap_or(&defaults);
    let lower = |names: &[String]| names.iter().map(|name| name.to_ascii_lowercase()).collect();
    let target = BackendTarget { speaks_grpc: filter.is_grpc(), ..filter.backend_ref.clone() };
    let protocol = if filter.is_grpc() {
        let authority = format!("{}:{}", target.to.name, target.port.unwrap_or_default());
        AuthProtocol::Grpc { authority }
    } else {
        let segments =
            settings.path.split('/').filter(|segment| !matches!(*segment, "" | "." | ".."));
        let path_prefix = segments.flat_map(|segment| ["/", segment]).collect();
        AuthProtocol::Http { path_prefix, copied: lower(&settings.allowed_response_headers) }
    };
    let (headers, max_body_bytes) =
        (lower(&settings.allowed_headers), filter.forward_body.max_size);
    (target, AuthRequest { protocol, headers, max_body_bytes })
}

fn cors(filter: &CorsFilter) -> Cors {
    // With credentials, a browser reads `*` as a literal header name.
    let is_exposed = |name: &&String| *name != "*" || !filter.allow_credentials;
    Cors {
        origins: filter.allow_origins.iter().map(|written| origin(written)).collect(),
        methods: filter.allow_methods.clone(),
        headers: filter.allow_headers.clone(),
        exposed: filter.expose_headers.iter().filter(is_exposed).cloned().collect(),
        max_age_seconds: Some(filter.max_age),
        credentials: filter.allow_credentials,
        forward_other_preflights: false,
    }
}

/// Browsers send an origin in lower case, and without its scheme's usual port.
fn origin(written: &str) -> TextMatch {
    let origin = written.to_ascii_lowercase();
    let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    let origin = origin.strip_suffix(usual_port).unwrap_or(&origin);
    match origin.split_once('*') {
        None => TextMatch::Exact(origin.to_owned()),
        Some(("", "")) => TextMatch::Regex(Pattern::trusted(".*")),
        Some((before, after)) => {
            let (before, after) = (Pattern::escape(before), Pattern::escape(after));
            TextMatch::Regex(Pattern::trusted(format!("{before}[a-z0-9._-]+{after}")))
        }
    }
}
