//! Changing the members and the leader. Each change may be repeated, so none takes an idempotency key.

use chancery_store::Change;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::App;
use super::extract::{NoParams, Path, Query, small_body};
use super::gate::ConfigurationWrite;
use super::problem::Failure;
use super::reply::{Format, Reply, written};
use crate::catalog::audit::{Action, Event};
use crate::catalog::{Caller, Outcome};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMember {
    name: String,
    /// `HOST:PORT`, at which the others are to reach it.
    peer_addr: String,
    /// Leave it without a vote, instead of promoting it once it has caught up.
    #[serde(default)]
    learner: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLeader {
    /// By default any other voter that is fit to lead.
    name: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClusterSettings {
    /// Null for none.
    #[serde(deserialize_with = "present")]
    #[schema(required)]
    preferred_region: Option<String>,
}

/// Keeps serde from reading an absent field as null, which would clear the setting.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(deserializer)
}

#[derive(Serialize, ToSchema)]
struct ClusterChanged {
    /// False when things already stood so.
    changed: bool,
    /// After a move of the leader: the one that this replica now knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    leader: Option<String>,
    warnings: Vec<String>,
}

fn event(change: &Change) -> Event {
    match change {
        Change::Add { name, peer_addr, learner } => Event::named(Action::MemberAdd, Some(name))
            .saying(&format!("at {peer_addr}{}", if *learner { ", as a learner" } else { "" })),
        Change::Promote { name } => Event::named(Action::MemberPromote, Some(name)),
        Change::Remove { name } => Event::named(Action::MemberRemove, Some(name)),
        Change::Lead { name } => Event::named(Action::MemberLead, name.as_deref()),
        Change::PreferRegion(region) => Event::named(Action::PreferRegion, region.as_deref()),
    }
}

async fn make(app: App, caller: Caller, format: Format, change: Change) -> Reply {
    app.catalog.confirm(&caller).await?;
    let moves_leader = matches!(change, Change::Lead { .. });
    let services = app.0.clone();
    // On a task of its own, so that a client which hangs up cannot keep its change out of the audit trail.
    let work = tokio::spawn(async move {
        let event = event(&change);
        if matches!(&change, Change::Remove { name } if name == services.store.name()) {
            // Afterwards this member can write nothing.
            let event = event
                .saying("asked of the member itself, and recorded before the outcome was known");
            let recorded = services.catalog.record(&event, &caller).await;
            return Ok((services.store.change(change).await?, recorded));
        }
        match services.store.change(change).await? {
            true => Ok((true, services.catalog.record(&event, &caller).await)),
            false => Ok((false, Ok(()))),
        }
    });
    let (changed, recorded) = work.await.map_err(Failure::internal)?.map_err(Failure::Change)?;
    let warnings: Vec<_> = recorded
        .inspect_err(|error| tracing::warn!(%error, "a change of the members is missing from the audit trail"))
        .err()
        .map(|error| format!("the change is made, but may be missing from the audit trail: {error}"))
        .into_iter()
        .collect();
    let leader = if moves_leader { app.store.status().await.leader } else { None };
    let outcome = Outcome { revision: app.store.view().revision, changed, ..Outcome::default() };
    Ok(written(format.reply(&ClusterChanged { changed, leader, warnings })?, &outcome, None))
}

/// Reserve a seat for a member
///
/// The process that joins under this name takes it. `serve --join` alone also adds a member.
#[utoipa::path(post, path = "/v1/members", tag = "cluster", request_body = NewMember, responses(
    (status = 200, description = "Added, or there already", body = ClusterChanged),
    (status = 409, description = "The name or the address is another member's"),
))]
pub async fn add_member(
    app: App,
    caller: Caller,
    Query(_, format): Query<NoParams>,
    ConfigurationWrite(_slot, body): ConfigurationWrite,
) -> Reply {
    let NewMember { name, peer_addr, learner } =
        small_body(&app, body, r#"{"name": NAME, "peer_addr": "HOST:PORT"}"#).await?;
    make(app, caller, format, Change::Add { name, peer_addr, learner }).await
}

/// Give a learner a vote
#[utoipa::path(post, path = "/v1/members/{name}/promote", tag = "cluster", params(("name" = String, Path)), responses(
    (status = 200, description = "It is a voter", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "It has not caught up, or the change would lose the quorum"),
))]
pub async fn promote_member(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    Query(_, format): Query<NoParams>,
    _admitted: ConfigurationWrite,
) -> Reply {
    make(app, caller, format, Change::Promote { name }).await
}

/// Remove a member, which then stops
#[utoipa::path(delete, path = "/v1/members/{name}", tag = "cluster", params(("name" = String, Path)), responses(
    (status = 200, description = "Removed", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "The change would lose the quorum"),
))]
pub async fn remove_member(
    app: App,
    caller: Caller,
    Path(name): Path<String>,
    Query(_, format): Query<NoParams>,
    _admitted: ConfigurationWrite,
) -> Reply {
    make(app, caller, format, Change::Remove { name }).await
}

/// Hand leadership to another voter
#[utoipa::path(post, path = "/v1/cluster/leader", tag = "cluster", request_body = Option<NewLeader>, responses(
    (status = 200, description = "It leads", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "It is not fit to lead, or lies outside the preferred region"),
))]
pub async fn move_leader(
    app: App,
    caller: Caller,
    Query(_, format): Query<NoParams>,
    ConfigurationWrite(_slot, body): ConfigurationWrite,
) -> Reply {
    let NewLeader { name } = small_body(&app, body, r#"{"name": NAME}"#).await?;
    make(app, caller, format, Change::Lead { name }).await
}

/// Set or clear the region in which the leader is kept
#[utoipa::path(patch, path = "/v1/cluster", tag = "cluster", request_body = ClusterSettings, responses(
    (status = 200, description = "Set, or unchanged", body = ClusterChanged),
    (status = 409, description = "The change is not possible as things stand"),
))]
pub async fn patch_cluster(
    app: App,
    caller: Caller,
    Query(_, format): Query<NoParams>,
    ConfigurationWrite(_slot, body): ConfigurationWrite,
) -> Reply {
    let ClusterSettings { preferred_region } =
        small_body(&app, body, r#"{"preferred_region": REGION or null}"#).await?;
    make(app, caller, format, Change::PreferRegion(preferred_region)).await
}
