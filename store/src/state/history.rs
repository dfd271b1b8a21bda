//! Versions as deltas.
//!
//! An item is valid from its own revision until the one that superseded it, and a version consists of the items valid
//! at its revision. So a new version stores only what it displaced, and a superseded item is kept exactly as long as
//! some kept version falls within its span.

use std::{collections::BTreeMap, convert::Infallible, ops::Bound, sync::Arc};

use bytes::Bytes;
use imbl::OrdMap;

use super::{State, cost, item_cost};
use crate::{BodyHash, Content, Group, Item, Key, Record, VersionInfo};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    pub keep: u32,
    /// What its versions and superseded items cost, with every body counted as its own.
    bytes: u64,
    pub versions: OrdMap<u64, Arc<Version>>,
    pub past: OrdMap<PastId, Past>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Version {
    pub info: VersionInfo,
    pub meta: Bytes,
    /// The groups that the record had, with their revisions.
    pub groups: Vec<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PastId {
    pub superseded: u64,
    pub group: Arc<str>,
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Past {
    pub hash: BodyHash,
    pub meta: Bytes,
    pub revision: u64,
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
    fn add(&mut self, body: u64) {
        (self.bytes, self.largest) = (self.bytes + body, self.largest.max(body));
    }
}

impl History {
    fn superseded_after(&self, revision: u64) -> impl Iterator<Item = (&PastId, &Past)> {
        self.past.range(
            PastId { superseded: revision.saturating_add(1), group: "".into(), name: "".into() }..,
        )
    }
}

impl Version {
    pub fn cost(&self, key: &Key) -> u64 {
        let text = self.info.hash.len() + self.info.author.len() + self.info.message.len();
        cost(
            key,
            text + self.meta.len()
                + self.groups.iter().map(|(name, _)| name.len() + 8).sum::<usize>(),
        )
    }
}

impl State {
    /// Newest first.
    pub fn history(&self, key: &Key, before: Option<u64>, limit: usize) -> Vec<VersionInfo> {
        let Some(history) = self.histories.get(key) else { return Vec::new() };
        let range = (Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded));
        history
            .versions
            .range::<_, u64>(range)
            .rev()
            .take(limit)
            .map(|(_, version)| version.info.clone())
            .collect()
    }

    /// The record as that version left it, with today's pins. `fetch` supplies bodies that only history holds.
    pub fn record_at<E>(
        &self,
        key: &Key,
        version: u64,
        mut fetch: impl FnMut(&BodyHash) -> Result<Bytes, E>,
    ) -> Result<Option<Record>, E> {
        let (Some(record), Some(history)) = (self.records.get(key), self.histories.get(key)) else {
            return Ok(None);
        };
        let Some(version) = history.versions.get(&version) else { return Ok(None) };
        let at = version.info.revision;
        let mut groups = BTreeMap::new();
        for (name, revision) in &version.groups {
            let mut items = OrdMap::new();
            if let Some(now) = record.groups.get(name) {
                items = now.items.clone();
                if now.revision > at {
                    for (name, _) in now.items.iter().filter(|(_, item)| item.revision > at) {
                        items.remove(name);
                    }
                }
            }
            groups.insert(name.clone(), Group { revision: *revision, items });
        }
        for (id, past) in history.superseded_after(at).filter(|(_, past)| past.revision <= at) {
            let body =
                self.body_in_memory(&past.hash).cloned().map_or_else(|| fetch(&past.hash), Ok)?;
            let content =
                Content { name: id.name.clone(), hash: past.hash, body, meta: past.meta.clone() };
            let item = Item { content: Arc::new(content), revision: past.revision };
            groups.entry(id.group.to_string()).or_default().items.insert(id.name.clone(), item);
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

    /// Reads no body.
    pub fn size_at(&self, key: &Key, version: u64) -> Option<RecordSize> {
        let mut size = RecordSize::default();
        let Ok(record) = self.record_at(key, version, |hash| {
            size.add(self.body_size(hash));
            Ok::<_, Infallible>(Bytes::new())
        });
        for item in record?.groups.values().flat_map(|group| group.items.values()) {
            size.items += 1;
            size.add(item.body.len() as u64);
        }
        Some(size)
    }

    pub(super) fn add_version(&mut self, key: &Key, version: Version) {
        self.usage.history += version.cost(key);
        self.change_history(key, |history| {
            history.bytes += version.cost(key);
            history.versions.insert(version.info.version, Arc::new(version));
        });
    }

    pub(super) fn add_past(&mut self, key: &Key, id: PastId, past: Past, size: u64) {
        let cost = item_cost(key, &id.group, &id.name, &past.meta);
        self.usage.history += cost;
        self.recount(past.hash, |body| {
            body.past += 1;
            body.size = size;
        });
        self.change_history(key, |history| {
            history.bytes += cost + size;
            history.past.insert(id, past);
        });
    }

    /// Drops the unpinned versions beyond the record's limit.
    pub(super) fn trim(&mut self, key: &Key) {
        let Some(history) = self.histories.get(key) else { return };
        let latest = history.versions.get_max().map_or(0, |(number, _)| *number);
        let beyond = history.versions.range(..=latest.saturating_sub(history.keep.max(1).into()));
        let doomed: Vec<u64> =
            beyond.map(|(number, _)| *number).filter(|n| !self.is_pinned(key, *n)).collect();
        for number in doomed {
            self.drop_version(key, number);
        }
    }

    pub(super) fn drop_history(&mut self, key: &Key) {
        let Some(history) = self.histories.remove(key) else { return };
        self.holders.remove(&(history.bytes, key.clone()));
        self.usage.history -= history.versions.values().map(|it| it.cost(key)).sum::<u64>();
        for (id, past) in &history.past {
            self.release_past(key, id, past);
        }
    }

    /// `to` must have no history.
    pub(super) fn rename_history(&mut self, from: &Key, to: &Key) {
        let Some(mut history) = self.histories.remove(from) else { return };
        self.holders.remove(&(history.bytes, from.clone()));
        // Every row holds its key.
        let rows = (history.versions.len() + history.past.len()) as u64;
        let renamed = |bytes: u64| bytes + rows * cost(to, 0) - rows * cost(from, 0);
        (self.usage.history, history.bytes) = (renamed(self.usage.history), renamed(history.bytes));
        self.change_history(to, |empty| *empty = history);
    }

    pub(super) fn is_pinned(&self, key: &Key, version: u64) -> bool {
        self.records
            .get(key)
            .is_some_and(|record| record.pins.values().any(|pinned| *pinned == version))
    }

    pub(super) fn drop_version(&mut self, key: &Key, number: u64) {
        let Some(history) = self.histories.get(key) else { return };
        let Some(version) = history.versions.get(&number).cloned() else { return };
        let revision = |(_, version): (_, &Arc<Version>)| version.info.revision;
        let older = history.versions.range(..number).next_back().map_or(0, revision);
        let newer = history.versions.range(number + 1..).next().map_or(u64::MAX, revision);
        let unneeded: Vec<(PastId, Past)> = history
            .superseded_after(version.info.revision)
            .take_while(|(id, _)| id.superseded <= newer)
            .filter(|(_, past)| past.revision > older)
            .map(|(id, past)| (id.clone(), past.clone()))
            .collect();
        self.usage.history -= version.cost(key);
        let freed: u64 = unneeded.iter().map(|(id, past)| self.release_past(key, id, past)).sum();
        self.change_history(key, |history| {
            history.bytes -= version.cost(key) + freed;
            history.versions.remove(&number);
            for (id, _) in &unneeded {
                history.past.remove(id);
            }
        });
    }

    /// Returns what the item had added to its record's history.
    fn release_past(&mut self, key: &Key, id: &PastId, past: &Past) -> u64 {
        let (cost, size) =
            (item_cost(key, &id.group, &id.name, &past.meta), self.body_size(&past.hash));
        self.usage.history -= cost;
        self.recount(past.hash, |body| body.past -= 1);
        cost + size
    }

    /// Keeps the index of holders in step.
    fn change_history(&mut self, key: &Key, change: impl FnOnce(&mut History)) {
        let history = self.histories.entry(key.clone()).or_default();
        if history.versions.len() > 2 {
            self.holders.remove(&(history.bytes, key.clone()));
        }
        change(history);
        if history.versions.len() > 2 {
            self.holders.insert((history.bytes, key.clone()));
        }
    }
}
