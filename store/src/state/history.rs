//! Versions as deltas.
//!
//! An item is valid from its own revision until the one that superseded it, and a version consists of the items valid
//! at its revision. So a new version stores only the items that it replaced, and a superseded item is kept exactly as
//! long as some kept version falls within its span.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};

use super::{
    bodies::Bodies,
    usage::{cost, item_cost},
};
use crate::{BodyHash, Content, Group, Item, Key, Record, VersionInfo};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histories {
    pub(super) by_key: OrdMap<Key, History>,
    /// The records with more than two versions, by the size of their history.
    pub(super) by_size: OrdSet<(u64, Key)>,
    /// What all versions and superseded items cost, without their bodies.
    pub(super) row_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    /// How many of the newest versions are kept.
    pub keep: u32,
    /// What its versions and superseded items cost, with every body counted as its own.
    bytes: u64,
    pub versions: OrdMap<u64, Arc<Version>>,
    pub superseded: OrdMap<SupersededId, SupersededItem>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Version {
    pub info: VersionInfo,
    pub meta: Bytes,
    /// The groups that the record had, with their revisions.
    pub groups: Vec<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SupersededId {
    /// The revision that replaced or removed the item.
    pub superseded: u64,
    pub group: Arc<str>,
    pub name: Arc<str>,
}

/// An item that has been replaced or removed, and that a kept version still has.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SupersededItem {
    pub hash: BodyHash,
    pub meta: Bytes,
    pub revision: u64,
}

impl From<Item<'_>> for SupersededItem {
    fn from(item: Item<'_>) -> SupersededItem {
        SupersededItem { hash: item.hash, meta: item.meta.clone(), revision: item.revision }
    }
}

/// What one version of a record holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordSize {
    pub items: u64,
    pub bytes: u64,
    /// The size of its largest body.
    pub largest: u64,
}

impl RecordSize {
    pub(super) fn add(&mut self, body: u64) {
        (self.bytes, self.largest) = (self.bytes + body, self.largest.max(body));
    }
}

impl History {
    /// The record as that version left it. `record` is its current form, whose pins are kept.
    pub fn record_at<E>(
        &self,
        record: &Record,
        version: u64,
        mut fetch: impl FnMut(&BodyHash) -> Result<Bytes, E>,
    ) -> Result<Option<Record>, E> {
        let Some(version) = self.versions.get(&version) else { return Ok(None) };
        let at = version.info.revision;
        let mut groups = BTreeMap::new();
        for (name, revision) in &version.groups {
            let current = record.groups.get(name).cloned().unwrap_or_default();
            let mut items = current.items.clone();
            if current.revision > at {
                for (name, _) in current.items.iter().filter(|(_, item)| item.revision > at) {
                    items.remove(name);
                }
            }
            groups.insert(name.clone(), Group { revision: *revision, items });
        }
        for (id, item) in self.superseded_after(at).filter(|(_, item)| item.revision <= at) {
            let body = fetch(&item.hash)?;
            let content =
                Content { name: id.name.clone(), hash: item.hash, body, meta: item.meta.clone() };
            let group = groups.entry(id.group.to_string()).or_default();
            group.items.insert(Arc::new(content), item.revision);
        }
        Ok(Some(Record {
            revision: at,
            created: record.created,
            version: Some(version.info.clone()),
            meta: version.meta.clone(),
            groups,
            pins: record.pins.clone(),
        }))
    }

    fn superseded_after(
        &self,
        revision: u64,
    ) -> impl Iterator<Item = (&SupersededId, &SupersededItem)> {
        let superseded = revision.saturating_add(1);
        self.superseded.range(SupersededId { superseded, group: "".into(), name: "".into() }..)
    }
}

impl Version {
    pub fn cost(&self, key: &Key) -> u64 {
        let text = self.info.hash.len() + self.info.author.len() + self.info.message.len();
        let groups: usize = self.groups.iter().map(|(name, _)| name.len() + 8).sum();
        cost(key, text + self.meta.len() + groups)
    }
}

