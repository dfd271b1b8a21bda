//! How much of the quotas the state takes.

use crate::{Key, Record};

/// Bytes that count against the quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub current: u64,
    /// What only history holds.
    pub history: u64,
}

impl Usage {
    pub fn total(self) -> u64 {
        self.current + self.history
    }
}

/// The memory that the indexes take for one body, in the store and in its readers.
pub(super) const BODY_MEMORY: u64 = 512;

/// How full the store is, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fill {
    /// Current content and history.
    pub used: u64,
    /// Without history.
    pub current: u64,
    pub quota: u64,
    /// Current content, and the index of history.
    pub memory: u64,
    /// 0 before cluster version 2.
    pub memory_quota: u64,
}

/// What a row costs beside its text. The cost functions decide outcomes, so they are part of the format.
const ROW_COST: usize = 64;

pub(super) fn cost(key: &Key, bytes: usize) -> u64 {
    (ROW_COST + key.kind.len() + key.name.len() + bytes) as u64
}

pub(super) fn item_cost(key: &Key, group: &str, name: &str, meta: &[u8]) -> u64 {
    cost(key, group.len() + name.len() + meta.len())
}

/// Without its items and versions.
pub(super) fn record_cost(key: &Key, record: &Record) -> u64 {
    let labels = record.groups.keys().chain(record.pins.keys());
    cost(key, record.meta.len() + labels.map(|label| label.len() + 8).sum::<usize>())
}
