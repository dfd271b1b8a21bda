//! Describes what a route does with a request that it matched.

use humantime::format_duration;

use super::explanation::{Outcome, Portion, Target};
use crate::model::{
    Abort, Action, Backend, Forward, NormalizedRequest, Path, Redirect, RedirectPort, Rewrite,
    Route, Session, Share, split_port,
};

pub fn outcome(route: &Route, request: &NormalizedRequest) -> Outcome {
    let path = |rewrite: &Option<Rewrite>| match rewrite {
        Some(rewrite) => rewritten(&request.path, &route.matcher.path, rewrite),
        None => request.path.clone(),
    };
    match &route.action {
        Action::Respond { status, body } => {
            let reason = match (&route.origin, status) {
                (None, 421) => "the host needs a connection with its own TLS server name".into(),
                (None, _) if !body.is_empty() => String::from_utf8_lossy(body),
                _ => "the proxy answers by itself".into(),
            };
            Outcome::Respond { status: *status, reason: reason.into_owned() }
        }
        Action::Redirect(redirect) => {
            let path = path(&redirect.path);
            let query = if path.contains('?') { "" } else { &request.query };
            let location = format!("{}{path}{query}", redirect_origin(redirect, request));
            Outcome::Redirect { status: redirect.status, location }
        }
        Action::Split(shares) => {
            let total = shares.iter().map(|(weight, _)| u64::from(*weight)).sum();
            let portion = |(weight, route): &(u32, Route)| Portion {
                percent: Share::fraction((*weight).into(), total).as_percent(),
                outcome: outcome(route, request),
            };
            Outcome::Split { portions: shares.iter().map(portion).collect() }
        }
        Action::Forward(forward) if forward.usable().next().is_none() => {
            let errors =
                forward.backends.iter().filter_map(|backend| backend.cluster.as_ref().err());
            let reason = errors.map(|error| &**error).collect::<Vec<_>>().join("; ");
            let reason =
                if reason.is_empty() { "the route has no backend".to_owned() } else { reason };
            Outcome::Respond { status: route.matcher.failure_status(), reason }
        }
        Action::Forward(forward) => {
            let host = forward.host.as_ref().unwrap_or(&request.authority);
            let path = path(&forward.path) + &request.query;
            let backends = targets(&forward.backends, Some(host));
            Outcome::Forward { path, backends, policies: policies(route, forward) }
        }
    }
}

pub fn targets(backends: &[Backend], host: Option<&String>) -> Vec<Target> {
    let total = backends.iter().map(|backend| u64::from(backend.weight)).sum();
    let target = |backend: &Backend| Target {
        cluster: backend.cluster.as_ref().ok().map(|cluster| cluster.name.clone()),
        error: backend.cluster.as_ref().err().map(|error| error.to_string()),
        weight: backend.weight,
        percent: Share::fraction(backend.weight.into(), total).as_percent(),
        host: backend.edits.host.as_ref().or(host).cloned(),
    };
    backends.iter().filter(|backend| backend.weight > 0).map(target).collect()
}

fn rewritten(path: &str, matched: &Path, rewrite: &Rewrite) -> String {
    let rest = match matched {
        Path::Any => &path[1..],
        Path::Prefix(prefix) | Path::Segments(prefix) => &path[prefix.len()..],
        Path::Exact(_) | Path::Regex(_) => "",
    };
    match rewrite {
        Rewrite::Whole(with) => with.clone(),
        Rewrite::Matched(with) => format!("{with}{rest}"),
        Rewrite::Segments(with) => match (matched, with.trim_end_matches('/')) {
            (Path::Segments(_), "") => format!("/{}", rest.strip_prefix('/').unwrap_or(rest)),
            (Path::Segments(_), with) => format!("{with}{rest}"),
            (_, with) => format!("{with}/{rest}"),
        },
        Rewrite::Regex(pattern, with) => {
            let Some(regex) = pattern.compile(false) else { return path.to_owned() };
            regex.replace_all(path, |groups: &regex::Captures<'_>| substitute(with, groups)).into()
        }
    }
}

/// Expands RE2's replacement syntax: `\0` to `\9` and `\\`.
fn substitute(with: &str, groups: &regex::Captures<'_>) -> String {
    let (mut out, mut chars) = (String::new(), with.chars());
    while let Some(next) = chars.next() {
        let escaped = if next == '\\' { chars.next() } else { None };
        match escaped.and_then(|digit| digit.to_digit(10)) {
            Some(group) => {
                out.push_str(groups.get(group as usize).map_or("", |text| text.as_str()))
            }
            None => out.push(escaped.unwrap_or(next)),
        }
    }
    out
}

/// The scheme, host and port of the `Location`.
fn redirect_origin(redirect: &Redirect, request: &NormalizedRequest) -> String {
    let scheme = redirect.scheme.as_ref().unwrap_or(&request.scheme);
    let (host, port) = match &redirect.host {
        Some(host) => (host.as_str(), None),
        None => split_port(&request.authority),
    };
    let was_default =
        matches!((request.scheme.as_str(), port), ("http", Some("80")) | ("https", Some("443")));
    let port = match redirect.port {
        RedirectPort::Number(number) => Some(number.to_string()),
        RedirectPort::Default(_) => None,
        RedirectPort::Unchanged if was_default && *scheme != request.scheme => None,
        RedirectPort::Unchanged => port.map(str::to_owned),
    };
    format!("{scheme}://{host}{}", port.map_or(String::new(), |port| format!(":{port}")))
}

fn policies(route: &Route, forward: &Forward) -> Vec<String> {
    let mut all = Vec::new();
    if let Some(check) = &route.ext_authz {
        all.push(format!("only if {} allows it", check.cluster.name));
    }
    all.extend(forward.session.as_deref().map(|session| match session {
        Session::Cookie { name, .. } => format!("the cookie {name} keeps a client with one host"),
        Session::Header { name } => format!("the header {name} keeps a client with one host"),
    }));
    for (limit, of) in [(forward.timeout, "the request"), (forward.try_timeout, "each try")] {
        all.extend((!limit.is_zero()).then(|| format!("{} for {of}", format_duration(limit))));
    }
    if let Some(retry) = forward.retry.as_ref().filter(|retry| retry.retries > 0) {
        let codes: String = retry.codes.iter().map(|code| format!(",{code}")).collect();
        all.push(format!("up to {} retries on {}{codes}", retry.retries, retry.on));
    }
    for mirror in &forward.mirrors {
        all.push(format!("{}% mirrored to {}", mirror.share.as_percent(), mirror.cluster.name));
    }
    for (edits, side) in
        [(&route.request_headers, "request"), (&route.response_headers, "response")]
    {
        all.extend(edits.remove.iter().map(|name| format!("removes the {side} header {name}")));
        for (pairs, verb) in [(&edits.set, "sets"), (&edits.add, "adds")] {
            for (name, value) in pairs {
                all.push(format!("{verb} the {side} header {name}: {value}"));
            }
        }
    }
    if let Some((delay, share)) = route.fault_injection.delay {
        all.push(format!("{}% delayed by {}", share.as_percent(), format_duration(delay)));
    }
    all.extend(route.fault_injection.abort.map(|(abort, share)| match abort {
        Abort::Http(status) => format!("{}% aborted with {status}", share.as_percent()),
        Abort::Grpc(status) => {
            format!("{}% aborted with the gRPC status {status}", share.as_percent())
        }
    }));
    all.extend(route.cors.as_ref().map(|_| "CORS: the proxy answers preflight requests".into()));
    all
}
