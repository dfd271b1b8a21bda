//! What readers see.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use chancery_map::{Chunks, Named, SharedMap, Slot};
use data_encoding::HEXLOWER;
use derive_more::Display;
use imbl::OrdMap;
use prost::Message;
use sha2::{Digest, Sha256};

/// Names a record. Kinds are open-ended. The tags are part of the stored format.
#[derive(Clone, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
#[display("{}/{}", kind.escape_debug(), name.escape_debug())]
pub struct Key {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
}

impl Key {
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Key {
        Key { kind: kind.into(), name: name.into() }
    }
}

/// The SHA-256 of a body.
#[derive(Clone, Copy, derive_more::Debug, Default, Display, PartialEq, Eq, Hash)]
#[display("{}", HEXLOWER.encode(_0))]
#[debug("{}", HEXLOWER.encode(_0))]
pub struct BodyHash(pub [u8; 32]);

/// The order of the bytes. Maps of bodies compare hashes so often that a call of `memcmp` for each would show.
impl Ord for BodyHash {
    #[inline]
    fn cmp(&self, other: &BodyHash) -> std::cmp::Ordering {
        let start = |hash: &BodyHash| hash.0.first_chunk().copied().map(u64::from_be_bytes);
        start(self).cmp(&start(other)).then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for BodyHash {
    fn partial_cmp(&self, other: &BodyHash) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl BodyHash {
    pub fn of(body: &[u8]) -> BodyHash {
        BodyHash(Sha256::digest(body).into())
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<BodyHash> {
        bytes.try_into().ok().map(BodyHash)
    }

    pub(crate) fn to_bytes(self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }
}

/// The whole store at one revision, in memory.
///
/// Equal bodies share one allocation. Unchanged records and groups keep their nodes, so comparing two views costs what
/// changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The Unix time at which the cluster formed; 0 until this member has learnt it.
    pub epoch: u64,
    /// Counts the transactions that changed something.
    pub revision: u64,
    /// The cluster's version: every member can apply what it allows. It never falls.
    pub version: u32,
    pub records: OrdMap<Key, Arc<Record>>,
    /// The most recent deletions, with their revisions. Creating a record again removes its entry.
    pub deleted: OrdMap<Key, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// When anything in the record last changed, pins included.
    pub revision: u64,
    /// The revision that created it.
    pub created: u64,
    /// The latest version, if it has history.
    pub version: Option<VersionInfo>,
    pub meta: Bytes,
    pub groups: BTreeMap<String, Group>,
    /// Versions that outlive the history limit, by label.
    pub pins: BTreeMap<String, u64>,
}

impl Record {
    pub fn item(&self, group: &str, name: &str) -> Option<Item<'_>> {
        self.groups.get(group)?.items.get(name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// The last put or removal. An emptied group stays, so that this is not lost.
    pub revision: u64,
    pub items: Items,
}

pub type Items = SharedMap<Content>;

/// An item's content, and the revision at which its body or its meta last changed.
pub type Item<'a> = Slot<'a, Content>;

/// Records that hold the same item share one of these, and records with the same items share their index of them.
#[derive(Debug)]
pub struct Content {
    pub(crate) name: Arc<str>,
    pub hash: BodyHash,
    pub body: Bytes,
    pub meta: Bytes,
}

impl Content {
    pub fn new(name: Arc<str>, body: Bytes, meta: Bytes) -> Arc<Content> {
        Arc::new(Content { name, hash: BodyHash::of(&body), body, meta })
    }

    pub fn with_meta(&self, meta: Bytes) -> Arc<Content> {
        Arc::new(Content {
            name: self.name.clone(),
            hash: self.hash,
            body: self.body.clone(),
            meta,
        })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Content) -> bool {
        self.hash == other.hash && self.meta == other.meta
    }
}

impl Eq for Content {}

impl Named for Content {
    fn name(this: &Arc<Content>) -> &Arc<str> {
        &this.name
    }

    fn chunks() -> &'static Chunks<Content> {
        static CHUNKS: Chunks<Content> = Chunks::new(Default::default);
        &CHUNKS
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VersionInfo {
    pub version: u64,
    pub revision: u64,
    pub hash: String,
    pub author: String,
    pub message: String,
    pub time_ms: u64,
}
