//! Translates a rule's `sessionPersistence`.
//!
//! Envoy remembers a host, but looks for it only in the backend that the weights chose. So a second cookie names the
//! backend, and a separate route matches the requests that have that cookie.

use chancery_proto::reading::quote;
use sha2::{Digest, Sha256};

use crate::model::{KeyMatch, Pattern, Session, TextMatch, check_header_edit};
use crate::objects::ObjectId;
use crate::objects::gateway_api::{
    BackendTarget, Lifetime, PersistenceType, Rule, SessionPersistence,
};

/// Adds a message to `ignored` for each setting that can have no effect.
pub fn translate(
    id: &ObjectId,
    field: &str,
    rule: &Rule,
    ignored: &mut Vec<String>,
) -> Result<Option<Session>, String> {
    let Some(written) = &rule.session_persistence else { return Ok(None) };
    let SessionPersistence { session_name, absolute_timeout, r#type, cookie_config } = written;
    let own =
        || format!("session-{}", digest(&[&id.path(), rule.name.as_deref().unwrap_or(field)]));
    let name = session_name.clone().filter(|name| !name.is_empty()).unwrap_or_else(own);
    check_header_edit(&name, "").map_err(|_| {
        format!("the sessionName {} cannot name a cookie or a header", quote(&name))
    })?;

    let is_permanent =
        cookie_config.as_ref().is_some_and(|config| config.lifetime_type == Lifetime::Permanent);
    if absolute_timeout.is_some() && !is_permanent {
        ignored.push(format!("{field}: only a Permanent cookie has an absoluteTimeout"));
    }
    Ok(Some(match r#type {
        PersistenceType::Cookie => {
            let lifetime = absolute_timeout.filter(|_| is_permanent);
            let seconds = lifetime.map(|lifetime| (lifetime.0.as_secs_f64().ceil() as u64).max(1));
            Session::Cookie { name, seconds }
        }
        PersistenceType::Header => {
            if rule.backend_refs.iter().filter(|backend| backend.weight > 0).count() > 1 {
                ignored.push(format!(
                    "{field}: only a cookie keeps a session with one of several backends"
                ));
            }
            Session::Header { name: name.to_ascii_lowercase() }
        }
    }))
}

/// The cookie that keeps a session with one backend of its rule: the match for it, and its `Set-Cookie` value.
/// `namespace` is the route's.
pub fn backend_cookie(
    session: &Session,
    namespace: &str,
    BackendTarget { to, port, .. }: &BackendTarget,
) -> Option<(KeyMatch, String)> {
    let Session::Cookie { name, seconds } = session else { return None };
    let backend =
        digest(&[to.namespace(namespace), &to.name, &port.unwrap_or_default().to_string()]);
    let cookie = format!("{name}-backend={backend}");
    let among_others = Pattern::trusted(format!("(.*; *)?{}(;.*)?", Pattern::escape(&cookie)));
    let age = seconds.map(|seconds| format!("; Max-Age={seconds}")).unwrap_or_default();
    let set_cookie = format!("{cookie}{age}; Path=/; HttpOnly");
    Some((KeyMatch::new("cookie", TextMatch::Regex(among_others)), set_cookie))
}

/// Clients hold these digests in cookies, so changing the formula would end their sessions.
fn digest(parts: &[&str]) -> String {
    Sha256::digest(parts.join(" "))[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
