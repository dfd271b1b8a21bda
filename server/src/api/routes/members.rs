//! Changing the members and the leader. Each change may be repeated, so none takes an idempotency key.

use chancery_api::cluster::{ClusterChanged, ClusterSettings, NewLeader, NewMember};
use chancery_api::common::NoParams;
use chancery_catalog::{Caller, Outcome};
use chancery_store::Change;

use crate::api::extract::{ConfigurationWrite, Path, Query, parse_small_body};
use crate::api::operations::membership;
use crate::api::reply::{Format, Reply, mark_write};
use crate::api::state::App;

/// Add a member that has not started yet
///
/// The process that joins under this name becomes that member. `serve --join` alone also adds a member.
#[utoipa::path(post, path = "/v1/members", tag = "cluster", request_body = NewMember, responses(
    (status = 200, description = "Added, or there already", body = ClusterChanged),
    (status = 409, description = "The name or the address is another member's"),
))]
pub async fn add_member(
    app: App,
    caller: Caller,
    Query(_, format): Query<NoParams>,
    ConfigurationWrite(_permit, body): ConfigurationWrite,
) -> Reply {
    let NewMember { name, peer_addr, learner } =
        parse_small_body(&app, body, r#"{"name": NAME, "peer_addr": "HOST:PORT"}"#).await?;
    apply(app, caller, format, Change::Add { name, peer_addr, learner }).await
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
    apply(app, caller, format, Change::Promote { name }).await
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
    apply(app, caller, format, Change::Remove { name }).await
}

/// Hand leadership to another voter
#[utoipa::path(post, path = "/v1/cluster/leader", tag = "cluster", request_body = Option<NewLeader>, responses(
    (status = 200, description = "It is the leader", body = ClusterChanged),
    (status = 404, description = "No such member"),
    (status = 409, description = "It is not healthy enough to lead, or lies outside the preferred region"),
))]
pub async fn move_leader(
    app: App,
    caller: Caller,
    Query(_, format): Query<NoParams>,
    ConfigurationWrite(_permit, body): ConfigurationWrite,
) -> Reply {
    let NewLeader { name } = parse_small_body(&app, body, r#"{"name": NAME}"#).await?;
    apply(app, caller, format, Change::Lead { name }).await
}

/// Set or clear the region in which the leader is kept
#[utoipa::path(patch, path = "/v1/cluster", tag = "cluster", request_body = ClusterSettings, responses(
    (status = 200, description = "Set, or unchanged", body = ClusterChanged),
    (status = 409, description = "The change is not possible in the cluster's current state"),
))]
pub async fn patch_cluster(
    app: App,
    caller: Caller,
    Query(_, format): Query<NoParams>,
    ConfigurationWrite(_permit, body): ConfigurationWrite,
) -> Reply {
    let ClusterSettings { preferred_region } =
        parse_small_body(&app, body, r#"{"preferred_region": REGION or null}"#).await?;
    apply(app, caller, format, Change::PreferRegion(preferred_region)).await
}

async fn apply(app: App, caller: Caller, format: Format, change: Change) -> Reply {
    let body = membership::change(&app, caller, change).await?;
    let outcome = Outcome {
        revision: app.store.view().revision,
        changed: body.changed,
        ..Outcome::default()
    };
    Ok(mark_write(format.reply(&body)?, &outcome, None))
}
