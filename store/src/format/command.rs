//! What a log entry asks of the state, and the answer.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};

use crate::{BodyHash, Key};

/// One request of one member. `member`, `boot` and `sequence` identify it, so that it applies at most once.
#[derive(Clone, PartialEq, Message)]
pub struct Command {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    /// Rises with every start of the member.
    #[prost(uint64, tag = "2")]
    pub boot: u64,
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    /// The member no longer waits for any request with a lower sequence.
    #[prost(uint64, tag = "4")]
    pub settled: u64,
    #[prost(oneof = "Action", tags = "5, 6, 7, 8, 9")]
    pub action: Option<Action>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Action {
    #[prost(message, tag = "5")]
    Txn(Txn),
    /// Binds a member id to a data folder, unless it is bound already.
    #[prost(message, tag = "6")]
    Admit(Admit),
    /// Records the sender's region.
    #[prost(string, tag = "7")]
    Announce(String),
    /// Sets the region in which the leader should be. Empty for none.
    #[prost(string, tag = "8")]
    Prefer(String),
    /// Needs cluster version 2.
    #[prost(message, tag = "9")]
    Part(Part),
}

impl Action {
    /// The bodies that come with it.
    pub fn bodies(&self) -> &[Body] {
        match self {
            Action::Txn(Txn { bodies, .. }) | Action::Part(Part { bodies, .. }) => bodies,
            _ => &[],
        }
    }
}

/// Some puts of a transaction that is still to come.
#[derive(Clone, PartialEq, Message)]
pub struct Part {
    /// One of the member's sequence numbers, which it settles when it gives the upload up.
    #[prost(uint64, tag = "1")]
    pub upload: u64,
    /// Counts from 0.
    #[prost(uint32, tag = "2")]
    pub number: u32,
    #[prost(message, repeated, tag = "3")]
    pub puts: Vec<Put>,
    #[prost(message, repeated, tag = "4")]
    pub bodies: Vec<Body>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Admit {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(string, tag = "2")]
    pub instance: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "2")]
    pub ops: Vec<Op>,
    #[prost(uint64, tag = "3")]
    pub time_ms: u64,
    #[prost(message, optional, tag = "4")]
    pub idempotency: Option<Idempotency>,
    /// Only the bodies that the writer did not find in the store.
    #[prost(message, repeated, tag = "5")]
    pub bodies: Vec<Body>,
    /// Ignored before cluster version 2.
    #[prost(enumeration = "Urgency", tag = "6")]
    pub urgency: i32,
    /// The upload that has its puts, or 0.
    #[prost(uint64, tag = "7")]
    pub upload: u64,
}

