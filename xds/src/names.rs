//! Resource names, and sets of names that compare in constant time.

use std::sync::{Arc, LazyLock};

use chancery_map::SharedMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub type Name = Arc<str>;

pub const WILDCARD: &str = "*";

/// A hash that identifies a value within this process. The seed is secret, so a client cannot cause a collision on
/// purpose.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
    xxh3_64_with_seed(bytes, *SEED)
}

pub fn combine<const N: usize>(parts: [u64; N]) -> u64 {
    fingerprint(parts.map(u64::to_le_bytes).as_flattened())
}

/// A set of names. Its `id` is the sum of their fingerprints, so equal sets have equal ids whatever the order of
/// insertion.
#[derive(Clone, Debug, Default)]
pub struct NameSet {
    set: SharedMap<str>,
    id: u64,
    bytes: usize,
}

impl NameSet {
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn len(&self) -> usize {
        self.set.len()
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn contains(&self, name: &str) -> bool {
        self.set.contains_key(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.set.keys()
    }

    pub fn insert(&mut self, name: Name) {
        let (id, bytes) = (fingerprint(name.as_bytes()), name.len());
        if self.set.insert(name, 0).is_none() {
            self.id = self.id.wrapping_add(id);
            self.bytes += bytes;
        }
    }

    pub fn remove(&mut self, name: &str) -> bool {
        let removed = self.set.remove(name).is_some();
        if removed {
            self.id = self.id.wrapping_sub(fingerprint(name.as_bytes()));
            self.bytes -= name.len();
        }
        removed
    }

    /// The names that are in one set only.
    pub fn differences<'a>(&'a self, other: &'a NameSet) -> impl Iterator<Item = &'a Name> {
        self.set.changes(&other.set).map(|(name, ..)| name)
    }

    /// The same set, sharing memory with the other sets that have many of its names.
    pub fn shared(mut self) -> NameSet {
        self.set.share();
        self
    }
}

impl Extend<Name> for NameSet {
    fn extend<I: IntoIterator<Item = Name>>(&mut self, names: I) {
        names.into_iter().for_each(|name| self.insert(name));
    }
}

impl FromIterator<Name> for NameSet {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> NameSet {
        let mut set = NameSet::default();
        set.extend(names);
        set
    }
}
