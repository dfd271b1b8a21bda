//! The resources of one kind, by name.

use std::ops::Bound;
use std::sync::{Arc, LazyLock};

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};

use super::entry::Entry;
use crate::names::Name;

/// A persistent map: a copy costs nothing, and comparing a table with its descendant costs only the changes.
#[derive(Clone, Debug, Default)]
pub struct Table {
    entries: OrdMap<Name, Entry>,
    with_ttl: OrdSet<Name>,
    digest: u64,
    entry_ids: u64,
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
        self.remove(entry.name());
        self.digest = self.digest.wrapping_add(entry.hash());
        self.entry_ids = self.entry_ids.wrapping_add(entry.id());
        if entry.content.ttl.is_some() {
            self.with_ttl.insert(entry.name().clone());
        }
        self.entries.insert(entry.name().clone(), entry);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(old) = self.entries.remove(name) else { return };
        self.digest = self.digest.wrapping_sub(old.hash());
        self.entry_ids = self.entry_ids.wrapping_sub(old.id());
        self.with_ttl.remove(name);
    }

    /// These entries in place of those of `base`.
    pub(super) fn over(&self, base: &Arc<Table>) -> Arc<Table> {
        if self.is_empty() && self.revision <= base.revision {
            return base.clone();
        }
        let mut table = Table::clone(base);
        self.entries().for_each(|entry| table.insert(entry.clone()));
        table.revision = self.revision.max(base.revision);
        Arc::new(table)
    }

    /// Within this process, tables with equal entries and revisions have equal ids.
    pub(crate) fn id(&self) -> u64 {
        self.entry_ids.wrapping_add(self.revision.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// The sum of the content hashes, equal on every replica.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(crate) fn with_ttl(&self) -> impl Iterator<Item = &Entry> {
        self.with_ttl.iter().filter_map(|name| self.get(name))
    }

    pub(crate) fn has_ttl(&self) -> bool {
        !self.with_ttl.is_empty()
    }

    pub(crate) fn starting_with<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let from = self.entries.range::<_, str>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, entry)| entry)
    }

    /// Each name whose entry differs in `next`, with the entry on either side.
    pub(crate) fn changes<'a>(&'a self, next: &'a Table) -> impl Iterator<Item = Change<'a>> {
        self.entries.diff(&next.entries).map(|item| match item {
            DiffItem::Add(name, new) => Change { name, old: None, new: Some(new) },
            DiffItem::Remove(name, old) => Change { name, old: Some(old), new: None },
            DiffItem::Update { old: (name, old), new: (_, new) } => {
                Change { name, old: Some(old), new: Some(new) }
            }
        })
    }
}

pub(crate) struct Change<'a> {
    pub name: &'a Name,
    pub old: Option<&'a Entry>,
    pub new: Option<&'a Entry>,
}
