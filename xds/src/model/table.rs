//! The resources of one kind, by name.

use std::ops::Bound;
use std::sync::{Arc, LazyLock};

use chancery_map::SharedMap;
use imbl::OrdSet;

use super::entry::{Content, Entry};
use crate::names::{Name, combine};

/// A persistent map: a copy costs nothing, and comparing a table with its descendant costs only the changes.
#[derive(Clone, Debug, Default)]
pub struct Table {
    entries: SharedMap<Content>,
    with_ttl: OrdSet<Name>,
    digest: u64,
    entry_ids: u64,
    content_ids: u64,
    /// The store revision that last added, changed or removed anything.
    pub revision: u64,
}

impl PartialEq for Table {
    fn eq(&self, other: &Table) -> bool {
        self.id() == other.id()
    }
}

impl Table {
    pub fn empty() -> Arc<Table> {
        static EMPTY: LazyLock<Arc<Table>> = LazyLock::new(Arc::default);
        EMPTY.clone()
    }

    pub fn insert(&mut self, entry: Entry) {
        let old = self.entries.insert(entry.content.clone(), entry.revision);
        self.forget(old);
        self.digest = self.digest.wrapping_add(entry.hash());
        self.entry_ids = self.entry_ids.wrapping_add(entry.id());
        self.content_ids = self.content_ids.wrapping_add(combine([entry.hash()]));
        if entry.content.ttl.is_some() {
            self.with_ttl.insert(entry.name().clone());
        }
    }

    pub fn remove(&mut self, name: &str) {
        let old = self.entries.remove(name);
        self.forget(old);
    }

    fn forget(&mut self, old: Option<(Arc<Content>, u64)>) {
        let Some((content, revision)) = old else { return };
        let old = Entry { content, revision };
        self.digest = self.digest.wrapping_sub(old.hash());
        self.entry_ids = self.entry_ids.wrapping_sub(old.id());
        self.content_ids = self.content_ids.wrapping_sub(combine([old.hash()]));
        self.with_ttl.remove(old.name());
    }

    /// From now on it shares memory with the other tables that have the same contents, at whatever revisions.
    pub fn share(&mut self) {
        self.entries.share();
    }

    /// These entries in place of those of `base`.
    pub(super) fn over(&self, base: &Arc<Table>) -> Arc<Table> {
        if self.is_empty() && self.revision <= base.revision {
            return base.clone();
        }
        let mut table = Table::clone(base);
        self.entries().for_each(|entry| table.insert(entry));
        table.revision = self.revision.max(base.revision);
        Arc::new(table)
    }

    /// Within this process, tables with equal entries and revisions have equal ids.
    pub(crate) fn id(&self) -> u64 {
        self.entry_ids.wrapping_add(self.revision.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Within this process, tables with equal contents have equal ones, at whatever revisions.
    pub(super) fn content_id(&self) -> u64 {
        self.content_ids
    }

    /// The sum of the content hashes, equal on every replica.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Entry> {
        self.entries.get(name).map(Entry::from)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.entries.values().map(Entry::from)
    }

    pub(crate) fn contents(&self) -> impl Iterator<Item = &Arc<Content>> {
        self.entries.contents()
    }

    pub(crate) fn with_ttl(&self) -> impl Iterator<Item = Entry> {
        self.with_ttl.iter().filter_map(|name| self.get(name))
    }

    pub(crate) fn has_ttl(&self) -> bool {
        !self.with_ttl.is_empty()
    }

    pub(crate) fn starting_with<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = Entry> {
        let from = self.entries.starting_at(Bound::Included(prefix));
        from.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, slot)| slot.into())
    }

    /// Each name whose entry differs in `next`, with the entry on either side.
    pub(crate) fn changes<'a>(&'a self, next: &'a Table) -> impl Iterator<Item = Change<'a>> {
        self.entries.changes(&next.entries).map(|(name, old, new)| Change {
            name,
            old: old.map(Entry::from),
            new: new.map(Entry::from),
        })
    }
}

pub(crate) struct Change<'a> {
    pub name: &'a Name,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}
