//! Reads the trails forwards, as one sequence of changes without gaps.
//!
//! A trail numbers its entries 1, 2, 3 ... and loses only its oldest. So nothing after a revision is lost if the entry
//! before the first later one is kept, or cannot have been later itself.

use std::cell::LazyCell;
use std::collections::HashSet;

use chancery_api::audit::{AuditEntry, Trail};
use chancery_api::watch::Change;
use chancery_store::{Key, Store, VersionInfo, View};

use super::entry::{administers, is_freeze_action, is_within, narrowed, to_entry};
use crate::model::token::Scope;
use crate::model::{Caller, Error, layout, snapshot};

/// How many entries of each trail are read at a time.
const BATCH: u64 = 256;

pub struct Changes {
    /// Oldest first.
    pub changes: Vec<Change>,
    /// They are all that the caller may see up to this revision.
    pub through: u64,
}

pub async fn read(
    store: &Store,
    caller: &Caller,
    view: &View,
    after: u64,
) -> Result<Option<Changes>, Error> {
    let (mut entries, mut through) = (Vec::new(), view.revision);
    let trails: Vec<_> = layout::records(view, layout::AUDIT, None).collect();
    for (trail, record) in trails {
        let Some(latest) = record.version.as_ref().filter(|it| it.revision > after) else {
            continue;
        };
        let key = Key::new(layout::AUDIT, trail);
        let Some(mut batch) = read_after(store, &key, latest, after).await? else {
            return Ok(None);
        };
        if let Some(last) = batch.first().filter(|last| last.version < latest.version) {
            through = through.min(last.revision);
        }
        let is_open = administers(caller) || trail != Trail::Administration.to_string();
        batch.retain(|entry| is_open || is_freeze_action(&entry.hash));
        entries.append(&mut batch);
    }
    entries.retain(|entry| entry.revision <= through);
    entries.sort_by_key(|entry| entry.revision);

    let inherited = LazyCell::new(|| Inherited::of(view, caller.scope()));
    let is_inherited = |entry: &AuditEntry, name: &String| match &*entry.action {
        "snapshot.delete" | "sync" => inherited.revisions.contains(&entry.revision),
        _ => snapshot::is_layer(view, name) && inherited.layers.contains(name),
    };
    let visible = |entry: AuditEntry| {
        let about = entry.snapshot.as_ref().or(entry.changes.first().map(|change| &change.name));
        let is_inherited =
            caller.scope().is_limited() && about.is_some_and(|name| is_inherited(&entry, name));
        let entry = narrowed(entry, caller.scope(), None);
        (is_inherited || is_within(caller.scope(), &entry)).then(|| to_change(entry))
    };
    let changes = entries.into_iter().map(to_entry).filter_map(visible).collect();
    Ok(Some(Changes { changes, through }))
}

/// The first entries after a revision, newest first. `latest` is the trail's last entry, and is later than `after`.
async fn read_after(
    store: &Store,
    key: &Key,
    latest: &VersionInfo,
    after: u64,
) -> Result<Option<Vec<VersionInfo>>, Error> {
    // A revision adds one entry to a trail at most.
    let mut first = latest.version.saturating_sub(latest.revision - after) + 1;
    let (mut upper, mut is_previous_earlier) = (latest.version, true);
    while first < upper {
        let middle = first.midpoint(upper);
        match store.history(key, Some(middle + 1), 1).await?.pop() {
            Some(entry) if entry.revision > after => upper = middle,
            entry => (first, is_previous_earlier) = (middle + 1, entry.is_some()),
        }
    }
    let count = BATCH.min(latest.version + 1 - first);
    let batch = store.history(key, Some(first + count), count as usize).await?;
    let is_whole = batch.last().is_some_and(|oldest| {
        oldest.version == first && (is_previous_earlier || oldest.revision == after + 1)
    });
    Ok(is_whole.then_some(batch))
}

/// A write of a layer is recorded under the layer's name alone, and changes every snapshot that uses it.
#[derive(Default)]
struct Inherited {
    /// The layers of a scope's snapshots.
    layers: HashSet<String>,
    /// The revisions that last changed those. A deleted layer is known only by this.
    revisions: HashSet<u64>,
}

impl Inherited {
    fn of(view: &View, scope: &Scope) -> Inherited {
        let mut inherited = Inherited::default();
        let own = snapshot::all(view, None).filter(|(name, _)| scope.covers(name));
        for (_, stack) in own.filter_map(|(_, record)| snapshot::stack(view, record)) {
            inherited.layers.extend(layout::meta(stack).layers);
            inherited.revisions.insert(stack.revision);
        }
        inherited
    }
}

fn to_change(entry: AuditEntry) -> Change {
    let AuditEntry { revision, action, name, snapshot, version, time, changes, .. } = entry;
    let names = changes.into_iter().map(|change| change.name).collect();
    Change {
        revision,
        action,
        name: name.or_else(|| snapshot.clone()),
        names,
        snapshot,
        version,
        time,
    }
}
