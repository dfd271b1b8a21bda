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

/// A command, stamped by the leader with all that applying it may know of the world outside the log.
#[derive(Clone, PartialEq, Message)]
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
    pub members: Vec<Seat>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Voters {
    #[prost(uint64, repeated, tag = "1")]
    pub ids: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Seat {
    /// Never reused, not even for the same name.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub addr: String,
    /// The data folder that held this seat when the cluster formed (in a charter) or that joined to it, if any did.
    #[prost(string, tag = "4")]
    pub instance: String,
    /// It is not promoted unasked.
    #[prost(bool, tag = "5")]
    pub learner: bool,
}

/// The founding of a cluster. It never changes.
#[derive(Clone, PartialEq, Message)]
pub struct Charter {
    #[prost(string, tag = "1")]
    pub cluster: String,
    #[prost(message, repeated, tag = "2")]
    pub seats: Vec<Seat>,
    /// The log begins at a backup, and not with an entry that any founder could write.
    #[prost(bool, tag = "3")]
    pub restored: bool,
}

/// Who a data folder belongs to.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Drawn when the folder is created: it tells a wiped folder from the one before.
    #[prost(string, tag = "2")]
    pub instance: String,
    #[prost(uint64, tag = "3")]
    pub boot: u64,
    #[prost(uint64, tag = "4")]
    pub member: u64,
    /// Absent until the member has founded or joined a cluster.
    #[prost(message, optional, tag = "5")]
    pub charter: Option<Charter>,
    /// Its `--join` at the time.
    #[prost(string, repeated, tag = "6")]
    pub joined_through: Vec<String>,
    #[prost(bool, tag = "7")]
    pub removed: bool,
    /// It took the place of a folder that a running cluster still counts on.
    #[prost(bool, tag = "8")]
    pub wiped: bool,
}
