//! The replicated state and the step that applies a log entry to it.
//!
//! Nothing here does IO, or reads a clock or a local setting: members must agree on every outcome. All maps are
//! persistent, so a clone is a consistent cut at no cost. That is how a transaction is undone, and how a checkpoint is
//! written while applying goes on.

mod apply;
mod bodies;
mod digest;
mod edit;
mod history;
mod members;
mod prepare;
mod quota;
mod replies;
mod rows;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};

use self::{
    bodies::Body,
    history::History,
    replies::{Replies, Writer},
};
pub use self::{
    digest::StateHash,
    history::RecordSize,
    quota::Fill,
    rows::{Loader, RowId},
};
use crate::{BodyHash, Key, Record, View, format as pb};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub applied: Option<pb::LogId>,
    pub membership_id: Option<pb::LogId>,
    pub membership: Arc<pb::Membership>,
    pub epoch: u64,
    pub revision: u64,
    pub quota: u64,
    /// 0 for none.
    pub memory_quota: u64,
    /// The steady clock at the last command; 0 before cluster version 2.
    pub steady_ms: u64,
    /// As it is stored: 0 stands for 1.
    version: u32,
    /// Empty for none.
    pub preferred_region: String,
    pub usage: Usage,
    pub members: OrdMap<u64, pb::MemberRow>,
    records: OrdMap<Key, Arc<Record>>,
    histories: OrdMap<Key, History>,
    /// The records with more than two versions, by the size of their history.
    holders: OrdSet<(u64, Key)>,
    deleted: OrdMap<Key, u64>,
    deletion_order: OrdSet<(u64, Key)>,
    bodies: OrdMap<BodyHash, Body>,
    replies: Replies,
    writers: OrdMap<u64, Writer>,
}

/// Bytes that count against the quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub current: u64,
    /// What only history holds.
    pub history: u64,
    /// The bodies among that, which are not in memory.
    pub on_disk: u64,
}

impl Usage {
    pub fn total(self) -> u64 {
        self.current + self.history
    }
}

impl State {
    pub fn view(&self) -> View {
        View {
            epoch: self.epoch,
            revision: self.revision,
            version: self.version(),
            records: self.records.clone(),
            deleted: self.deleted.clone(),
        }
    }

    /// The cluster's version.
    pub fn version(&self) -> u32 {
        self.version.max(1)
    }

    pub fn applied_index(&self) -> Option<u64> {
        self.applied.map(|id| id.index)
    }
}

/// What a row costs beside its text. The cost functions decide outcomes, so they are part of the format.
const ROW_COST: usize = 64;

fn cost(key: &Key, bytes: usize) -> u64 {
    (ROW_COST + key.kind.len() + key.name.len() + bytes) as u64
}

fn item_cost(key: &Key, group: &str, name: &str, meta: &[u8]) -> u64 {
    cost(key, group.len() + name.len() + meta.len())
}

/// Without its items and versions.
fn record_cost(key: &Key, record: &Record) -> u64 {
    let labels = record.groups.keys().chain(record.pins.keys());
    cost(key, record.meta.len() + labels.map(|label| label.len() + 8).sum::<usize>())
}

/// Decoded fields are slices of a whole log entry, which the state must not keep alive.
fn detach(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
