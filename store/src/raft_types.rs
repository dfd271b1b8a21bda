//! openraft's types, and their conversion to and from those that are stored and sent.

use std::{collections::BTreeMap, io};

use openraft::{EntryPayload, impls::leader_id_adv::LeaderId, type_config::alias};

use crate::format as pb;

openraft::declare_raft_types!(pub Types: D = pb::Proposal, R = pb::Outcome, Node = pb::MemberInfo);

pub type LogId = openraft::LogId<LeaderId<u64, u64>>;
pub type Vote = openraft::Vote<LeaderId<u64, u64>>;
pub type Entry = openraft::Entry<LeaderId<u64, u64>, EntryPayload<pb::Proposal, Membership>>;
pub type Membership = openraft::Membership<u64, pb::MemberInfo>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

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
        let LeaderId { term, node_id } = vote.leader_id;
        pb::Vote { term, leader: node_id, committed: vote.committed }
    }
}

impl From<pb::Vote> for Vote {
    fn from(vote: pb::Vote) -> Vote {
        let leader_id = LeaderId { term: vote.term, node_id: vote.leader };
        Vote { leader_id, committed: vote.committed }
    }
}

impl From<&Membership> for pb::Membership {
    fn from(membership: &Membership) -> pb::Membership {
        let sets = membership.get_joint_config().iter();
        let voters = sets.map(|ids| pb::Voters { ids: ids.iter().copied().collect() });
        let members =
            membership.nodes().map(|(id, member)| pb::MemberInfo { id: *id, ..member.clone() });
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
            self.members.iter().cloned().map(pb::MemberInfo::keyed).collect();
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
    pub fn to_raft(&self) -> io::Result<SnapshotMeta> {
        let last_membership = openraft::StoredMembership::new(
            self.membership_id.map(Into::into),
            self.membership.to_raft()?,
        );
        Ok(SnapshotMeta { last_log_id: self.applied.map(Into::into), last_membership })
    }
}
