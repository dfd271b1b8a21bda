//! The waves that a snapshot's versions get by default.

use chancery_api::common::{Deleted, ReadParams};
use chancery_api::policy::{Request, Stages};
use chancery_api::rollouts::{DefaultPolicy, NewPolicy, PolicyParams};
use chancery_catalog::{Conditions, Error, WriteOptions};

use crate::api::extract::{NamedWrite, Path, Query, consistency, parse_small_body};
use crate::api::reply::{Reply, mark_write};
use crate::api::state::App;

/// Read a snapshot's default rollout policy
#[utoipa::path(get, path = "/v1/snapshots/{name}/rollout/policy", tag = "rollouts", params(ReadParams), responses(
    (status = 200, description = "The policy", body = DefaultPolicy),
    (status = 404, description = "It has none"),
))]
pub async fn get_rollout_policy(
    app: App,
    Path(name): Path<String>,
    Query(read, format): Query<ReadParams>,
) -> Reply {
    let policy = app.catalog.rollout_policies().get(&name, consistency(read.stale)).await?;
    format.reply(&DefaultPolicy { name, policy: policy.into() })
}

/// Release a snapshot's later versions in waves
///
/// The snapshot need not exist yet, and may be a compiled one.
#[utoipa::path(put, path = "/v1/snapshots/{name}/rollout/policy", tag = "rollouts", params(PolicyParams),
    request_body = NewPolicy,
    responses((status = 200, description = "The policy, with its defaults filled in", body = DefaultPolicy)),
)]
pub async fn put_rollout_policy(app: App, write: NamedWrite<PolicyParams>) -> Reply {
    let NamedWrite { name, params, format, conditions, body, .. } = write;
    let form = r#"{"waves": "1,25%,100%", "bake": "30s"}"#;
    let new: NewPolicy = parse_small_body(&app, body, form).await?;
    let waves = new.parse_waves().map_err(|why| Error::invalid("waves", why))?;
    let NewPolicy { bake, patience, tolerate, .. } = new;
    let policy = Request { stages: Some(Stages::In(waves)), bake, patience, tolerate }.over(None);
    let policy = policy.map_err(|why| Error::invalid("body", why))?;
    let options = write_options(&params, conditions);
    let outcome = app.catalog.rollout_policies().set(&name, policy.as_ref(), options).await?;
    let reply = policy.map(|policy| DefaultPolicy { name, policy: policy.into() });
    Ok(mark_write(format.reply(&reply)?, &outcome, Some(params.author)))
}

/// Remove a snapshot's default rollout policy
#[utoipa::path(delete, path = "/v1/snapshots/{name}/rollout/policy", tag = "rollouts", params(PolicyParams), responses(
    (status = 200, description = "Removed; a rollout that is under way goes on", body = Deleted),
    (status = 404, description = "It has none"),
))]
pub async fn delete_rollout_policy(app: App, write: NamedWrite<PolicyParams>) -> Reply {
    let NamedWrite { name, params, format, conditions, .. } = write;
    let outcome =
        app.catalog.rollout_policies().set(&name, None, write_options(&params, conditions)).await?;
    let deleted = Deleted { name, revision: outcome.revision, deleted: true };
    Ok(mark_write(format.reply(&deleted)?, &outcome, Some(params.author)))
}

fn write_options(params: &PolicyParams, conditions: Conditions) -> WriteOptions {
    let (author, message) = (params.author.clone(), params.message.clone());
    WriteOptions { conditions, author, message, ..WriteOptions::default() }
}
