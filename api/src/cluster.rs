//! The cluster of replicas: its status, and changes of its members and leader.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::freeze::Freeze;
use crate::serde_util::text_as_in_json;
use crate::unknown::OrUnknown;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub id: String,
    /// A member's name; null when there is no leader, or this replica cannot reach it.
    pub leader: Option<String>,
    /// The member that answered.
    pub replica: String,
    pub members: Vec<Member>,
    pub epoch: u64,
    /// Counts changes to the whole store, as this replica has it.
    pub revision: u64,
    /// Decides which features can be used. It rises once every member's `version` is higher.
    #[serde(default)]
    #[schema(required)]
    pub version: u32,
    pub used_bytes: u64,
    /// The bytes used without history.
    #[serde(default)]
    #[schema(required)]
    pub current_bytes: u64,
    pub quota_bytes: u64,
    /// What current content and the index of history take in each replica's memory.
    #[serde(default)]
    #[schema(required)]
    pub memory_bytes: u64,
    /// Null until the cluster has version 2.
    pub memory_quota_bytes: Option<u64>,
    /// The region in which the leader is kept, while a healthy voter is there.
    pub preferred_region: Option<String>,
    pub regions: Vec<Region>,
    /// Whether a majority of the voters lies outside each region.
    pub survives_region_loss: bool,
    /// Why the cluster would not survive losing a region, and what to do.
    pub region_weakness: Option<String>,
    /// Null unless configuration is frozen.
    pub freeze: Option<Freeze>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberRole {
    Leader,
    Follower,
    Learner,
    Unreachable,
}
text_as_in_json!(MemberRole);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub name: String,
    /// `leader`, `follower`, `learner` or `unreachable`.
    #[schema(value_type = String)]
    pub role: OrUnknown<MemberRole>,
    pub region: String,
    /// The index of the last log entry that it has applied.
    pub applied: Option<u64>,
    pub voter: bool,
    pub reachable: bool,
    pub peer_addr: String,
    pub disk_full: bool,
    /// Its open xDS streams; null if it did not answer.
    pub streams: Option<usize>,
    /// Such as `0.2.0`; null if it did not answer.
    pub release: Option<String>,
    /// The newest cluster version that it can apply; null if this replica has not heard from it.
    pub version: Option<u32>,
    /// How far its clock is ahead of the cluster's; null if it did not say.
    pub clock_skew_ms: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MemberList {
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Region {
    /// Empty for the members that name none.
    pub name: String,
    pub voters: usize,
    pub learners: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StateHash {
    /// The member that answered.
    pub replica: String,
    pub epoch: u64,
    pub revision: u64,
    /// Equal on all members that are at this epoch and revision.
    pub hash: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    /// By replica, and then by lane: `partial` or `full`.
    pub replicas: BTreeMap<String, BTreeMap<String, Histogram>>,
    pub unreachable: Vec<String>,
}

/// The time from a commit reaching a replica to a proxy's ACK, over all resource types, since the replica started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Histogram {
    /// The buckets' upper bounds, in microseconds.
    pub bounds_us: Vec<u64>,
    /// How many took at most as long as each bound.
    pub within: Vec<u64>,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMember {
    pub name: String,
    /// The `HOST:PORT` at which the other members reach it.
    pub peer_addr: String,
    /// Leave it without a vote, instead of promoting it once it has caught up.
    #[serde(default)]
    pub learner: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLeader {
    /// By default any other healthy voter.
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterSettings {
    /// Null for none.
    // `deserialize_with` keeps serde from reading an absent field as null, which would clear the setting.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub preferred_region: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterChanged {
    /// False if there was nothing to change.
    pub changed: bool,
    /// After a move of the leader: the leader that this replica now knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    pub warnings: Vec<String>,
}
