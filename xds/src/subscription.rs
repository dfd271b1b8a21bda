//! The resources of one kind that a stream subscribes to. Streams that subscribe to the same names share one value.

use crate::model::{Entry, ResourceSet};
use crate::names::{Name, NameSet};

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub wildcard: bool,
    /// In canonical form, without the wildcard.
    pub names: NameSet,
}

impl Subscription {
    pub fn id_of(wildcard: bool, names_id: u64) -> u64 {
        names_id.wrapping_add(wildcard.into())
    }

    pub fn id(&self) -> u64 {
        Subscription::id_of(self.wildcard, self.names.id())
    }

    pub fn covers(&self, name: &str) -> bool {
        self.wildcard
            || self.names.contains(name)
            || collection_of(name).is_some_and(|glob| self.names.contains(&glob))
    }

    /// Every entry of `resources` that is subscribed to, each once.
    pub fn entries(&self, resources: &ResourceSet) -> Vec<Entry> {
        if self.wildcard {
            return resources.table.entries().collect();
        }
        let mut entries: Vec<Entry> = Vec::new();
        for name in self.names.iter() {
            entries.extend(resources.get(name));
            let unnamed =
                members(name, resources).filter(|entry| !self.names.contains(entry.name()));
            entries.extend(unnamed);
        }
        entries
    }
}

fn split_query(name: &str) -> (&str, &str) {
    name.split_at(name.find('?').unwrap_or(name.len()))
}

/// The glob collection that an `xdstp://` name belongs to: its last segment becomes `*`, its parameters stay.
fn collection_of(name: &str) -> Option<String> {
    if !name.starts_with("xdstp://") {
        return None;
    }
    let (path, query) = split_query(name);
    Some(format!("{}/*{query}", path.rsplit_once('/')?.0))
}

/// The members of `name` if it is a glob collection, else nothing.
pub fn members<'a>(name: &'a Name, resources: &'a ResourceSet) -> impl Iterator<Item = Entry> {
    let folder =
        split_query(name).0.strip_suffix('*').filter(|folder| folder.starts_with("xdstp://"));
    let nearby = folder.into_iter().flat_map(|folder| resources.table.starting_with(folder));
    nearby.filter(move |entry| collection_of(entry.name()).as_deref() == Some(name))
}
