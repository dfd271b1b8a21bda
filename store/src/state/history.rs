//! Versions as deltas.
//!
//! An item is valid from its own revision until the one that superseded it, and a version consists of the items valid
//! at its revision. So a new version stores only what it displaced, and a superseded item is kept exactly as long as
//! some kept version falls within its span.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use bytes::Bytes;
use imbl::OrdMap;

use super::{Effects, RowId, State, cost, item_cost};
use crate::{BodyHash, Content, Group, Item, Key, Record, VersionInfo};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    pub keep: u32,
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

    pub(super) fn add_version(&mut self, key: &Key, version: Version) {
        self.usage.history += version.cost(key);
        let history = self.histories.entry(key.clone()).or_default();
        if let Some((number, latest)) = history.versions.get_max() {
            self.old_versions.insert((latest.info.revision, key.clone()), *number);
        }
        history.versions.insert(version.info.version, Arc::new(version));
    }

    pub(super) fn add_past(
        &mut self,
        key: &Key,
        id: PastId,
        past: Past,
        size: u64,
        effects: &mut Effects,
    ) {
        self.usage.history += item_cost(key, &id.group, &id.name, &past.meta);
        self.recount(past.hash, effects, |body| {
            body.past += 1;
            body.size = size;
        });
        self.histories.entry(key.clone()).or_default().past.insert(id, past);
    }

    /// Drops the unpinned versions beyond the record's limit.
    pub(super) fn trim(&mut self, key: &Arc<Key>, effects: &mut Effects) {
        let Some(history) = self.histories.get(&**key) else { return };
        let latest = history.versions.get_max().map_or(0, |(number, _)| *number);
        let beyond = history.versions.range(..=latest.saturating_sub(history.keep.max(1).into()));
        let doomed: Vec<u64> =
            beyond.map(|(number, _)| *number).filter(|n| !self.is_pinned(key, *n)).collect();
        for number in doomed {
            self.drop_version(key, number, effects);
        }
    }

    /// Drops old, unpinned versions, the store's oldest first, until at most `target` bytes are used or none is left.
    pub(super) fn shed_history(&mut self, target: u64, effects: &mut Effects) {
        for ((_, key), number) in &self.old_versions.clone() {
            if self.usage.total() <= target {
                break;
            }
            if !self.is_pinned(key, *number) {
                self.drop_version(&Arc::new(key.clone()), *number, effects);
            }
        }
    }

    pub(super) fn drop_history(&mut self, key: &Arc<Key>, effects: &mut Effects) {
        let Some(history) = self.histories.remove(&**key) else { return };
        for version in history.versions.values() {
            self.release_version(key, version, effects);
        }
        for (id, past) in &history.past {
            self.release_past(key, id, past, effects);
        }
    }

    /// `to` must have no history.
    pub(super) fn rename_history(&mut self, from: &Arc<Key>, to: &Arc<Key>, effects: &mut Effects) {
        let Some(history) = self.histories.remove(&**from) else { return };
        for (number, version) in &history.versions {
            let revision = version.info.revision;
            if self.old_versions.remove(&(revision, Key::clone(from))).is_some() {
                self.old_versions.insert((revision, Key::clone(to)), *number);
            }
            self.usage.history = self.usage.history + version.cost(to) - version.cost(from);
            effects.rows.extend([from, to].map(|key| RowId::Version(key.clone(), *number)));
        }
        for (id, past) in &history.past {
            let cost = |key| item_cost(key, &id.group, &id.name, &past.meta);
            self.usage.history = self.usage.history + cost(to) - cost(from);
            effects.rows.extend([from, to].map(|key| RowId::Past(key.clone(), id.clone())));
        }
        self.histories.insert(Key::clone(to), history);
    }

    fn is_pinned(&self, key: &Key, version: u64) -> bool {
        self.records
            .get(key)
            .is_some_and(|record| record.pins.values().any(|pinned| *pinned == version))
    }

    fn drop_version(&mut self, key: &Arc<Key>, number: u64, effects: &mut Effects) {
        let Some(history) = self.histories.get_mut(&**key) else { return };
        let Some(version) = history.versions.remove(&number) else { return };
        let older =
            history.versions.get_prev(&number).map_or(0, |(_, version)| version.info.revision);
        let newer = history
            .versions
            .get_next(&number)
            .map_or(u64::MAX, |(_, version)| version.info.revision);
        let unneeded: Vec<(PastId, Past)> = history
            .superseded_after(version.info.revision)
            .take_while(|(id, _)| id.superseded <= newer)
            .filter(|(_, past)| past.revision > older)
            .map(|(id, past)| (id.clone(), past.clone()))
            .collect();
        for (id, _) in &unneeded {
            history.past.remove(id);
        }
        for (id, past) in &unneeded {
            self.release_past(key, id, past, effects);
        }
        self.release_version(key, &version, effects);
    }

    fn release_version(&mut self, key: &Arc<Key>, version: &Version, effects: &mut Effects) {
        self.usage.history -= version.cost(key);
        self.old_versions.remove(&(version.info.revision, Key::clone(key)));
        effects.rows.push(RowId::Version(key.clone(), version.info.version));
    }

    fn release_past(&mut self, key: &Arc<Key>, id: &PastId, past: &Past, effects: &mut Effects) {
        self.usage.history -= item_cost(key, &id.group, &id.name, &past.meta);
        self.recount(past.hash, effects, |body| body.past -= 1);
        effects.rows.push(RowId::Past(key.clone(), id.clone()));
    }
}
