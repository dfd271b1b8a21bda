//! Builds xDS tables from the store's groups, holding each distinct resource once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use chancery_catalog::layout::{self, ItemMeta};
use chancery_proto::Kind;
use chancery_store::{BodyHash, Group, Item, Record};
use chancery_xds::{Content, Entry, Name, Table};

/// One `Content` for each distinct resource, however many snapshots hold it.
#[derive(Default)]
pub struct Contents {
    known: HashMap<(Kind, BodyHash, Bytes), Weak<Content>, foldhash::fast::RandomState>,
    sweep_at: usize,
}

impl Contents {
    /// `old` is the table that was made from `before`.
    pub fn table(
        &mut self,
        kind: Kind,
        old: Option<&Arc<Table>>,
        before: Option<&Group>,
        after: Option<&Group>,
    ) -> Arc<Table> {
        let Some(group) = after else { return Table::empty() };
        let mut table = match old {
            Some(old) if before.is_some_and(|before| before.revision == group.revision) => {
                return old.clone();
            }
            Some(old) if before.is_some() => Table::clone(old),
            _ => Table::default(),
        };
        for_each_change(old.and(before), after, |name, _, item| match item {
            Some(item) => {
                table.insert(Entry { content: self.content(kind, &item), revision: item.revision })
            }
            None => table.remove(name),
        });
        table.revision = group.revision;
        table.share();
        Arc::new(table)
    }

    /// `item` is as the record of a snapshot holds it.
    pub fn content(&mut self, kind: Kind, item: &chancery_store::Content) -> Arc<Content> {
        self.intern((kind, item.hash, item.meta.clone()), |contents| {
            contents.of_parts(kind, item.name(), item, layout::decode(&item.meta))
        })
    }

    /// The content of a resource that has this body.
    pub fn of_parts(
        &mut self,
        kind: Kind,
        name: &str,
        chancery_store::Content { hash, body, .. }: &chancery_store::Content,
        mut meta: ItemMeta,
    ) -> Content {
        let Some(variant) = meta.variant.take() else {
            return Content::new(meta.into_resource(kind, name, body.clone()), &hash.0);
        };
        let shared = |_: &mut _| Content::new(variant.shared(kind, name, body.clone()), &hash.0);
        Content::spliced(self.intern((kind, *hash, Bytes::new()), shared), variant.splices)
    }

    fn intern(
        &mut self,
        key: (Kind, BodyHash, Bytes),
        make: impl FnOnce(&mut Contents) -> Content,
    ) -> Arc<Content> {
        if let Some(known) = self.known.get(&key).and_then(Weak::upgrade) {
            return known;
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, content| content.strong_count() > 0);
            self.sweep_at = self.known.len() * 2 + 64;
        }
        let content = Arc::new(make(self));
        self.known.insert(key, Arc::downgrade(&content));
        content
    }
}

pub fn group<'a>(record: Option<&'a Record>, name: &str) -> Option<&'a Group> {
    record?.groups.get(name)
}

pub fn for_each_change(
    before: Option<&Group>,
    after: Option<&Group>,
    mut each: impl FnMut(&Name, Option<Item<'_>>, Option<Item<'_>>),
) {
    let none = Group::default();
    let (before, after) = (&before.unwrap_or(&none).items, &after.unwrap_or(&none).items);
    before.changes(after).for_each(|(name, before, after)| each(name, before, after));
}
