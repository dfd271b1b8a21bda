//! Creating, listing and revoking tokens.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{ListParams, Path, Query, ReadParams, consistency, small_body};
use super::gate::ConfigurationWrite;
use super::problem::Failure;
use super::reply::{Reply, time, written};
use super::snapshot_writes::Deleted;
use crate::catalog::tokens::{self, Grant};
use crate::catalog::{Caller, Conditions, Error, Role, Scope};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    /// The identity that history and the audit trail show.
    name: String,
    /// `read`, `endpoints`, `write` or `admin`.
    #[schema(value_type = String)]
    role: Role,
    /// Limits it to the snapshots that one of these covers: `shop` covers `shop` and `shop-eu`, and not `shopping`.
    #[serde(default)]
    prefixes: Vec<String>,
    /// Limits it to the manifests of these namespaces, and to the snapshots that `prefixes` cover, if any.
    #[serde(default)]
    namespaces: Vec<String>,
    /// How long it is valid, as in `12h` or `90d`. By default for ever.
    ttl: Option<String>,
    /// For a client that makes the secret itself, as `chancery_` and 64 random hexadecimal digits: its SHA-256.
    sha256: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TokenCreated {
    name: String,
    revision: u64,
    /// The secret, which is not stored. Null if the client made it, and in the reply to a repeated request.
    token: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Token {
    name: String,
    role: &'static str,
    prefixes: Vec<String>,
    namespaces: Vec<String>,
    #[schema(format = DateTime)]
    created: String,
    created_by: Option<String>,
    #[schema(format = DateTime)]
    expires: Option<String>,
    expired: bool,
}

#[derive(Serialize, ToSchema)]
struct TokenList {
    tokens: Vec<Token>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ForceParams {
    /// Allow leaving the cluster without an admin token.
    #[serde(default)]
    force: bool,
}

#[derive(Serialize, ToSchema)]
struct Identity {
    /// The token's name; null while the API is open.
    name: Option<String>,
    role: &'static str,
    /// Empty unless the token is limited to some snapshots.
    prefixes: Vec<String>,
    /// Left out if it is limited to none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    namespaces: Vec<String>,
}

/// Show what the caller's token allows
#[utoipa::path(get, path = "/v1/identity", tag = "access", params(ReadParams), responses(
    (status = 200, description = "The caller as this replica knows it, with or without a quorum", body = Identity),
))]
pub async fn get_identity(caller: Caller, Query(_, format): Query<ReadParams>) -> Reply {
    let (name, namespaces) = (caller.name().map(str::to_owned), caller.namespaces().to_vec());
    let prefixes =
        if let Caller::Holder(token) = &caller { token.prefixes.0.clone() } else { Vec::new() };
    format.reply(&Identity { name, role: caller.role().as_str(), prefixes, namespaces })
}

/// Create a token
///
/// From the first one on, the API needs a token for good.
#[utoipa::path(post, path = "/v1/tokens", tag = "access", params(ForceParams), request_body = NewToken, responses(
    (status = 201, description = "Created", body = TokenCreated),
    (status = 409, description = "The name is taken, or this first token is not an admin's"),
))]
pub async fn create_token(
    app: App,
    Query(params, format): Query<ForceParams>,
    conditions: Conditions,
    ConfigurationWrite(_slot, body): ConfigurationWrite,
) -> Reply {
    let NewToken { name, role, prefixes, namespaces, ttl, sha256 } =
        small_body(&app, body, r#"{"name": NAME, "role": ROLE}"#).await?;
    let ttl =
        ttl.as_deref().map(chancery_api::duration::parse_unlimited).transpose().map_err(|_| {
            Error::Invalid {
                field: "ttl",
                message: "must be a duration such as 12h or 90d".to_owned(),
            }
        })?;
    let (secret, sha256) = match sha256 {
        Some(sha256) => (None, sha256),
        None => {
            let secret = tokens::new_secret().map_err(Failure::internal)?;
            (Some(secret.clone()), tokens::hash_secret(&secret))
        }
    };
    let grant = Grant { name, role, prefixes: Scope(prefixes), namespaces, ttl };
    let outcome = app
        .catalog
        .create_token(&grant, (&sha256, secret.is_none()), params.force, conditions)
        .await?;
    let token = secret.filter(|_| !outcome.replayed);
    let mut response =
        format.reply(&TokenCreated { name: grant.name, revision: outcome.revision, token })?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(written(response, &outcome, None))
}

/// List tokens by name, without their secrets
#[utoipa::path(get, path = "/v1/tokens", tag = "access", params(ListParams), responses(
    (status = 200, description = "A page of tokens", body = TokenList),
))]
pub async fn list_tokens(app: App, Query(list, format): Query<ListParams>) -> Reply {
    let all = app.catalog.tokens(consistency(list.stale)).await?;
    let mut rest =
        all.into_iter().filter(|it| list.after.as_ref().is_none_or(|after| it.name > *after));
    let describe = |token: tokens::Token| Token {
        expired: token.is_expired(app.catalog.now_ms()),
        name: token.name,
        role: token.role.as_str(),
        prefixes: token.prefixes.0,
        namespaces: token.namespaces,
        created: time(token.created_ms),
        created_by: token.created_by,
        expires: token.expires_ms.map(time),
    };
    let tokens: Vec<_> = rest.by_ref().take(list.limit.0).map(describe).collect();
    let next = rest.next().and(tokens.last()).map(|last| last.name.clone());
    format.render(&app.catalog, TokenList { tokens, next }).await
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "access", params(("name" = String, Path), ForceParams), responses(
    (status = 200, description = "Revoked", body = Deleted),
    (status = 404, description = "No such token"),
    (status = 409, description = "It is the last admin token; `force` passes that"),
))]
pub async fn revoke_token(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<ForceParams>,
    conditions: Conditions,
    _admitted: ConfigurationWrite,
) -> Reply {
    let outcome = app.catalog.revoke_token(&name, params.force, conditions).await?;
    let response = format.reply(&Deleted { name, revision: outcome.revision, deleted: true })?;
    Ok(written(response, &outcome, None))
}
