//! Creating, listing and revoking tokens.

use axum::http::StatusCode;
use chancery_api::common::{Deleted, ListParams, ReadParams};
use chancery_api::duration;
use chancery_api::tokens::{
    Identity, NewToken, Role, Token, TokenCreated, TokenList, TokenWriteParams,
};
use chancery_catalog::tokens::{self, Grant};
use chancery_catalog::{Caller, Conditions, Error, Scope};

use crate::api::error::ApiError;
use crate::api::extract::{ConfigurationWrite, Path, Query, consistency, parse_small_body};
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
    format.reply(&Identity { name, role: to_role(caller.role()).into(), prefixes, namespaces })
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
    let ttl = ttl.as_deref().map(duration::parse_unlimited).transpose().map_err(|_| {
        Error::Invalid { field: "ttl", message: "must be a duration such as 12h or 90d".to_owned() }
    })?;
    let (secret, sha256) = match sha256 {
        Some(sha256) => (None, sha256),
        None => {
            let secret = tokens::new_secret().map_err(ApiError::internal)?;
            (Some(secret.clone()), tokens::hash_secret(&secret))
        }
    };
    let grant =
        Grant { name, role: to_stored_role(role), prefixes: Scope(prefixes), namespaces, ttl };
    let outcome = app
        .catalog
        .tokens()
        .create(&grant, (&sha256, secret.is_none()), params.force, conditions)
        .await?;
    let token = secret.filter(|_| !outcome.replayed);
    let mut response =
        format.reply(&TokenCreated { name: grant.name, revision: outcome.revision, token })?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(mark_write(response, &outcome, None))
}

/// List tokens by name, without their secrets
#[utoipa::path(get, path = "/v1/tokens", tag = "access", params(ListParams), responses(
    (status = 200, description = "A page of tokens", body = TokenList),
))]
pub async fn list_tokens(app: App, Query(list, format): Query<ListParams>) -> Reply {
    let all = app.catalog.tokens().list(consistency(list.stale)).await?;
    let mut rest =
        all.into_iter().filter(|token| list.after.as_ref().is_none_or(|after| token.name > *after));
    let describe = |token: tokens::Token| Token {
        expired: token.is_expired(app.catalog.runner().now_ms()),
        name: token.name,
        role: to_role(token.role).into(),
        prefixes: token.prefixes.0,
        namespaces: token.namespaces,
        created: rfc3339(token.created_ms),
        created_by: token.created_by,
        expires: token.expires_ms.map(rfc3339),
    };
    let tokens: Vec<_> = rest.by_ref().take(list.limit.0).map(describe).collect();
    let next = rest.next().and(tokens.last()).map(|last| last.name.clone());
    format.reply_large(&app.catalog, TokenList { tokens, next }).await
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "access", params(("name" = String, Path), TokenWriteParams), responses(
    (status = 200, description = "Revoked", body = Deleted),
    (status = 404, description = "No such token"),
    (status = 409, description = "It is the last admin token; `force` passes that"),
))]
pub async fn revoke_token(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<TokenWriteParams>,
    conditions: Conditions,
    _admitted: ConfigurationWrite,
) -> Reply {
    let outcome = app.catalog.tokens().revoke(&name, params.force, conditions).await?;
    let response = format.reply(&Deleted { name, revision: outcome.revision, deleted: true })?;
    Ok(mark_write(response, &outcome, None))
}

fn to_role(role: chancery_catalog::Role) -> Role {
    match role {
        chancery_catalog::Role::Read => Role::Read,
        chancery_catalog::Role::Endpoints => Role::Endpoints,
        chancery_catalog::Role::Write => Role::Write,
        chancery_catalog::Role::Admin => Role::Admin,
    }
}

fn to_stored_role(role: Role) -> chancery_catalog::Role {
    match role {
        Role::Read => chancery_catalog::Role::Read,
        Role::Endpoints => chancery_catalog::Role::Endpoints,
        Role::Write => chancery_catalog::Role::Write,
        Role::Admin => chancery_catalog::Role::Admin,
    }
}
