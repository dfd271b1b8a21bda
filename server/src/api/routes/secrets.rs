//! Live secrets. Each operation has two routes: one for shared secrets, and one for a snapshot's own.

use chancery_api::common::{DocumentParams, ListParams};
use chancery_api::secrets::{Secret, SecretList, SecretWriteParams, SecretWritten};
use chancery_catalog::secrets::SecretName;
use chancery_catalog::{Caller, Conditions};

use crate::api::auth::permissions::check_reveal;
use crate::api::error::ApiError;
use crate::api::extract::{EndpointWrite, Path, Query, consistency};
use crate::api::operations::delivery::{self, WaitOptions};
use crate::api::reply::{Reply, mark_write, with_etag};
use crate::api::state::App;

/// A rotation is admitted as endpoints are, so that it never queues behind large writes.
type SecretWrite = (Query<SecretWriteParams>, Conditions, EndpointWrite);

/// List all live secrets, and all certificates within the versions that are served
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets", params(ListParams), responses(
    (status = 200, description = "A page of secrets and certificates", body = SecretList),
))]
pub async fn list_secrets(app: App, caller: Caller, query: Query<ListParams>) -> Reply {
    list(app, caller, None, query).await
}

/// List a snapshot's own live secrets, the shared ones that it gets, and the certificates within it
#[utoipa::path(get, path = "/v1/snapshots/{name}/secrets", tag = "secrets", params(ListParams), responses(
    (status = 200, description = "A page of secrets and certificates", body = SecretList),
))]
pub async fn list_own_secrets(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    query: Query<ListParams>,
) -> Reply {
    list(app, caller, Some(&name), query).await
}

/// Read a shared live secret
#[utoipa::path(get, path = "/v1/secrets/{name}", tag = "secrets", params(DocumentParams), responses(
    (status = 200, description = "The secret; its ETag is its revision", body = Secret),
    (status = 404, description = "No such secret, or it is for none of the token's snapshots"),
    (status = 409, description = "A descriptor set that it needs is missing"),
))]
pub async fn get_secret(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    query: Query<DocumentParams>,
) -> Reply {
    get(app, caller, SecretName::new(None, &name)?, query).await
}

/// Read one of a snapshot's own live secrets
#[utoipa::path(get, path = "/v1/snapshots/{name}/secrets/{secret}", tag = "secrets", params(DocumentParams), responses(
    (status = 200, description = "The secret; its ETag is its revision", body = Secret),
    (status = 404, description = "No such secret"),
    (status = 409, description = "A descriptor set that it needs is missing"),
))]
pub async fn get_own_secret(
    app: App,
    caller: Caller,
    Path((name, secret)): Path<(String, String)>,
    query: Query<DocumentParams>,
) -> Reply {
    get(app, caller, SecretName::new(Some(&name), &secret)?, query).await
}

/// Replace or create a shared live secret
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "secrets", params(SecretWriteParams),
    request_body(content = Object, content_type = "application/yaml", description = "A Secret"),
    responses(
        (status = 200, description = "Written, or unchanged", body = SecretWritten),
        (status = 409, description = "It would no longer fit or cover a snapshot that uses it, or a member must be upgraded"),
    ),
)]
pub async fn put_secret(app: App, Path(name): Path<String>, request: SecretWrite) -> Reply {
    write(app, SecretName::new(None, &name)?, false, request).await
}

/// Replace or create one of a snapshot's own live secrets
#[utoipa::path(put, path = "/v1/snapshots/{name}/secrets/{secret}", tag = "secrets", params(SecretWriteParams),
    request_body(content = Object, content_type = "application/yaml", description = "A Secret"),
    responses(
        (status = 200, description = "Written, or unchanged", body = SecretWritten),
        (status = 409, description = "It would not fit the snapshot, or a member must be upgraded"),
    ),
)]
pub async fn put_own_secret(
    app: App,
    Path((name, secret)): Path<(String, String)>,
    request: SecretWrite,
) -> Reply {
    write(app, SecretName::new(Some(&name), &secret)?, false, request).await
}

/// Delete a shared live secret
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets", params(SecretWriteParams), responses(
    (status = 200, description = "Deleted", body = SecretWritten),
    (status = 404, description = "No such secret"),
    (status = 409, description = "A snapshot uses it"),
))]
pub async fn delete_secret(app: App, Path(name): Path<String>, request: SecretWrite) -> Reply {
    write(app, SecretName::new(None, &name)?, true, request).await
}

/// Delete one of a snapshot's own live secrets
#[utoipa::path(delete, path = "/v1/snapshots/{name}/secrets/{secret}", tag = "secrets", params(SecretWriteParams), responses(
    (status = 200, description = "Deleted", body = SecretWritten),
    (status = 404, description = "No such secret"),
    (status = 409, description = "The snapshot uses it, and no shared secret can take its place"),
))]
pub async fn delete_own_secret(
    app: App,
    Path((name, secret)): Path<(String, String)>,
    request: SecretWrite,
) -> Reply {
    write(app, SecretName::new(Some(&name), &secret)?, true, request).await
}

async fn list(
    app: App,
    caller: Caller,
    snapshot: Option<&str>,
    Query(list, format): Query<ListParams>,
) -> Reply {
    let (secrets, consistency) = (app.catalog.secrets(), consistency(list.stale));
    let page =
        secrets.list(snapshot, caller.scope(), list.after, list.limit.0, consistency).await?;
    let (secrets, next) = page.into_reply(|row| row.summary, |row| row.cursor.clone());
    format.reply_large(&app.catalog, SecretList { secrets, next }).await
}

async fn get(
    app: App,
    caller: Caller,
    name: SecretName,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    let reveal = check_reveal(&caller, read.reveal, name.name())?;
    let secret =
        app.catalog.secrets().get(&name, caller.scope(), reveal, consistency(read.stale)).await?;
    let revision = secret.summary.revision.unwrap_or_default();
    Ok(with_etag(format.reply_large(&app.catalog, secret).await?, revision))
}

async fn write(app: App, name: SecretName, is_delete: bool, request: SecretWrite) -> Reply {
    let (Query(params, format), conditions, EndpointWrite(permit, body)) = request;
    let SecretWriteParams { prefixes, dry_run, wait, min_proxies } = params;
    let outcome = match is_delete {
        true if !prefixes.is_empty() => {
            return Err(ApiError::bad_request("for", "is only for a PUT"));
        }
        true => app.catalog.secrets().delete(&name, conditions, dry_run).await?,
        false => app.catalog.secrets().put(&name, body, prefixes, conditions, dry_run).await?,
    };
    drop(permit);
    let (revision, mut delivery) = (outcome.revision, None);
    if wait.is_some() && !dry_run {
        let options = WaitOptions::new(wait, min_proxies.or(is_delete.then_some(0)));
        delivery = Some(delivery::wait_for_secret(&app, &name, revision, options).await);
    }
    let is_large = delivery.as_ref().is_some_and(delivery::is_large);
    let body = SecretWritten {
        name: name.name().to_owned(),
        revision,
        changed: outcome.changed,
        warnings: outcome.warnings.clone(),
        dry_run: dry_run.then_some(true),
        deleted: is_delete.then_some(true),
        delivery,
    };
    let response = format.reply_sized(is_large, &app.catalog, body).await?;
    let response = if is_delete || dry_run { response } else { with_etag(response, revision) };
    Ok(mark_write(response, &outcome, None))
}
