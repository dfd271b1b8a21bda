//! Lets a request in: finds out who sent it, and checks that against what its route needs.
//!
//! The check is made on this replica's own view, so it needs no quorum. That view may be out of date, which is made up
//! for afterwards: a write is conditional on its caller's standing, and a read is checked again on a view at least as
//! new as the one that it was answered from.

#[path = "redact.rs"]
mod discreet;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use bytes::Bytes;
use chancery_store::{Store, View};
use futures_util::future::join_all;
use serde::Deserialize;

use super::needs::{self, Need};
use super::observe::Identity;
use super::problem::Failure;
use super::reply::Reply;
use super::{App, Services, console, extract, origin, replies};
use crate::catalog::tokens::{self, Token};
use crate::catalog::{Caller, Catalog, Error, Role, is_protected};

const MIN_ROOT_BYTES: usize = 16;
const MAX_TOKEN_BYTES: usize = 1024;
/// How long an unknown token waits for this replica to catch up. Enough for an election.
const CATCH_UP: Duration = Duration::from_secs(3);
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
/// The answer is one byte: 1 if the member's view has the API protected.
const TOPIC: &str = "access.protected.v1";

/// Who may use the API, beside the holders of stored tokens.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub root_token: Option<RootToken>,
    /// Never open, whatever the store says: that of a member which is joining says nothing yet.
    pub required: bool,
    /// An open API answers under any host name, and not only under those that cannot be rebound to it.
    pub any_host: bool,
}

/// An admin token that this replica knows without the store. It holds only the hash.
#[derive(Clone, Debug)]
pub struct RootToken(String);

impl Access {
    /// Whether requests need a token.
    pub fn protects(&self, view: &View) -> bool {
        self.required || self.root_token.is_some() || is_protected(view)
    }
}

impl RootToken {
    pub fn new(secret: &str) -> Result<RootToken, String> {
        match check_token(secret)? {
            secret if secret.len() >= MIN_ROOT_BYTES => Ok(RootToken(tokens::hash_secret(secret))),
            _ => Err(format!(
                "a root token needs at least {MIN_ROOT_BYTES} characters; `openssl rand -hex 32` makes one"
            )),
        }
    }

    pub fn read(file: &Path) -> Result<RootToken, String> {
        RootToken::new(&read_token(file)?).map_err(|why| format!("{}: {why}", file.display()))
    }
}

/// The token without the space around it. The error does not repeat it.
pub fn check_token(text: &str) -> Result<&str, String> {
    match text.trim() {
        "" => Err("the token is empty".to_owned()),
        token
            if token.len() <= MAX_TOKEN_BYTES && token.bytes().all(|it| it.is_ascii_graphic()) =>
        {
            Ok(token)
        }
        _ => Err(format!("a token is one word of at most {MAX_TOKEN_BYTES} ASCII characters")),
    }
}

pub fn read_token(file: &Path) -> Result<String, String> {
    use std::io::Read;
    let mut text = String::new();
    std::fs::File::open(file)
        .and_then(|it| it.take(2 * MAX_TOKEN_BYTES as u64).read_to_string(&mut text))
        .map_err(|error| format!("cannot read the token in {}: {error}", file.display()))?;
    check_token(&text).map(str::to_owned).map_err(|why| format!("{}: {why}", file.display()))
}

pub struct Door {
    access: Access,
    /// Another member has said that the API is protected, which this one may not have applied yet.
    told: AtomicBool,
}

impl Door {
    pub fn new(access: Access, store: &Store, catalog: &Catalog) -> Door {
        let views = store.watch();
        let answer = move |_| {
            let answer = Bytes::from(vec![u8::from(is_protected(&views.borrow()))]);
            Box::pin(std::future::ready(Ok(answer))) as _
        };
        store.answer(TOPIC, Arc::new(answer));
        if access.root_token.is_some() {
            // Or a replica that was started without the flag would be a way around it.
            let catalog = catalog.clone();
            tokio::spawn(async move { catalog.protect().await });
        }
        Door { access, told: AtomicBool::new(false) }
    }

    fn is_open(&self, store: &Store) -> bool {
        !self.told.load(Ordering::Relaxed) && !self.access.protects(&store.view())
    }

    async fn identify(&self, store: &Store, headers: &HeaderMap) -> Result<Caller, Error> {
        let Some(secret) = bearer(headers) else {
            return if self.is_open(store) {
                Ok(Caller::Anonymous)
            } else {
                Err(Error::no_token())
            };
        };
        // Hashes are compared, so the time that it takes tells nothing about a secret.
        let sha256 = tokens::hash_secret(secret);
        if self.access.root_token.as_ref().is_some_and(|root| root.0 == sha256) {
            return Ok(Caller::Root);
        }
        let mut view = store.view();
        let mut token = Token::find(&view, &sha256);
        if token.is_none() && tokens::could_be_secret(secret) {
            // It may have been created a moment ago, at another replica.
            view = store.read(CATCH_UP).await.map_err(|error| {
                Error::Unavailable(format!(
                    "this replica does not know the token, and cannot catch up: {error}"
                ))
            })?;
            token = Token::find(&view, &sha256);
        }
        let unknown = || {
            Error::Unauthenticated(
                "the token is not known here; it may have been revoked".to_owned(),
            )
        };
        let caller = Caller::Holder(token.ok_or_else(unknown)?);
        caller.check(&view, store.clock().now_ms()).map(|()| caller)
    }