impl Histories {
    /// Newest first.
    pub fn versions(&self, key: &Key, before: Option<u64>, limit: usize) -> Vec<VersionInfo> {
        let Some(history) = self.by_key.get(key) else { return Vec::new() };
        let range = (Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded));
        let newest_first = history.versions.range::<_, u64>(range).rev();
        newest_first.take(limit).map(|(_, version)| version.info.clone()).collect()
    }

    pub(super) fn add_version(&mut self, key: &Key, version: Version) {
        self.row_bytes += version.cost(key);
        self.change(key, |history| {
            history.bytes += version.cost(key);
            history.versions.insert(version.info.version, Arc::new(version));
        });
    }

    pub(super) fn add_superseded(
        &mut self,
        bodies: &mut Bodies,
        key: &Key,
        id: SupersededId,
        item: SupersededItem,
        size: u64,
    ) {
        let cost = item_cost(key, &id.group, &id.name, &item.meta);
        self.row_bytes += cost;
        bodies.recount(item.hash, |body| {
            body.superseded += 1;
            body.size = size;
        });
        self.change(key, |history| {
            history.bytes += cost + size;
            history.superseded.insert(id, item);
        });
    }

    pub(super) fn remove(&mut self, bodies: &mut Bodies, key: &Key) {
        let Some(history) = self.by_key.remove(key) else { return };
        self.by_size.remove(&(history.bytes, key.clone()));
        self.row_bytes -= history.versions.values().map(|version| version.cost(key)).sum::<u64>();
        for (id, item) in &history.superseded {
            self.release(bodies, item_cost(key, &id.group, &id.name, &item.meta), item.hash);
        }
    }

    /// `to` must have no history.
    pub(super) fn rename(&mut self, from: &Key, to: &Key) {
        let Some(mut history) = self.by_key.remove(from) else { return };
        self.by_size.remove(&(history.bytes, from.clone()));
        // Every row holds its key.
        let rows = (history.versions.len() + history.superseded.len()) as u64;
        let renamed = |bytes: u64| bytes + rows * cost(to, 0) - rows * cost(from, 0);
        (self.row_bytes, history.bytes) = (renamed(self.row_bytes), renamed(history.bytes));
        self.change(to, |empty| *empty = history);
    }

    pub(super) fn drop_version(&mut self, bodies: &mut Bodies, key: &Key, number: u64) {
        let Some(history) = self.by_key.get(key) else { return };
        let Some(version) = history.versions.get(&number).cloned() else { return };
        let revision = |(_, version): (_, &Arc<Version>)| version.info.revision;
        let older = history.versions.range(..number).next_back().map_or(0, revision);
        let newer = history.versions.range(number + 1..).next().map_or(u64::MAX, revision);
        let unneeded: Vec<_> = history
            .superseded_after(version.info.revision)
            .take_while(|(id, _)| id.superseded <= newer)
            .filter(|(_, item)| item.revision > older)
            .map(|(id, item)| {
                (id.clone(), item_cost(key, &id.group, &id.name, &item.meta), item.hash)
            })
            .collect();
        self.row_bytes -= version.cost(key);
        let freed: u64 =
            unneeded.iter().map(|(_, cost, hash)| self.release(bodies, *cost, *hash)).sum();
        self.change(key, |history| {
            history.bytes -= version.cost(key) + freed;
            history.versions.remove(&number);
            for (id, ..) in &unneeded {
                history.superseded.remove(id);
            }
        });
    }

    /// Changes one history, and keeps `by_size` in step.
    fn change(&mut self, key: &Key, change: impl FnOnce(&mut History)) {
        let history = self.by_key.entry(key.clone()).or_default();
        if history.versions.len() > 2 {
            self.by_size.remove(&(history.bytes, key.clone()));
        }
        change(history);
        if history.versions.len() > 2 {
            self.by_size.insert((history.bytes, key.clone()));
        }
    }

    /// Returns what the item had added to its record's history.
    fn release(&mut self, bodies: &mut Bodies, cost: u64, hash: BodyHash) -> u64 {
        let size = bodies.size(&hash);
        self.row_bytes -= cost;
        bodies.recount(hash, |body| body.superseded -= 1);
        cost + size
    }
}
