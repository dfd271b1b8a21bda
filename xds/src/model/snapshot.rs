//! One version of a snapshot, with what it recently replaced.

use std::sync::Arc;

use chancery_proto::Kind;

use super::entry::Entry;
use super::kinds::{Step, step};
use super::recent_changes::{Past, Retired};
use super::rollout::{Cohort, Side};
use super::table::Table;
use crate::names::{Name, Names};
use crate::process::proxy_key;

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

#[derive(Debug, Default)]
pub struct Staging {
    pub waves: Vec<(Cohort, Arc<Snapshot>)>,
    last_good: Option<Arc<Snapshot>>,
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

    /// Gives this version only to `waves`, each with the revision that opened it, and `last_good` to all others.
    /// Without that the rollout is over, and the waves only say since when each proxy has had the version.
    /// What is staged is all that was written past revision `after`.
    pub fn staged(
        mut self,
        after: u64,
        waves: Vec<(Cohort, u64)>,
        last_good: Option<Snapshot>,
    ) -> Snapshot {
        let side = Side { staged: self.revision, ..Side::default() };
        let wave = |(index, (cohort, opened)): (usize, (Cohort, u64))| {
            let mut snapshot = self.as_if_written_at(opened, after);
            snapshot.side = Side { on_trial: last_good.is_some().then_some(index + 1), ..side };
            (cohort, Arc::new(snapshot))
        };
        let waves = waves.into_iter().enumerate().map(wave).collect();
        let last_good = last_good.map(|mut snapshot| {
            snapshot.side = Side { held_back: true, ..side };
            Arc::new(snapshot)
        });
        self.staging = Some(Box::new(Staging { waves, last_good }));
        self
    }

    /// What one proxy gets of it.
    pub(crate) fn for_proxy<'a>(self: &'a Arc<Self>, id: &str, region: &str) -> &'a Arc<Snapshot> {
        let Some(staging) = &self.staging else { return self };
        let key = proxy_key(id);
        let wave = staging.waves.iter().find(|(cohort, _)| cohort.covers(key, region));
        wave.map(|(_, snapshot)| snapshot).or(staging.last_good.as_ref()).unwrap_or(self)
    }

    pub(crate) fn is_same_version(&self, other: &Snapshot) -> bool {
        self.version == other.version && self.name == other.name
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
