//! Changing the members and the leader. Each change may be repeated, so none takes an idempotency key.

use chancery_api::cluster::{ClusterChanged, ClusterSettings, NewLeader, NewMember};
use chancery_api::common::NoParams;
use chancery_catalog::{Caller, Outcome};
use chancery_store::Change;
use serde::de::DeserializeOwned;

use crate::api::error::ApiError;
use crate::api::extract::{ConfigurationWrite, Path, Query, parse_small_body};
use crate::api::operations::membership;
use crate::api::reply::{Reply, mark_write};
use crate::api::state::App;

/// Add a member that has not started yet
///
/// The process that joins under this name becomes that member. `serve --join` alone also adds a member.
#[utoipa::path(post, path = "/v1/members", tag = "cluster", request_body = NewMember, responses(
    (status = 200, description = "Added, or there already", body = ClusterChanged),
    (status = 409, description = "The name or the address is another member's"),
))]
pub async fn add_member(app: App, request: ChangeRequest) -> Reply {
    let form = r#"{"name": NAME, "peer_addr": "HOST:PORT"}"#;
    let NewMember { name, peer_addr, learner } = parse_body(&app, &request, form).await?;
    apply(app, request, Change::Add { name, peer_addr, learner }).await
}

/// Give a learner a vote
#[utoipa::path(post, path = "/v1/members/{name}/promote", tag = "cluster", responses(
    (status = 200, description = "It is a voter", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "It has not caught up, or the change would lose the quorum"),
))]
pub async fn promote_member(app: App, Path(name): Path<String>, request: ChangeRequest) -> Reply {
    apply(app, request, Change::Promote { name }).await
}

/// Remove a member, which then stops
#[utoipa::path(delete, path = "/v1/members/{name}", tag = "cluster", responses(
    (status = 200, description = "Removed", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "The change would lose the quorum"),
))]
pub async fn remove_member(app: App, Path(name): Path<String>, request: ChangeRequest) -> Reply {
    apply(app, request, Change::Remove { name }).await
}

/// Hand leadership to another voter
#[utoipa::path(post, path = "/v1/cluster/leader", tag = "cluster", request_body = Option<NewLeader>, responses(
    (status = 200, description = "It is the leader", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "It is not healthy enough to lead, or lies outside the preferred region"),
))]
pub async fn move_leader(app: App, request: ChangeRequest) -> Reply {
    let NewLeader { name } = parse_body(&app, &request, r#"{"name": NAME}"#).await?;
    apply(app, request, Change::Lead { name }).await
}

/// Set or clear the region in which the leader is kept
#[utoipa::path(patch, path = "/v1/cluster", tag = "cluster", request_body = ClusterSettings, responses(
    (status = 200, description = "Set, or unchanged", body = ClusterChanged),
    (status = 409, description = "The change is not possible in the cluster's current state"),
))]
pub async fn patch_cluster(app: App, request: ChangeRequest) -> Reply {
    let ClusterSettings { preferred_region } =
        parse_body(&app, &request, r#"{"preferred_region": REGION or null}"#).await?;
    apply(app, request, Change::PreferRegion(preferred_region)).await
}

type ChangeRequest = (Caller, Query<NoParams>, ConfigurationWrite);

async fn parse_body<T: DeserializeOwned>(
    app: &App,
    (.., ConfigurationWrite(_, body)): &ChangeRequest,
    form: &str,
) -> Result<T, ApiError> {
    parse_small_body(app, body.clone(), form).await
}

async fn apply(app: App, request: ChangeRequest, change: Change) -> Reply {
    let (caller, Query(_, format), _admitted) = request;
    let body = membership::change(&app, caller, change).await?;
    let (revision, changed) = (app.store.view().revision, body.changed);
    let outcome = Outcome { revision, changed, ..Outcome::default() };
    Ok(mark_write(format.reply(&body)?, &outcome, None))
}
