//! Which secrets each snapshot names, and which of its resources hold certificates.
//!
//! The index follows the store by the differences between views. It has an entry for each stored record, so a stack is
//! looked through once however many snapshots inherit it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chancery_proto::{Kind, Reference, holds_certificate};
use chancery_store::{BodyHash, Content, Item, Key, Record, View};
use imbl::OrdMap;

use crate::model::layout::{self, ItemMeta, SupersededMeta};
use crate::model::rollouts::{self, ADDED_GROUP};
use crate::model::{secrets, snapshot};

/// A resource that names secrets, or holds certificates.
struct Notable {
    secrets: Vec<String>,
    certified: Option<Arc<Content>>,
}

type Notables = BTreeMap<Kind, BTreeMap<String, Notable>>;

#[derive(Default)]
pub struct Index {
    records: OrdMap<Key, Arc<Record>>,
    notables: HashMap<Key, Notables>,
    /// Rises when a snapshot, a rollout or a live secret changes.
    pub(super) generation: u64,
}

/// What a snapshot's proxies get, on either side of a rollout.
#[derive(Default)]
pub struct Served<'a> {
    /// The secrets that a side names and does not hold.
    pub named: BTreeSet<&'a str>,
    pub(super) certified: Vec<(Kind, &'a str, &'a Content)>,
}

/// The records that make up one side of a snapshot. The first that mentions a resource decides it.
type Side<'a> = Vec<(Key, &'a Record)>;

impl Index {
    pub fn advance(&mut self, view: &View) {
        let before = std::mem::replace(&mut self.records, view.records.clone());
        let mut scan = Scan::default();
        for (key, old, new) in layout::changes(&before, &view.records) {
            let is_indexed = key.kind == layout::SNAPSHOT || key.kind == layout::ROLLOUT;
            self.generation += u64::from(is_indexed || key.kind == layout::SECRETS);
            let mut notables = self.notables.remove(key).unwrap_or_default();
            let Some(new) = new.filter(|_| is_indexed) else { continue };
            for kind in Kind::ALL {
                let [old, new] = [old, Some(new)].map(|it| layout::group(it, kind.label()));
                for (name, _, item) in old.changes(&new) {
                    let of_kind = notables.entry(kind).or_default();
                    match item.and_then(|item| scan.notable(item, key.kind == layout::ROLLOUT)) {
                        Some(notable) => of_kind.insert(name.to_string(), notable),
                        None => of_kind.remove(&**name),
                    };
                }
            }
            notables.retain(|_, of_kind| !of_kind.is_empty());
            self.notables.extend((!notables.is_empty()).then(|| (key.clone(), notables)));
        }
    }

    /// `view` is the one last advanced to. A layer is served to nobody.
    pub fn served<'a>(&'a self, view: &'a View, name: &str) -> Served<'a> {
        let mut served = Served::default();
        for side in sides(view, name) {
            for (depth, (key, _)) in side.iter().enumerate() {
                for (kind, of_kind) in self.notables.get(key).into_iter().flatten() {
                    let visible = of_kind
                        .iter()
                        .filter(|(name, _)| holds(&side[..depth], *kind, name).is_none());
                    for (name, Notable { secrets, certified }) in visible {
                        let unheld = secrets
                            .iter()
                            .filter(|it| holds(&side, Kind::Secret, it) != Some(true));
                        served.named.extend(unheld.map(String::as_str));
                        served
                            .certified
                            .extend(certified.iter().map(|item| (*kind, name.as_str(), &**item)));
                    }
                }
            }
        }
        served
    }

    /// Groups snapshots for which [`Index::served`] gives the same, because they only inherit it.
    pub(super) fn alike<'a>(
        &self,
        view: &View,
        names: impl Iterator<Item = &'a str>,
    ) -> Vec<Vec<&'a str>> {
        let mut groups = BTreeMap::<Vec<Key>, Vec<&str>>::new();
        for name in names {
            let mut parts: Vec<_> = sides(view, name).into_iter().flatten().collect();
            let keys: Vec<_> = parts.iter().map(|(key, _)| key.clone()).collect();
            let is_notable = |kind: Kind, name: &str| {
                let mut notables = keys.iter().filter_map(|key| self.notables.get(key)?.get(&kind));
                kind == Kind::Secret || notables.any(|of_kind| of_kind.contains_key(name))
            };
            let matters = |own: &Record| {
                let matters = |kind: Kind| {
                    layout::items(own, kind.label()).any(|(name, _)| is_notable(kind, name))
                };
                Kind::ALL.into_iter().any(matters)
            };
            let own = layout::snapshot_key(name);
            parts.retain(|(key, record)| *key != own || keys.len() == 1 || matters(record));
            groups.entry(parts.into_iter().map(|(key, _)| key).collect()).or_default().push(name);
        }
        groups.into_values().collect()
    }
}

