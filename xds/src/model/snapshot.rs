//! One version of a snapshot, with what it recently replaced.

use std::sync::Arc;

use chancery_proto::Kind;
use imbl::OrdMap;

use super::rollout::{Side, Staging};
use super::{Entry, Step, Table, step};
use crate::names::{Name, Names};

#[derive(Debug)]
pub struct Snapshot {
    pub(crate) name: Name,
    pub(crate) version: u64,
    pub(crate) revision: u64,
    tables: [Arc<Table>; Kind::ALL.len()],
    /// Assignments that a cluster needs and the version does not hold. They come from live endpoints, or are empty.
    pub(crate) wanted: Arc<Names>,
    /// Assignments that go to each proxy with its own region first.
    pub(crate) regional: Arc<Names>,
    past: Past,
    /// The last accepted version, if a proxy has rejected this one.
    pub fallback: Option<Arc<Snapshot>>,
    pub(crate) side: Side,
    pub(crate) staging: Option<Box<Staging>>,
}

/// Worlds share the snapshots that did not change, so identity is equality enough to compare them.
impl PartialEq for Snapshot {
    fn eq(&self, other: &Snapshot) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Snapshot {
    /// `tables` is indexed by kind. `revision` is the store revision that made this version.
    pub fn new(
        name: Name,
        version: u64,
        revision: u64,
        tables: [Arc<Table>; Kind::ALL.len()],
        external_clusters: &[String],
        past: Past,
    ) -> Snapshot {
        let clusters = tables[Kind::Cluster as usize].entries();
        let wanted = clusters
            .flat_map(|cluster| cluster.content.references_to(Kind::Endpoints).cloned())
            .chain(external_clusters.iter().map(|name| Name::from(name.as_str())))
            .filter(|name| !tables[Kind::Endpoints as usize].contains(name))
            .collect();
        let regional = Arc::new(regional(&tables[Kind::Cluster as usize], &past));
        let (wanted, side) = (Arc::new(wanted), Side::default());
        Snapshot {
            name,
            version,
            revision,
            tables,
            wanted,
            regional,
            past,
            fallback: None,
            side,
            staging: None,
        }
    }

    /// The same content, with all that was changed or removed past revision `after` moved to `revision`.
    pub(crate) fn as_if_written_at(&self, revision: u64, after: u64) -> Snapshot {
        let move_table = |table: &Arc<Table>| {
            if table.revision <= after {
                return table.clone();
            }
            let mut moved = Table::clone(table);
            for entry in table.entries().filter(|entry| entry.revision > after) {
                moved.insert(Entry { revision, ..entry.clone() });
            }
            moved.revision = revision;
            Arc::new(moved)
        };
        let mut past = self.past.clone();
        for (key, retired) in self.past.retired.iter().filter(|it| it.1.superseded > after) {
            past.retired.insert(key.clone(), Retired { superseded: revision, ..retired.clone() });
        }
        Snapshot {
            name: self.name.clone(),
            version: self.version,
            revision,
            tables: self.tables.each_ref().map(move_table),
            wanted: self.wanted.clone(),
            regional: self.regional.clone(),
            past,
            fallback: self.fallback.clone(),
            side: self.side,
            staging: None,
        }
    }

    pub fn table(&self, kind: Kind) -> &Arc<Table> {
        &self.tables[kind as usize]
    }

    pub fn past(&self) -> &Past {
        &self.past
    }

    pub(crate) fn has_same(&self, other: &Snapshot, kind: Kind) -> bool {
        self.table(kind).id() == other.table(kind).id()
    }

    /// Whether going from `self` to `next` takes the full lane.
    pub(crate) fn needs_full_push(&self, next: &Snapshot) -> bool {
        self.name != next.name
            || Kind::ALL
                .into_iter()
                .any(|kind| step(kind) != Step::Leaves && !self.has_same(next, kind))
    }
}

/// A cluster that is retiring keeps its preference, unless a current one has taken over its assignment.
fn regional(clusters: &Table, past: &Past) -> Names {
    let assignments = |cluster: &Entry| {
        cluster.content.references_to(Kind::Endpoints).cloned().collect::<Vec<_>>()
    };
    let prefers = |cluster: &&Entry| cluster.content.prefers_own_region;
    let retired = past.of_kind(Kind::Cluster).map(|retired| &retired.entry);
    let mut names: Names = retired.filter(prefers).flat_map(assignments).collect();
    if !names.is_empty() {
        clusters.entries().flat_map(assignments).for_each(|name| _ = names.remove(&name));
    }
    names.extend(clusters.entries().filter(prefers).flat_map(assignments));
    names
}

/// Replicated memory of recent changes, so that any replica can pick up a proxy that missed them.
#[derive(Clone, Debug, Default)]
pub struct Past {
    /// Removed resources and replaced clusters, by kind, name and the revision that wrote them.
    pub retired: OrdMap<(Kind, Name, u64), Retired>,
    /// Until when (Unix milliseconds) a draining listener may use a resource that its successor does not.
    pub drains: OrdMap<(Kind, Name), u64>,
}

#[derive(Clone, Debug)]
pub struct Retired {
    pub entry: Entry,
    /// The revision that removed or replaced it.
    pub superseded: u64,
}

impl Retired {
    pub(crate) fn was_current_at(&self, revision: u64) -> bool {
        (self.entry.revision..self.superseded).contains(&revision)
    }
}

impl Past {
    pub(crate) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Retired> {
        let from = self.retired.range((kind, Name::default(), 0)..);
        from.take_while(move |(key, _)| key.0 == kind).map(|(_, retired)| retired)
    }

    /// Oldest first.
    pub(crate) fn of_name(
        &self,
        kind: Kind,
        name: &Name,
    ) -> impl DoubleEndedIterator<Item = &Retired> {
        self.retired
            .range((kind, name.clone(), 0)..=(kind, name.clone(), u64::MAX))
            .map(|(_, retired)| retired)
    }

    pub(crate) fn drains_until(&self, kind: Kind, name: &Name) -> Option<u64> {
        self.drains.get(&(kind, name.clone())).copied()
    }
}
