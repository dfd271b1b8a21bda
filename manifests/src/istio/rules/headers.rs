//! Header operations, whose values may hold Envoy's substitutions.

use chancery_proto::reading::quote;
use std::collections::BTreeMap;

use crate::model::{
    HeaderChanges, HeaderEdits, check_header_edit, header_removals, is_header_name,
};
use crate::objects::FieldErrors;
use crate::objects::istio::{HeaderOperations, Headers};

/// The allowed substitutions. Envoy rejects a whole table for one that it does not know. Those that would reveal the
/// proxy's environment, metadata or files to a route's author are left out on purpose.
const SUBSTITUTIONS: [&str; 29] = [
    "DOWNSTREAM_DIRECT_REMOTE_ADDRESS",
    "DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT",
    "DOWNSTREAM_LOCAL_ADDRESS",
    "DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT",
    "DOWNSTREAM_LOCAL_PORT",
    "DOWNSTREAM_PEER_CERT",
    "DOWNSTREAM_PEER_DNS_SAN",
    "DOWNSTREAM_PEER_FINGERPRINT_1",
    "DOWNSTREAM_PEER_FINGERPRINT_256",
    "DOWNSTREAM_PEER_ISSUER",
    "DOWNSTREAM_PEER_SERIAL",
    "DOWNSTREAM_PEER_SUBJECT",
    "DOWNSTREAM_PEER_URI_SAN",
    "DOWNSTREAM_REMOTE_ADDRESS",
    "DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT",
    "DOWNSTREAM_REMOTE_PORT",
    "DOWNSTREAM_TLS_CIPHER",
    "DOWNSTREAM_TLS_VERSION",
    "HOSTNAME",
    "PROTOCOL",
    "REQUESTED_SERVER_NAME",
    "RESPONSE_CODE",
    "RESPONSE_CODE_DETAILS",
    "RESPONSE_FLAGS",
    "ROUTE_NAME",
    "START_TIME",
    "UPSTREAM_CLUSTER",
    "UPSTREAM_HOST",
    "UPSTREAM_REMOTE_ADDRESS",
];

fn edits(
    operations: &HeaderOperations,
    is_skipped: &dyn Fn(&str) -> bool,
) -> Result<HeaderEdits, String> {
    let pair = |(name, value): (&String, &String)| {
        check_header_edit(name, value).and_then(|()| check_substitutions(value))?;
        Ok::<_, String>((name.to_ascii_lowercase(), value.clone()))
    };
    let pairs = |written: &BTreeMap<String, String>| {
        written.iter().filter(|(name, _)| !is_skipped(name)).map(pair).collect::<Result<_, _>>()
    };
    let (set, add) = (pairs(&operations.set)?, pairs(&operations.add)?);
    Ok(HeaderEdits { set, add, remove: header_removals(&operations.remove)?, substitutes: true })
}

fn check_substitutions(value: &str) -> Result<(), String> {
    let mut rest = value;
    while let Some((_, after)) = rest.split_once('%') {
        let (name, after) = after.split_once('%').ok_or("a lone % must be written %%")?;
        let argument = name.strip_prefix("REQ(").or(name.strip_prefix("RESP("));
        let header = argument.and_then(|argument| argument.strip_suffix(')'));
        let is_header =
            header.is_some_and(|name| is_header_name(name.strip_prefix(':').unwrap_or(name)));
        if !name.is_empty() && !is_header && !SUBSTITUTIONS.contains(&name) {
            let name = quote(&format!("%{name}%"));
            return Err(format!(
                "the substitution {name} is not supported; a plain % is written %%"
            ));
        }
        rest = after;
    }
    Ok(())
}

pub fn header_changes(headers: &Headers, field: &str, errors: &mut FieldErrors) -> HeaderChanges {
    let is_host = |name: &str| name.eq_ignore_ascii_case("host") || name == ":authority";
    let mut given = headers.request.set.iter().chain(&headers.request.add);
    let host = given.find(|(name, _)| is_host(name)).map(|(_, value)| value.clone());
    if host.as_ref().is_some_and(|host| {
        host.is_empty() || !host.bytes().all(|b| b.is_ascii_graphic() && b != b'%')
    }) {
        errors.add(format!("{field}.request"), "the host must be a plain name");
    }
    let mut side = |name: &str, operations, is_skipped: &dyn Fn(&str) -> bool| {
        let found = edits(operations, is_skipped);
        found.map_err(|why| errors.add(format!("{field}.{name}"), why)).unwrap_or_default()
    };
    let request = side("request", &headers.request, &is_host);
    HeaderChanges { request, response: side("response", &headers.response, &|_| false), host }
}

/// Applies a delegate's changes after those of the delegating rule.
pub fn merge_changes(root: &HeaderChanges, delegate: &HeaderChanges) -> HeaderChanges {
    let join = |first: &HeaderEdits, second: &HeaderEdits| {
        let stays = |(name, _): &&(String, String)| {
            !second.remove.contains(name) && second.set.iter().all(|(set, _)| set != name)
        };
        HeaderEdits {
            set: first.set.iter().filter(stays).chain(&second.set).cloned().collect(),
            add: first.add.iter().filter(stays).chain(&second.add).cloned().collect(),
            remove: [&first.remove[..], &second.remove].concat(),
            substitutes: true,
        }
    };
    HeaderChanges {
        request: join(&root.request, &delegate.request),
        response: join(&root.response, &delegate.response),
        host: delegate.host.clone().or_else(|| root.host.clone()),
    }
}
