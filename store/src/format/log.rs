//! Raft's log, and a member's identity.

use bytes::Bytes;
use prost::{Message, Oneof};

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct LogId {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub leader: u64,
    #[prost(uint64, tag = "3")]
    pub index: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Vote {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub leader: u64,
    #[prost(bool, tag = "3")]
    pub committed: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(message, required, tag = "2")]
    pub id: LogId,
    /// Absent in the entry with which a leader opens its term.
    #[prost(oneof = "Payload", tags = "3, 4")]
    pub payload: Option<Payload>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Payload {
    #[prost(message, tag = "3")]
    Proposal(Proposal),
    #[prost(message, tag = "4")]
    Membership(Membership),
}

/// A command, with the leader's stamp: the times and settings that applying it may use.
#[derive(Clone, PartialEq, Message, derive_more::Display)]
#[display("a command of {} bytes", command.len())]
pub struct Proposal {
    #[prost(uint64, tag = "1")]
    pub time_ms: u64,
    #[prost(uint64, tag = "2")]
    pub quota_bytes: u64,
    /// An encoded [`super::Command`].
    #[prost(bytes = "bytes", tag = "3")]
    pub command: Bytes,
    /// Only in the log's files: names the key that `command` is encrypted with.
    #[prost(string, tag = "4")]
    pub key_id: String,
    /// The cluster's version is at least this from here on. Absent in version 1.
    #[prost(uint32, tag = "5")]
    pub version: u32,
    /// Absent in version 1.
    #[prost(uint64, tag = "6")]
    pub memory_quota_bytes: u64,
    /// The cluster's steady clock. Absent in version 1.
    #[prost(uint64, tag = "7")]
    pub steady_ms: u64,
}

impl Proposal {
    /// The time by which ages are measured.
    pub fn age_ms(&self) -> u64 {
        if self.steady_ms > 0 { self.steady_ms } else { self.time_ms }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Membership {
    /// Two sets during a change of voters, else one.
    #[prost(message, repeated, tag = "1")]
    pub voters: Vec<Voters>,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<MemberInfo>,
}

impl Membership {
    pub fn member(&self, id: u64) -> Option<&MemberInfo> {
        self.members.iter().find(|member| member.id == id)
    }

    /// During a change of voters, this is true of the old and the new ones.
    pub fn is_voter(&self, id: u64) -> bool {
        self.voters.iter().any(|set| set.ids.contains(&id))
    }

    pub fn voting_members(&self) -> Vec<&MemberInfo> {
        self.members.iter().filter(|member| self.is_voter(member.id)).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Voters {
    #[prost(uint64, repeated, tag = "1")]
    pub ids: Vec<u64>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct MemberInfo {
    /// Never reused, not even for the same name.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub addr: String,
    /// The instance id of the data folder that founded or joined the cluster as this member. Empty if none has.
    #[prost(string, tag = "4")]
    pub instance: String,
    /// The member is promoted only on request.
    #[prost(bool, tag = "5")]
    pub learner: bool,
}

impl MemberInfo {
    /// Raft keeps a member's id as its key, and not in the value.
    pub fn keyed(self) -> (u64, MemberInfo) {
        (self.id, MemberInfo { id: 0, ..self })
    }
}

/// What is fixed when a cluster forms. It never changes.
#[derive(Clone, PartialEq, Message)]
pub struct ClusterIdentity {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, repeated, tag = "2")]
    pub founders: Vec<MemberInfo>,
    /// The log begins at a backup, and not with an entry that any founder could write.
    #[prost(bool, tag = "3")]
    pub restored: bool,
}

impl ClusterIdentity {
    pub fn founder(&self, id: u64) -> Option<&MemberInfo> {
        self.founders.iter().find(|founder| founder.id == id)
    }
}

/// Who a data folder belongs to.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    #[prost(string, tag = "1")]
    pub name: String,
    /// A random id, drawn when the folder is created. It tells a wiped folder from the one before.
    #[prost(string, tag = "2")]
    pub instance: String,
    #[prost(uint64, tag = "3")]
    pub boot: u64,
    #[prost(uint64, tag = "4")]
    pub member: u64,
    /// Absent until the member has founded or joined a cluster.
    #[prost(message, optional, tag = "5")]
    pub cluster: Option<ClusterIdentity>,
    /// The `--join` addresses with which the member joined.
    #[prost(string, repeated, tag = "6")]
    pub joined_through: Vec<String>,
    #[prost(bool, tag = "7")]
    pub removed: bool,
    /// This folder replaced one that a running cluster still counts on.
    #[prost(bool, tag = "8")]
    pub wiped: bool,
}
