//! The waves that a snapshot's versions get by default.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{Path, Query, ReadParams, consistency, small_body};
use super::gate::ConfigurationWrite;
use super::reply::{Reply, written};
use super::snapshot_writes::Deleted;
use crate::catalog::{Conditions, Error, WriteOptions};
use crate::rollout::{self, Request, Share, Span, Stages};

#[derive(Serialize, ToSchema)]
#[schema(as = RolloutPolicy)]
pub struct Policy {
    /// Each a count, a share or `region:NAME`. The last is `100%`.
    waves: Vec<String>,
    /// How long a wave must stay healthy.
    bake: String,
    /// How long a proxy may be silent.
    patience: String,
    /// The share of the proxies reached so far that may fail.
    tolerate: String,
}

impl From<&rollout::Policy> for Policy {
    fn from(policy: &rollout::Policy) -> Policy {
        Policy {
            waves: policy.waves.iter().map(ToString::to_string).collect(),
            bake: policy.bake.to_string(),
            patience: policy.patience.to_string(),
            tolerate: policy.tolerate.to_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct DefaultPolicy {
    name: String,
    #[serde(flatten)]
    policy: Policy,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPolicy {
    /// `1,25%,100%`, or a list of the same.
    waves: Value,
    /// By default `30s`.
    #[schema(value_type = Option<String>)]
    bake: Option<Span>,
    /// By default the bake time, within `20s` and `2m`.
    #[schema(value_type = Option<String>)]
    patience: Option<Span>,
    /// By default `0%`.
    #[schema(value_type = Option<String>)]
    tolerate: Option<Share>,
    /// Ignored, so that a reply can be sent back.
    #[serde(default, rename = "name")]
    _name: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PolicyParams {
    /// Why, for the audit trail.
    #[serde(default)]
    message: String,
    /// Who. With a token it is the token's name instead.
    #[serde(default)]
    author: String,
}

impl PolicyParams {
    fn options(&self, conditions: Conditions) -> WriteOptions {
        let (author, message) = (self.author.clone(), self.message.clone());
        WriteOptions { conditions, author, message, ..WriteOptions::default() }
    }
}

/// Read a snapshot's default rollout policy
#[utoipa::path(get, path = "/v1/snapshots/{name}/rollout/policy", tag = "rollouts", params(("name" = String, Path), ReadParams), responses(
    (status = 200, description = "The policy", body = DefaultPolicy),
    (status = 404, description = "It has none"),
))]
pub async fn get_rollout_policy(
    app: App,
    Path(name): Path<String>,
    Query(read, format): Query<ReadParams>,
) -> Reply {
    let policy = app.catalog.rollout_policy(&name, consistency(read.stale)).await?;
    format.reply(&DefaultPolicy { name, policy: (&policy).into() })
}

/// Release a snapshot's later versions in waves
///
/// The snapshot need not exist yet, and may be a compiled one.
#[utoipa::path(put, path = "/v1/snapshots/{name}/rollout/policy", tag = "rollouts", params(("name" = String, Path), PolicyParams),
    request_body = NewPolicy,
    responses((status = 200, description = "The policy, with its defaults filled in", body = DefaultPolicy)),
)]
pub async fn put_rollout_policy(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<PolicyParams>,
    conditions: Conditions,
    ConfigurationWrite(_slot, body): ConfigurationWrite,
) -> Reply {
    let form = r#"{"waves": "1,25%,100%", "bake": "30s"}"#;
    let NewPolicy { waves, bake, patience, tolerate, .. } = small_body(&app, body, form).await?;
    let text = |wave: &Value| wave.as_str().map_or_else(|| wave.to_string(), str::to_owned);
    let list = |waves: &Vec<Value>| waves.iter().map(text).collect::<Vec<_>>().join(",");
    let waves = waves.as_array().map_or_else(|| text(&waves), list).parse();
    let stages =
        Some(Stages::In(waves.map_err(|message| Error::Invalid { field: "waves", message })?));
    let policy = Request { stages, bake, patience, tolerate }.over(None);
    let policy = policy.map_err(|why| Error::Invalid { field: "body", message: why.to_owned() })?;
    let outcome =
        app.catalog.set_rollout_policy(&name, policy.as_ref(), params.options(conditions)).await?;
    let reply = policy.map(|policy| DefaultPolicy { name, policy: (&policy).into() });
    Ok(written(format.reply(&reply)?, &outcome, Some(params.author)))
}

/// Remove a snapshot's default rollout policy
#[utoipa::path(delete, path = "/v1/snapshots/{name}/rollout/policy", tag = "rollouts", params(("name" = String, Path), PolicyParams), responses(
    (status = 200, description = "Removed; a rollout that is under way goes on", body = Deleted),
    (status = 404, description = "It has none"),
))]
pub async fn delete_rollout_policy(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<PolicyParams>,
    conditions: Conditions,
    _admitted: ConfigurationWrite,
) -> Reply {
    let outcome = app.catalog.set_rollout_policy(&name, None, params.options(conditions)).await?;
    let deleted = Deleted { name, revision: outcome.revision, deleted: true };
    Ok(written(format.reply(&deleted)?, &outcome, Some(params.author)))
}
