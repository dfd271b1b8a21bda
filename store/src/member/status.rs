//! The status of this member, and of the cluster as it sees it.

use std::sync::atomic::Ordering::Relaxed;

use super::node::Node;
use crate::{
    Fill,
    format::{self as pb, MemberInfo},
    system_ms,
};

/// The only release that does not report which it is.
const FIRST_RELEASE: &str = "0.1.0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterStatus {
    /// Empty until this member has joined.
    pub id: String,
    /// `None` while this member is out of touch.
    pub leader: Option<String>,
    /// Sorted by name.
    pub members: Vec<MemberStatus>,
    pub epoch: u64,
    pub revision: u64,
    /// The cluster's version.
    pub version: u32,
    pub fill: Fill,
    pub preferred_region: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub name: String,
    pub role: Role,
    pub voter: bool,
    pub region: String,
    pub peer_addr: String,
    /// The last log index that it has applied.
    pub applied: Option<u64>,
    pub reachable: bool,
    /// It serves what it has, and takes no writes.
    pub disk_full: bool,
    /// `None` if it did not answer.
    pub release: Option<String>,
    /// The newest cluster version that it can apply; `None` if it has not been heard.
    pub version: Option<u32>,
    /// How far its clock is ahead of the cluster's.
    pub clock_skew_ms: Option<i64>,
    /// Why it and this member cannot read each other's checkpoints.
    pub key_fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Learner,
    Unreachable,
}

pub fn own(node: &Node) -> pb::Status {
    pb::Status {
        applied: *node.machine.applied.borrow(),
        region: node.config.region.clone(),
        disk_full: node.disk.is_full(),
        release: Some(env!("CARGO_PKG_VERSION").into()),
        retiring: node.retiring.load(Relaxed),
        time_ms: Some(system_ms()),
        keys: Some(node.folder.disk.keys.list()),
    }
}

/// Until the first command has set the cluster's quota, this member's own is shown.
pub fn fill(node: &Node) -> Fill {
    match node.machine.state() {
        state if state.epoch == 0 => Fill { quota: node.config.quota_bytes, ..state.fill() },
        state => state.fill(),
    }
}

/// The status of each other member that answers.
pub async fn poll_others(node: &Node) -> Vec<(u64, pb::Status)> {
    let others = node.directory.others();
    let replies = others.iter().zip(node.peers.probe_all(&others).await);
    replies.filter_map(|(member, reply)| Some((member.id, reply.ok()?))).collect()
}

/// Describes the cluster from the answers to [`poll_others`].
pub fn cluster(node: &Node, mut answers: Vec<(u64, pb::Status)>) -> ClusterStatus {
    answers.push((node.id, own(node)));
    let state = node.machine.state();
    let leader = node.leader.id().filter(|_| node.leader.in_touch());
    let voters = node.directory.voters();
    let describe = |member: &MemberInfo| {
        let answer = answers.iter().find(|(id, _)| *id == member.id).map(|(_, status)| status);
        // A change of voters shows once it is complete.
        let voter = match state.membership.voters.first() {
            Some(set) => set.ids.contains(&member.id),
            None => voters.iter().any(|voter| voter.id == member.id),
        };
        let recorded = state.members.get(&member.id).map(|row| &row.region);
        let region = answer.map(|status| &status.region).or(recorded);
        let other = Some(member.id).filter(|id| *id != node.id);
        let keys = answer.and_then(|status| status.keys.as_ref());
        MemberStatus {
            name: member.name.clone(),
            role: match answer {
                None => Role::Unreachable,
                Some(_) if leader == Some(member.id) => Role::Leader,
                Some(_) if voter => Role::Follower,
                Some(_) => Role::Learner,
            },
            voter,
            region: region.cloned().unwrap_or_default(),
            peer_addr: member.addr.clone(),
            applied: answer.and_then(|status| status.applied),
            reachable: answer.is_some(),
            disk_full: answer.is_some_and(|status| status.disk_full),
            release: answer
                .map(|status| status.release.as_deref().unwrap_or(FIRST_RELEASE).to_owned()),
            version: node.directory.newest_version_of(member.id),
            clock_skew_ms: answer.and_then(|_| node.machine.clock.skew_ms(other)),
            key_fault: keys
                .and_then(|keys| node.folder.disk.keys.conflict(&node.config.name, keys)),
        }
    };
    let mut members: Vec<_> = node.directory.all().iter().map(describe).collect();
    members.sort_by(|a, b| a.name.cmp(&b.name));
    let leading = members.iter().find(|member| member.role == Role::Leader);
    ClusterStatus {
        id: node.peers.cluster_id().into(),
        leader: leading.map(|member| member.name.clone()),
        members,
        epoch: state.epoch,
        revision: state.revision,
        version: state.version(),
        fill: fill(node),
        preferred_region: Some(state.preferred_region.clone()).filter(|region| !region.is_empty()),
    }
}
