//! Creating, listing and revoking tokens.

use axum::http::StatusCode;
use chancery_api::common::{Deleted, ListParams, ReadParams};
use chancery_api::duration;
use chancery_api::tokens::{Identity, NewToken, Token, TokenCreated, TokenList, TokenWriteParams};
use chancery_catalog::tokens::{self, Grant};
use chancery_catalog::{Caller, Conditions, Error, Page, Scope};

use crate::api::error::ApiError;
use crate::api::extract::{ConfigurationWrite, NamedWrite, Query, consistency, parse_small_body};
use crate::api::reply::{Reply, mark_write, rfc3339};
use crate::api::state::App;

/// Show what the caller's token allows
#[utoipa::path(get, path = "/v1/identity", tag = "access", params(ReadParams), responses(
    (status = 200, description = "The caller as this replica knows it, with or without a quorum", body = Identity),
))]
pub async fn get_identity(caller: Caller, Query(_, format): Query<ReadParams>) -> Reply {
    let (name, namespaces) = (caller.name().map(str::to_owned), caller.namespaces().to_vec());
    let prefixes =
        if let Caller::Holder(token) = &caller { token.prefixes.0.clone() } else { Vec::new() };
    format.reply(&Identity { name, role: caller.role().into(), prefixes, namespaces })
}

/// Create a token
///
/// Once the first token is created, the API always needs one.
#[utoipa::path(post, path = "/v1/tokens", tag = "access", params(TokenWriteParams), request_body = NewToken, responses(
    (status = 201, description = "Created", body = TokenCreated),
    (status = 409, description = "The name is taken, or this first token is not an admin's"),
))]
pub async fn create_token(
    app: App,
    Query(params, format): Query<TokenWriteParams>,
    conditions: Conditions,
    ConfigurationWrite(_permit, body): ConfigurationWrite,
) -> Reply {
    let NewToken { name, role, prefixes, namespaces, ttl, sha256 } =
        parse_small_body(&app, body, r#"{"name": NAME, "role": ROLE}"#).await?;
    let ttl = ttl.as_deref().map(duration::parse_unlimited).transpose();
    let ttl = ttl.map_err(|_| Error::invalid("ttl", "must be a duration such as 12h or 90d"))?;
    let (secret, sha256) = match sha256 {
        Some(sha256) => (None, sha256),
        None => {
            let secret = tokens::new_secret().map_err(ApiError::internal)?;
            (Some(secret.clone()), tokens::hash_secret(&secret))
        }
    };
    let grant = Grant { name, role, prefixes: Scope(prefixes), namespaces, ttl };
    let hash = (sha256.as_str(), secret.is_none());
    let outcome = app.catalog.tokens().create(&grant, hash, params.force, conditions).await?;
    let (revision, token) = (outcome.revision, secret.filter(|_| !outcome.replayed));
    let mut response = format.reply(&TokenCreated { name: grant.name, revision, token })?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(mark_write(response, &outcome, None))
}

/// List tokens by name, without their secrets
#[utoipa::path(get, path = "/v1/tokens", tag = "access", params(ListParams), responses(
    (status = 200, description = "A page of tokens", body = TokenList),
))]
pub async fn list_tokens(app: App, Query(list, format): Query<ListParams>) -> Reply {
    let all = app.catalog.tokens().list(consistency(list.stale)).await?;
    let rest = all.into_iter().filter(|token| Some(&token.name) > list.after.as_ref());
    let describe = |token: tokens::Token| Token {
        expired: token.is_expired(app.catalog.runner().now_ms()),
        name: token.name,
        role: token.role.into(),
        prefixes: token.prefixes.0,
        namespaces: token.namespaces,
        created: rfc3339(token.created_ms),
        created_by: token.created_by,
        expires: token.expires_ms.map(rfc3339),
    };
    let (tokens, next) =
        Page::first(list.limit.0, rest).into_reply(describe, |token| token.name.clone());
    format.reply_large(&app.catalog, TokenList { tokens, next }).await
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "access", params(TokenWriteParams), responses(
    (status = 200, description = "Revoked", body = Deleted),
    (status = 404, description = "No such token"),
    (status = 409, description = "It is the last admin token; `force` passes that"),
))]
pub async fn revoke_token(app: App, write: NamedWrite<TokenWriteParams>) -> Reply {
    let NamedWrite { name, params, format, conditions, .. } = write;
    let outcome = app.catalog.tokens().revoke(&name, params.force, conditions).await?;
    let response = format.reply(&Deleted { name, revision: outcome.revision, deleted: true })?;
    Ok(mark_write(response, &outcome, None))
}
