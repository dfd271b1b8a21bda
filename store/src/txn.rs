//! What writers send, and its bounds.

use std::collections::HashSet;

use bytes::Bytes;

use crate::{Idempotency, Key, NewVersion, Urgency, WriteError};

/// The most that one transaction may hold: bodies, names and metas together.
pub const MAX_TXN_BYTES: usize = 256 << 20;
const MAX_NAME_BYTES: usize = 64 << 10;
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 4 << 10;
const MAX_REPLY_BYTES: usize = 4 << 20;
/// Covers the tags, lengths and hashes that the log adds to one part of a transaction.
const FRAMING_BYTES: usize = 128;

/// Applies as a whole if all its conditions hold, and else not at all.
#[derive(Clone, Debug, Default)]
pub struct Txn {
    pub conditions: Vec<Condition>,
    pub ops: Vec<Op>,
    /// The time given to the versions that this makes.
    pub time_ms: u64,
    pub idempotency: Option<Idempotency>,
    pub urgency: Urgency,
}

/// Holds if the subject has that revision; `None` means that it is absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Record { key: Key, revision: Option<u64> },
    Item { key: Key, group: String, name: String, revision: Option<u64> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Creates the record if it is absent. A put equal to what is there changes nothing, and an edit that changes
    /// nothing makes no version and no revision. Of several mentions of one item the last put wins.
    ///
    /// An edit with a `version` must be the transaction's last edit of that record.
    Edit {
        key: Key,
        puts: Vec<Put>,
        removes: Vec<(String, String)>,
        meta: Option<Bytes>,
        version: Option<NewVersion>,
    },
    /// Removes the record with its history; its versions restart at 1.
    Delete { key: Key },
    /// Moves the record, if there is one, with its history and pins to the key `to`, and deletes what was there. The
    /// quota never refuses a transaction for it. Needs cluster version 2.
    Rename { key: Key, to: Key },
    /// Sets or clears a pin. A pinned version outlives the history limit.
    Pin { key: Key, label: String, version: Option<u64> },
    /// Adds a version to a record that has no content, if an earlier op of the transaction changed something. The
    /// record's history is then a bounded trail of changes. The quota never refuses a transaction for its notes.
    Note { key: Key, entry: NewVersion },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Put {
    pub group: String,
    pub name: String,
    pub body: Bytes,
    pub meta: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// The store's revision after the transaction.
    pub revision: u64,
    pub changed: bool,
    /// The versions that it made.
    pub versions: Vec<(Key, u64)>,
    /// The idempotency key was known, and this is the first transaction's result.
    pub replayed: bool,
    pub reply: Bytes,
}

impl Txn {
    /// Checks what can be checked without the store, and returns an upper bound of the size in the log.
    pub fn check(&self) -> Result<usize, WriteError> {
        let invalid = |key: &Key, why| Err(WriteError::Invalid(format!("{key} {why}")));
        let mut size = FRAMING_BYTES;
        for condition in &self.conditions {
            size += match condition {
                Condition::Record { key, .. } => names(&[&key.kind, &key.name])?,
                Condition::Item { key, group, name, .. } => {
                    names(&[&key.kind, &key.name, group, name])?
                }
            };
        }
        let (mut versioned, mut bodies) = (HashSet::new(), HashSet::new());
        for op in &self.ops {
            match op {
                Op::Edit { key, puts, removes, meta, version } => {
                    if versioned.contains(key) {
                        return invalid(key, "is edited again after its new version");
                    }
                    size += names(&[&key.kind, &key.name])? + meta.as_ref().map_or(0, Bytes::len);
                    for put in puts {
                        size += names(&[&put.group, &put.name])? + put.meta.len();
                        if bodies.insert(put.body.as_ptr_range()) {
                            size += put.body.len();
                        }
                    }
                    for (group, name) in removes {
                        size += names(&[group, name])?;
                    }
                    if let Some(version) = version {
                        size += version.hash.len() + version.author.len() + version.message.len();
                        versioned.insert(key);
                    }
                }
                Op::Delete { key } => {
                    size += names(&[&key.kind, &key.name])?;
                    versioned.remove(key);
                }
                Op::Rename { key, to } => {
                    size += names(&[&key.kind, &key.name, &to.kind, &to.name])?;
                    if key == to || versioned.contains(key) {
                        return invalid(key, "is renamed to itself, or after its new version");
                    }
                    versioned.remove(to);
                }
                Op::Note { key, entry } => {
                    if !versioned.insert(key) {
                        return invalid(key, "would get two new versions");
                    }
                    size += names(&[&key.kind, &key.name])?;
                    size += entry.hash.len() + entry.author.len() + entry.message.len();
                }
                Op::Pin { key, label, .. } => size += names(&[&key.kind, &key.name, label])?,
            }
        }
        if let Some(Idempotency { key, fingerprint, reply }) = &self.idempotency {
            size += at_most("the idempotency key", key.len(), MAX_IDEMPOTENCY_KEY_BYTES)?;
            size += at_most("the fingerprint", fingerprint.len(), MAX_IDEMPOTENCY_KEY_BYTES)?;
            size += at_most("the remembered reply", reply.len(), MAX_REPLY_BYTES)?;
        }
        at_most("the transaction", size, MAX_TXN_BYTES)
    }
}

fn names(names: &[&String]) -> Result<usize, WriteError> {
    names.iter().try_fold(FRAMING_BYTES, |sum, name| {
        Ok(sum + at_most("a name", name.len(), MAX_NAME_BYTES)?)
    })
}

fn at_most(what: &'static str, size: usize, limit: usize) -> Result<usize, WriteError> {
    if size > limit {
        Err(WriteError::TooLarge { what, size: size as u64, limit: limit as u64 })
    } else {
        Ok(size)
    }
}