/// The secrets that an earlier version names and does not hold. A shared one without prefixes is left out if secrets
/// have come or gone since, because it may not be the one that the version's writer was allowed to name.
pub fn named_by(view: &View, version: &Record) -> BTreeSet<String> {
    let written = version.version.as_ref().map_or(0, |info| info.revision);
    let is_as_then =
        view.records.get(&secrets::supply_key()).is_none_or(|it| it.revision < written);
    let is_safe = |name: &String| {
        is_as_then
            || secrets::stored(view, layout::SHARED, name)
                .is_some_and(|live| !live.meta.prefixes.is_empty())
    };
    let items = Kind::ALL.into_iter().flat_map(|kind| layout::items(version, kind.label()));
    items
        .flat_map(|(_, item)| named_in(item, false))
        .filter(|name| version.item(Kind::Secret.label(), name).is_none())
        .filter(is_safe)
        .collect()
}

/// Looks through a large body once, however many snapshots have it.
#[derive(Default)]
struct Scan(HashMap<BodyHash, bool>);

impl Scan {
    fn notable(&mut self, item: Item<'_>, is_rollout: bool) -> Option<Notable> {
        let search = || holds_certificate(&item.body);
        let is_certified = match item.body.len() {
            ..4096 => search(),
            _ => *self.0.entry(item.hash).or_insert_with(search),
        };
        let (secrets, certified) =
            (named_in(item, is_rollout), is_certified.then(|| item.content.clone()));
        (!secrets.is_empty() || is_certified).then_some(Notable { secrets, certified })
    }
}

/// The secrets that a resource names. The route tables that are stored as variants name none.
fn named_in(item: Item<'_>, is_rollout: bool) -> Vec<String> {
    let label = Kind::Secret.label();
    // Few metas are worth decoding.
    let meta = match item.meta.windows(label.len()).any(|bytes| bytes == label.as_bytes()) {
        true if is_rollout => layout::decode::<SupersededMeta>(&item.meta).item,
        true => layout::decode(&item.meta),
        false => ItemMeta::default(),
    };
    meta.references.into_iter().filter(|to| to.kind == label).map(|to| to.name).collect()
}

/// The current version, and the last good one while a rollout is active.
fn sides<'a>(view: &'a View, name: &str) -> Vec<Side<'a>> {
    let Some(own) = snapshot::existing(view, name).ok().filter(|own| !layout::meta(own).is_layer)
    else {
        return Vec::new();
    };
    let stack = snapshot::stack(view, own);
    let mut current = vec![(layout::snapshot_key(name), &**own)];
    current
        .extend(stack.iter().map(|(link, record)| (layout::snapshot_key(&link.stack), &***record)));
    let Some(stored) =
        rollouts::governing(view, name).filter(|stored| stored.rollout.phase.is_active())
    else {
        return vec![current];
    };
    let is_own =
        view.records.get(&rollouts::key(name)).is_some_and(|it| std::ptr::eq(&**it, stored.record));
    let mut last_good = current.clone();
    match stack.filter(|_| !is_own) {
        Some((link, _)) => last_good.insert(1, (rollouts::key(&link.stack), stored.record)),
        None => last_good.insert(0, (rollouts::key(name), stored.record)),
    }
    vec![current, last_good]
}

/// Whether the side has the resource, or `None` if none of these records mentions it.
fn holds(side: &[(Key, &Record)], kind: Kind, name: &str) -> Option<bool> {
    side.iter().find_map(|(key, record)| {
        let added = || layout::qualified_name(&Reference { kind, name: name.to_owned() });
        let is_added = key.kind == layout::ROLLOUT && record.item(ADDED_GROUP, &added()).is_some();
        if is_added { Some(false) } else { record.item(kind.label(), name).map(|_| true) }
    })
}
