//! The cluster as this replica sees it. None of these routes needs a quorum.

use chancery_api::cluster::{Cluster, Latency, Member, MemberList, MemberRole, StateHash};
use chancery_api::common::ReadParams;
use chancery_catalog::{Consistency, Error};
use chancery_store::{ClusterStatus, MemberStatus, Role};

use super::freeze::to_freeze;
use crate::api::extract::Query;
use crate::api::operations::cluster_health;
use crate::api::reply::Reply;
use crate::api::state::App;
use crate::peers::latency;

/// Show the cluster's members, leader and regions
#[utoipa::path(get, path = "/v1/cluster", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "The cluster as this replica sees it, with or without a quorum", body = Cluster),
))]
pub async fn get_cluster(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    let (status, members) = status_and_members(&app).await;
    let regions = cluster_health::regions(&status.members);
    let region_weakness = cluster_health::region_weakness(&regions);
    format.reply(&Cluster {
        warnings: cluster_health::warnings(&status, region_weakness.as_deref()),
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
        memory_quota_bytes: Some(status.fill.memory_quota).filter(|bytes| *bytes > 0),
        preferred_region: status.preferred_region,
        regions,
        survives_region_loss: region_weakness.is_none(),
        region_weakness,
        freeze: app.catalog.freeze().get(Consistency::Stale).await?.map(to_freeze),
    })
}

/// List the members by name
#[utoipa::path(get, path = "/v1/members", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "The members as this replica sees them, with or without a quorum", body = MemberList),
))]
pub async fn list_members(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    format.reply(&MemberList { members: status_and_members(&app).await.1 })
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

/// Read the push latency histograms of all replicas
#[utoipa::path(get, path = "/v1/cluster/latency", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "Counters that only rise while a replica runs; no quorum is needed", body = Latency),
))]
pub async fn get_latency(app: App, Query(_, format): Query<ReadParams>) -> Reply {
    format.reply(&latency::collect(&app.store).await)
}

async fn status_and_members(app: &App) -> (ClusterStatus, Vec<Member>) {
    let (status, streams) = tokio::join!(app.store.status(), app.fleet.streams());
    let member = |member: &MemberStatus| Member {
        name: member.name.clone(),
        role: match member.role {
            Role::Leader => MemberRole::Leader,
            Role::Follower => MemberRole::Follower,
            Role::Learner => MemberRole::Learner,
            Role::Unreachable => MemberRole::Unreachable,
        }
        .into(),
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
