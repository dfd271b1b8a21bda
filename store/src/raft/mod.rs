//! openraft's types, and their translation to and from ours.

pub mod log;
pub mod machine;
pub mod network;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, io};

use openraft::{EntryPayload, SnapshotPolicy, impls::leader_id_adv::LeaderId, type_config::alias};

use crate::{Config, OpenError, format as pb};

openraft::declare_raft_types!(pub Types: D = pb::Proposal, R = pb::Outcome, Node = pb::Seat);

pub type Raft = openraft::Raft<Types, machine::Handle>;
pub type LogId = openraft::LogId<LeaderId<u64, u64>>;
pub type Vote = openraft::Vote<LeaderId<u64, u64>>;
pub type Entry = openraft::Entry<LeaderId<u64, u64>, EntryPayload<pb::Proposal, Membership>>;
pub type Membership = openraft::Membership<u64, pb::Seat>;
pub type CheckpointMeta = alias::SnapshotMetaOf<Types>;
pub type Checkpoint = alias::SnapshotOf<Types, crate::disk::checkpoint::Checkpoint>;

pub fn settings(config: &Config) -> Result<openraft::Config, OpenError> {
    let election = config.election_timeout.as_millis() as u64;
    let settings = openraft::Config {
        cluster_name: "chancery".into(),
        heartbeat_interval: config.heartbeat.as_millis() as u64,
        // A follower waits for the maximum, which is the leader's lease, and then for a draw between the two.
        election_timeout_min: election * 6 / 10,
        election_timeout_max: election,
        // A member that was cut off must not depose a working leader when it returns.
        enable_pre_vote: Some(true),
        // A leader that resumed its term after losing an unsynced entry would give that entry's id to another.
        enable_leader_restore: Some(false),
        max_payload_entries: 4096,
        backoff: Some("100ms".into()),
        // A leader without a quorum falls silent for this long, or a follower that still hears it would never vote.
        quorum_loss_probe_interval: Some(election * 5 / 2),
        // Checkpoints and purges follow bytes, of which openraft knows nothing, so upkeep triggers them.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..Default::default()
    };
    settings.validate().map_err(|error| OpenError::Config(error.to_string()))
}

/// Runs blocking work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, OpenError> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(io::Error::other)
}

impl Eq for pb::Seat {}

impl fmt::Display for pb::Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.command.len())
    }
}

impl From<LogId> for pb::LogId {
    fn from(id: LogId) -> pb::LogId {
        pb::LogId { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<pb::LogId> for LogId {
    fn from(id: pb::LogId) -> LogId {
        LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl From<Vote> for pb::Vote {
    fn from(vote: Vote) -> pb::Vote {
        pb::Vote {
            term: vote.leader_id.term,
            leader: vote.leader_id.node_id,
            committed: vote.committed,
        }
    }
}

impl From<pb::Vote> for Vote {
    fn from(vote: pb::Vote) -> Vote {
        Vote {
            leader_id: LeaderId { term: vote.term, node_id: vote.leader },
            committed: vote.committed,
        }
    }
}

impl From<&Membership> for pb::Membership {
    fn from(membership: &Membership) -> pb::Membership {
        let voters = membership
            .get_joint_config()
            .iter()
            .map(|ids| pb::Voters { ids: ids.iter().copied().collect() });
        let members = membership.nodes().map(|(id, seat)| pb::Seat { id: *id, ..seat.clone() });
        pb::Membership { voters: voters.collect(), members: members.collect() }
    }
}

impl pb::Membership {
    pub fn to_raft(&self) -> io::Result<Membership> {
        if self.voters.is_empty() {
            return Ok(Membership::default());
        }
        let voters = self.voters.iter().map(|set| set.ids.iter().copied().collect()).collect();
        let members: BTreeMap<_, _> =
            self.members.iter().map(|it| (it.id, pb::Seat { id: 0, ..it.clone() })).collect();
        Membership::new(voters, members).map_err(io::Error::other)
    }
}

impl From<Entry> for pb::Entry {
    fn from(entry: Entry) -> pb::Entry {
        let payload = match entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(proposal) => Some(pb::Payload::Proposal(proposal)),
            EntryPayload::Membership(membership) => {
                Some(pb::Payload::Membership((&membership).into()))
            }
        };
        let format = match &payload {
            Some(pb::Payload::Proposal(proposal)) => proposal.version.max(1),
            _ => 1,
        };
        pb::Entry { format, id: entry.log_id.into(), payload }
    }
}

impl pb::Entry {
    pub fn into_raft(self) -> io::Result<Entry> {
        let payload = match self.payload {
            None => EntryPayload::Blank,
            Some(pb::Payload::Proposal(proposal)) => EntryPayload::Normal(proposal),
            Some(pb::Payload::Membership(membership)) => {
                EntryPayload::Membership(membership.to_raft()?)
            }
        };
        Ok(Entry { log_id: self.id.into(), payload })
    }
}

impl pb::HeadRow {
    pub fn to_raft(&self) -> io::Result<CheckpointMeta> {
        let last_membership = openraft::StoredMembership::new(
            self.membership_id.map(Into::into),
            self.membership.to_raft()?,
        );
        Ok(CheckpointMeta { last_log_id: self.applied.map(Into::into), last_membership })
    }
}
