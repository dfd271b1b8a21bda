//! Compares and combines sets of resources, and turns the result into edits of a record.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chancery_proto::{Kind, Reference, Resource, content_hash};
use chancery_store::{Key, Op, Put, Record};

use super::lifted::is_lifted;
use crate::model::layout::{self, SnapshotMeta};

/// How a record holds a version.
pub struct Stored {
    pub hash: String,
    pub meta: SnapshotMeta,
    /// All its items, unless those are just the resources that it serves.
    pub items: Option<Vec<Put>>,
    /// It moves to another stack, or to none.
    pub is_relinked: bool,
}

impl Stored {
    pub fn plain(resources: &[Resource], external_clusters: Vec<String>) -> Stored {
        let hash = content_hash(resources, &external_clusters);
        let meta = SnapshotMeta { external_clusters, ..SnapshotMeta::default() };
        Stored { hash, meta, items: None, is_relinked: false }
    }

    /// An earlier version without layers, just as it was stored. Variants stay variants, and keep their hash.
    pub fn again(earlier: &Record, hash: String, external_clusters: Vec<String>) -> Stored {
        let of_kind = |kind: Kind| {
            layout::items(earlier, kind.label()).map(move |(name, item)| Put {
                group: kind.label().to_owned(),
                name: name.to_owned(),
                body: item.body.clone(),
                meta: item.meta.clone(),
            })
        };
        let items = Some(Kind::ALL.into_iter().flat_map(of_kind).collect());
        let meta = SnapshotMeta { external_clusters, ..SnapshotMeta::default() };
        Stored { hash, meta, items, is_relinked: false }
    }
}

/// The puts, and the groups and names of the items to remove.
pub type Edits = (Vec<Put>, Vec<(String, String)>);

pub fn holds(record: &Record, resource: &Resource) -> bool {
    record
        .item(resource.kind.label(), &resource.name)
        .is_some_and(|item| layout::is_stored_as(resource, item))
}

/// What leads from the resources of a record to `resources`. Those of the kinds `left_out` are not compared.
pub fn resource_edits(
    current: Option<&Record>,
    resources: &[Resource],
    left_out: &[Kind],
) -> Edits {
    let of_kind = |record, kind: Kind| {
        layout::items(record, kind.label()).map(move |(name, item)| ((kind, name), item))
    };
    let kinds = || Kind::ALL.into_iter().filter(|kind| !left_out.contains(kind));
    let resources = || resources.iter().filter(|resource| !left_out.contains(&resource.kind));
    let stored = current.into_iter().flat_map(|it| kinds().map(move |kind| of_kind(it, kind)));
    let (mut stored, mut met, mut puts) = (stored.flatten().peekable(), 0, Vec::new());
    // Resources mostly come in the record's order. Then none is looked up, and counting shows that none is removed.
    for resource in resources() {
        let key = (resource.kind, resource.name.as_str());
        let mut passed = std::iter::from_fn(|| stored.next_if(|(other, _)| *other <= key));
        let item = passed.find(|(other, _)| *other == key).map(|(_, item)| item);
        met += usize::from(item.is_some());
        let item = item.or_else(|| current?.item(key.0.label(), key.1));
        if !item.is_some_and(|item| layout::is_stored_as(resource, item)) {
            puts.push(layout::put(resource));
        }
    }
    let groups = kinds().filter_map(|kind| current?.groups.get(kind.label()));
    if met == groups.map(|group| group.items.len()).sum::<usize>() {
        return (puts, Vec::new());
    }
    let wanted = resources().map(|resource| (resource.kind.label(), resource.name.as_str()));
    (puts, unwanted(current, wanted.collect(), |group| kinds().any(|kind| kind.label() == group)))
}

/// What leads from all items of a record to `items`.
pub fn item_edits(own: Option<&Record>, mut items: Vec<Put>) -> Edits {
    let removes =
        unwanted(own, items.iter().map(|put| (&*put.group, &*put.name)).collect(), |_| true);
    let stored = |put: &Put| own?.item(&put.group, &put.name);
    items.retain(|put| {
        stored(put).is_none_or(|item| item.body != put.body || item.meta != put.meta)
    });
    (items, removes)
}

fn unwanted(
    record: Option<&Record>,
    wanted: HashSet<(&str, &str)>,
    is_compared: impl Fn(&str) -> bool,
) -> Vec<(String, String)> {
    let groups =
        record.iter().flat_map(|record| &record.groups).filter(|(label, _)| is_compared(label));
    let items =
        groups.flat_map(|(label, group)| group.items.keys().map(move |name| (&**label, &**name)));
    items
        .filter(|item| !wanted.contains(item))
        .map(|(label, name)| (label.to_owned(), name.to_owned()))
        .collect()
}

/// The resources that are added, changed or removed.
pub fn differences(current: Option<&Record>, resources: &[Resource]) -> BTreeSet<Reference> {
    let (puts, removes) = resource_edits(current, resources, &[]);
    let names = puts.into_iter().map(|put| (put.group, put.name)).chain(removes);
    names
        .filter_map(|(label, name)| Some(Reference { kind: Kind::from_label(&label)?, name }))
        .collect()
}

/// Dates every kind that `current` has had to this transaction, by an item that the version's own edit removes again.
/// Without that, a snapshot that moves to an older stack would seem to go back in time.
pub fn touch(key: Key, current: &Record, removes: &mut Vec<(String, String)>) -> Op {
    let groups =
        Kind::ALL.map(Kind::label).into_iter().filter(|label| current.groups.contains_key(*label));
    let puts: Vec<_> =
        groups.map(|label| Put { group: label.to_owned(), ..Put::default() }).collect();
    removes.extend(puts.iter().map(|put| (put.group.clone(), String::new())));
    layout::edit_items(key, puts, Vec::new())
}

/// The resources after a `PATCH`, sorted by kind and name.
pub fn patched(
    current: Vec<Resource>,
    put: &[Resource],
    remove: &[Reference],
    warnings: &mut Vec<String>,
) -> Vec<Resource> {
    let mut merged: BTreeMap<_, _> =
        current.into_iter().map(|resource| (resource.reference(), resource)).collect();
    let mut gone = Vec::new();
    for target in remove {
        match merged.remove(target) {
            Some(resource) => gone.push(resource),
            None => {
                warnings.push(format!("there is no {} {:?} to remove", target.kind, target.name))
            }
        }
    }
    gone.extend(
        put.iter().filter_map(|resource| merged.insert(resource.reference(), resource.clone())),
    );

    // What was lifted out of a listener or cluster goes with it: the user never wrote that name.
    let mut orphans: BTreeSet<_> = gone
        .iter()
        .flat_map(|owner| owner.references.iter().filter(|to| is_lifted(&owner.name, to)))
        .collect();
    for used in merged.values().flat_map(|resource| &resource.references) {
        orphans.remove(used);
    }
    merged.retain(|name, _| !orphans.contains(name));
    merged.into_values().collect()
}
