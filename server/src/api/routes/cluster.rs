//! The cluster as this replica sees it. None of this needs a quorum.

use chancery_store::{ClusterStatus, MemberStatus};
use serde::Serialize;
use utoipa::ToSchema;

use super::extract::{Query, ReadParams};
use super::freeze::Freeze;
use super::regions::{self, Region};
use super::reply::Reply;
use super::{App, Services};
use crate::catalog::{Consistency, Error};

#[derive(Serialize, ToSchema)]
struct Cluster {
    id: String,
    /// A member's name; null when there is none, or this replica has lost touch with it.
    leader: Option<String>,
    /// The member that answered.
    replica: String,
    members: Vec<Member>,
    epoch: u64,
    /// Counts changes to the whole store, as this replica has it.
    revision: u64,
    /// Decides which features can be used. It rises once every member's `version` is higher.
    version: u32,
    used_bytes: u64,
    /// Without history.
    current_bytes: u64,
    quota_bytes: u64,
    /// What current content and the index of history take in each replica's memory.
    memory_bytes: u64,
    /// Null until the cluster has version 2.
    memory_quota_bytes: Option<u64>,
    /// Where the leader is kept, while a voter there is fit to lead.
    preferred_region: Option<String>,
    regions: Vec<Region>,
    /// Whether a majority of the voters lies outside each region.
    survives_region_loss: bool,
    /// Why it does not, and what to do.
    region_weakness: Option<String>,
    /// Null unless configuration is frozen.
    freeze: Option<Freeze>,
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Member {
    name: String,
    /// `leader`, `follower`, `learner` or `unreachable`.
    role: &'static str,
    region: String,
    /// The index of the last log entry that it has applied.
    applied: Option<u64>,
    voter: bool,
    reachable: bool,
    peer_addr: String,
    disk_full: bool,
    /// Its open xDS streams; null if it did not answer.
    streams: Option<usize>,
    /// Such as `0.2.0`; null if it did not answer.
    release: Option<String>,
    /// The newest cluster version that it can apply; null if this replica has not heard from it.
    version: Option<u32>,
    /// How far its clock is ahead of the cluster's; null if it did not say.
    clock_skew_ms: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct MemberList {
    members: Vec<Member>,
}

#[derive(Serialize, ToSchema)]
struct StateHash {
    /// The member that answered.
    replica: String,
    epoch: u64,
    revision: u64,
    /// Equal on all members that are at this epoch and revision.
    hash: String,
}

async fn survey(app: &Services) -> (ClusterStatus, Vec<Member>) {
    let (status, streams) = tokio::join!(app.store.status(), app.fleet.streams());
    let member = |member: &MemberStatus| Member {
        name: member.name.clone(),
        role: member.role.as_str(),
        region: member.region.clone(),
        applied: member.applied,
        voter: member.voter,
        reachable: member.reachable,
        peer_addr: member.peer_addr.clone(),
        disk_full: member.disk_full,
        streams: streams.get(&member.name).copied(),
        release: member.release.clone(),
        version: member.version,
        clock_skew_ms: member.clock_skew_ms,
    };
    let members = status.members.iter().map(member).collect();
    (status, members)
}

/// Show the cluster's members, leader and regions
#[utoipa::path(get, path = "/v1/cluster", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "The cluster as this replica sees it, with or without a quorum", body = Cluster),
))]
pub async fn get_cluster(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    let (status, members) = survey(&app).await;
    let regions = regions::regions(&status.members);
    let region_weakness = regions::weakness(&regions);
    format.reply(&Cluster {
        warnings: regions::warnings(&status, region_weakness.as_deref()),
        id: status.id,
        leader: status.leader,
        replica: app.store.name().to_owned(),
        members,
        epoch: status.epoch,
        revision: status.revision,
        version: status.version,
        used_bytes: status.fill.used,
        current_bytes: status.fill.current,
        quota_bytes: status.fill.quota,
        memory_bytes: status.fill.memory,
        memory_quota_bytes: Some(status.fill.memory_quota).filter(|it| *it > 0),
        preferred_region: status.preferred_region,
        regions,
        survives_region_loss: region_weakness.is_none(),
        region_weakness,
        freeze: app.catalog.frozen(Consistency::Stale).await?.map(Freeze::from),
    })
}

/// List the members by name
#[utoipa::path(get, path = "/v1/members", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "The members as this replica sees them, with or without a quorum", body = MemberList),
))]
pub async fn list_members(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    format.reply(&MemberList { members: survey(&app).await.1 })
}

/// Hash this replica's whole replicated state
#[utoipa::path(get, path = "/v1/cluster/hash", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "The hash, with or without a quorum", body = StateHash),
))]
pub async fn get_state_hash(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    let chancery_store::StateHash { epoch, revision, hash } =
        app.store.state_hash().await.map_err(Error::from)?;
    format.reply(&StateHash { replica: app.store.name().to_owned(), epoch, revision, hash })
}