    async fn ask_members(&self, store: &Store) {
        let others = store.members().into_iter().filter(|member| member != store.name());
        let ask = async |member: String| store.ask(&member, TOPIC, Bytes::new(), ASK_TIMEOUT).await;
        if join_all(others.map(ask)).await.into_iter().flatten().any(|answer| answer[..] == [1]) {
            self.told.store(true, Ordering::Relaxed);
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub async fn admit(app: App, request: Request, next: Next) -> Reply {
    let (mut parts, body) = request.into_parts();
    let Services { door, store, .. } = &**app;
    let route = parts.extensions.get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("", MatchedPath::as_str);
    if door.is_open(store) && !needs::is_probe(route) && !console::serves(&parts, route) {
        origin::check(&parts, door.access.any_host)?;
    }
    let Some(need) = needs::of(&parts.method, route) else {
        return Ok(next.run(Request::from_parts(parts, body)).await);
    };
    let caller = door.identify(store, &parts.headers).await?;
    let reveals = discreet::reveals(&caller, &parts);
    let reply = async {
        authorize(&caller, need, route, &mut parts).await?;
        let is_read = parts.method.is_safe();
        parts.extensions.insert(caller.clone());
        let cost = if is_read { replies::page_cost(route) } else { 0 };
        let response = app.catalog.reading(cost, async {
            app.unread.count(next.run(Request::from_parts(parts, body)).await).await
        });
        let response = match caller {
            // What the others tell is newer than this replica's view.
            Caller::Anonymous if is_read && needs::asks_members(route) => {
                tokio::join!(response, door.ask_members(store)).0
            }
            _ => response.await,
        };
        if is_read {
            caller.check(&store.view(), store.clock().now_ms())?;
            if caller == Caller::Anonymous && !door.is_open(store) {
                return Err(Error::no_token().into());
            }
        }
        response
    };
    let mut response = axum::response::IntoResponse::into_response(reply.await);
    if !reveals {
        response = discreet::without_keys(&app, response).await?;
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(name) = caller.name() {
        response.extensions_mut().insert(Identity(name.to_owned()));
    }
    Ok(response)
}

async fn authorize(
    caller: &Caller,
    need: Need,
    route: &str,
    parts: &mut Parts,
) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let (name, scope) = (caller.name().unwrap_or_default(), caller.scope());
    let limits = || format!("the token {name:?} {}", caller.limits());
    if !need.roles.contains(&caller.role()) {
        let roles: Vec<_> = need.roles.iter().map(|role| role.as_str()).collect();
        let (has, needs) = (caller.role().as_str(), roles.join(" or "));
        return Err(Failure::Forbidden(format!(
            "the token {name:?} has the role {has}, and this needs {needs}"
        )));
    }
    if scope.is_limited() && need.unlimited {
        return Err(Failure::Forbidden(format!("{}, and this concerns all of them", limits())));
    }
    if scope.is_limited() && needs::is_of_manifests(route) && caller.namespaces().is_empty() {
        return Err(Failure::Forbidden(format!("{}, and to no namespace of manifests", limits())));
    }
    if scope.is_limited() && needs::names_snapshot(route) {
        let extract::Path(Named { name }) = extract::Path::from_request_parts(parts, &()).await?;
        if !scope.covers(&name) {
            return Err(Failure::Forbidden(format!("{}, which does not cover {name:?}", limits())));
        }
        let steers = needs::is_of_rollout(route) && !parts.method.is_safe();
        if steers
            && !caller.namespaces().is_empty()
            && chancery_manifests::Role::of_snapshot(&name).is_some()
        {
            return Err(Failure::Forbidden(format!(
                "{}, and others share the rollouts of {name:?}",
                limits()
            )));
        }
    }
    Ok(())
}

/// Passes `asked` on if the caller may see secrets, and logs that it did.
pub fn reveal(caller: &Caller, asked: bool, what: &str) -> Result<bool, Failure> {
    if asked && caller.role() != Role::Admin {
        return Err(Failure::Forbidden(
            "only an admin token can reveal sensitive values".to_owned(),
        ));
    }
    if asked {
        tracing::info!(identity = caller.name(), what, "sensitive values were asked for");
    }
    Ok(asked)
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Caller>().cloned();
        caller.ok_or_else(|| Failure::internal("a route that needs no token asked for its caller"))
    }
}
