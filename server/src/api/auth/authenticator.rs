//! Finds out who sent a request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use chancery_catalog::tokens::{self, Token};
use chancery_catalog::{Caller, Catalog, Error};
use chancery_store::Store;

use super::access::{Access, RootToken};
use crate::peers::protection;

/// How long a request with an unknown token waits for this replica to catch up. It is enough for an election.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Authenticator {
    pub access: Access,
    /// Another member has said that the API needs a token. This one may not have applied that change yet.
    peer_is_protected: AtomicBool,
}

impl Authenticator {
    pub fn new(access: Access, store: &Store, catalog: &Catalog) -> Authenticator {
        protection::answer_peers(store);
        if access.root_token.is_some() {
            // Recorded in the store, so that a replica which is started without the flag needs a token too.
            let catalog = catalog.clone();
            tokio::spawn(async move { catalog.tokens().protect().await });
        }
        Authenticator { access, peer_is_protected: AtomicBool::new(false) }
    }

    pub fn is_open(&self, store: &Store) -> bool {
        !self.peer_is_protected.load(Ordering::Relaxed) && !self.access.protects(&store.view())
    }

    pub async fn identify(&self, store: &Store, headers: &HeaderMap) -> Result<Caller, Error> {
        let Some(secret) = bearer_token(headers) else {
            return self.is_open(store).then_some(Caller::Anonymous).ok_or_else(Error::no_token);
        };
        let sha256 = tokens::hash_secret(secret);
        // Only hashes are compared, so the time that this takes reveals nothing about the secret.
        if self.access.root_token.as_ref().is_some_and(|RootToken(root)| *root == sha256) {
            return Ok(Caller::Root);
        }
        let mut view = store.view();
        let mut token = Token::find(&view, &sha256);
        if token.is_none() && tokens::could_be_secret(secret) {
            // It may have been created a moment ago, at another replica.
            let why = "this replica does not know the token, and cannot catch up";
            let caught_up = store.read(CATCH_UP_TIMEOUT).await;
            view = caught_up.map_err(|error| Error::Unavailable(format!("{why}: {error}")))?;
            token = Token::find(&view, &sha256);
        }
        let why = "the token is not known here; it may have been revoked";
        let caller = Caller::Holder(token.ok_or_else(|| Error::Unauthenticated(why.to_owned()))?);
        caller.check(&view, store.clock().now_ms()).map(|()| caller)
    }

    /// Learns whether the API needs a token according to any other member.
    pub async fn check_peers(&self, store: &Store) {
        if protection::any_peer_is_protected(store).await {
            self.peer_is_protected.store(true, Ordering::Relaxed);
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