/// What a transaction may do when the store is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Urgency {
    Ordinary = 0,
    /// It may use a reserve of a sixteenth beyond each quota.
    Urgent = 1,
    /// No quota refuses it. For writes that cannot pile up.
    Vital = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Condition {
    #[prost(message, required, tag = "1")]
    pub key: Key,
    /// Absent for a condition on the whole record.
    #[prost(message, optional, tag = "2")]
    pub item: Option<ItemName>,
    #[prost(uint64, optional, tag = "3")]
    pub revision: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ItemName {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Op {
    #[prost(message, required, tag = "1")]
    pub key: Key,
    #[prost(oneof = "Change", tags = "2, 3, 4, 5, 6")]
    pub change: Option<Change>,
}

impl Op {
    pub fn edit(&self) -> Option<&Edit> {
        if let Some(Change::Edit(edit)) = &self.change { Some(edit) } else { None }
    }
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Change {
    #[prost(message, tag = "2")]
    Edit(Edit),
    #[prost(message, tag = "3")]
    Delete(()),
    #[prost(message, tag = "4")]
    Pin(Pin),
    #[prost(message, tag = "5")]
    Note(NewVersion),
    /// Holds the new key. Needs cluster version 2.
    #[prost(message, tag = "6")]
    Rename(Key),
}

#[derive(Clone, PartialEq, Message)]
pub struct Edit {
    #[prost(message, repeated, tag = "1")]
    pub puts: Vec<Put>,
    #[prost(message, repeated, tag = "2")]
    pub removes: Vec<ItemName>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub meta: Option<Bytes>,
    #[prost(message, optional, tag = "4")]
    pub version: Option<NewVersion>,
    /// How many of the upload's puts are its own. The edits take theirs in turn.
    #[prost(uint32, tag = "5")]
    pub uploaded: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub hash: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub meta: Bytes,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct NewVersion {
    #[prost(string, tag = "1")]
    pub hash: String,
    #[prost(string, tag = "2")]
    pub author: String,
    #[prost(string, tag = "3")]
    pub message: String,
    /// How many of the newest versions to keep, this one included.
    #[prost(uint32, tag = "4")]
    pub keep: u32,
    /// How many version numbers to leave out before this one. Needs cluster version 2.
    #[prost(uint64, tag = "5")]
    pub skip: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pin {
    #[prost(string, tag = "1")]
    pub label: String,
    #[prost(uint64, optional, tag = "2")]
    pub version: Option<u64>,
}

/// Makes a repeated transaction return the first one's result.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Idempotency {
    #[prost(string, tag = "1")]
    pub key: String,
    /// Tells a repeat from another request under the same key.
    #[prost(bytes = "bytes", tag = "2")]
    pub fingerprint: Bytes,
    /// Handed back in [`Committed::reply`](crate::Committed::reply).
    #[prost(bytes = "bytes", tag = "3")]
    pub reply: Bytes,
}

/// The envelope of a body, in the log and at rest.
#[derive(Clone, PartialEq, Message)]
pub struct Body {
    /// The hash of the unencrypted content.
    #[prost(bytes = "bytes", tag = "1")]
    pub hash: Bytes,
    /// 0: the content as it is. Format 1 has no other codec.
    #[prost(uint32, tag = "2")]
    pub codec: u32,
    /// Names the key that `data` is encrypted with. Empty if it is not, as in every command.
    #[prost(string, tag = "3")]
    pub key_id: String,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

impl Body {
    pub fn plain(hash: BodyHash, data: Bytes) -> Body {
        Body { hash: hash.to_bytes(), codec: 0, key_id: String::new(), data }
    }

    /// `None` if the content is encrypted or has an unknown codec.
    pub fn plain_content(&self) -> Option<(BodyHash, Bytes)> {
        let hash = BodyHash::parse(&self.hash)?;
        (self.codec == 0 && self.key_id.is_empty()).then(|| (hash, self.data.clone()))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    #[prost(enumeration = "Verdict", tag = "1")]
    pub verdict: i32,
    #[prost(uint64, tag = "2")]
    pub revision: u64,
    #[prost(bool, tag = "3")]
    pub changed: bool,
    #[prost(message, repeated, tag = "4")]
    pub versions: Vec<MadeVersion>,
    #[prost(bool, tag = "5")]
    pub replayed: bool,
    /// Only in a replay: the first writer has its own.
    #[prost(bytes = "bytes", tag = "6")]
    pub reply: Bytes,
    /// Why the transaction is invalid.
    #[prost(string, tag = "7")]
    pub detail: String,
    #[prost(uint64, tag = "8")]
    pub needed_bytes: u64,
    #[prost(uint64, tag = "9")]
    pub quota_bytes: u64,
}

impl Outcome {
    pub(crate) fn invalid(detail: impl Into<String>) -> Outcome {
        Outcome { detail: detail.into(), ..Verdict::Invalid.into() }
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Outcome {
        Outcome { verdict: verdict.into(), ..Outcome::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Verdict {
    /// The writer had already given this request up, so it was skipped.
    Abandoned = 0,
    Done = 1,
    Conflict = 2,
    KeyReused = 3,
    OverQuota = 4,
    Invalid = 5,
    /// A body that the writer left out, or its upload, has been removed from the store since.
    MissingBody = 6,
    OverMemoryQuota = 7,
}

#[derive(Clone, PartialEq, Message)]
pub struct MadeVersion {
    #[prost(message, required, tag = "1")]
    pub key: Key,
    #[prost(uint64, tag = "2")]
    pub version: u64,
}
