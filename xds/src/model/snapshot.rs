//! One version of a snapshot, with what it recently replaced.

use std::sync::Arc;

use chancery_proto::Kind;

use super::assignments::{Assignments, regional_names};
use super::entry::Entry;
use super::kinds::{Phase, phase};
use super::locality_rules::LocalityRules;
use super::recent_changes::{RecentChanges, Retired};
use super::rollout::{Cohort, RolloutSide};
use super::table::Table;
use crate::names::Name;
use crate::process::proxy_key;

#[derive(Debug)]
pub struct Snapshot {
    pub(crate) name: Name,
    pub(crate) version: u64,
    pub(crate) revision: u64,
    tables: [Arc<Table>; Kind::ALL.len()],
    pub(crate) assignments: Arc<Assignments>,
    recent: RecentChanges,
    /// The last accepted version, if a proxy has rejected this one.
    pub fallback: Option<Arc<Snapshot>>,
    pub(crate) side: RolloutSide,
    pub(crate) rollout: Option<Box<Rollout>>,
    /// The layers that it is composed from.
    pub layers: Arc<[Name]>,
    /// The layer in whose rollout it takes part.
    pub led_by: Option<Name>,
}

#[derive(Debug, Default)]
pub struct Rollout {
    pub waves: Vec<(Cohort, Arc<Snapshot>)>,
    last_good: Option<Arc<Snapshot>>,
}

/// Worlds share the snapshots that did not change, so comparing addresses is enough.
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
        recent: RecentChanges,
    ) -> Snapshot {
        let [clusters, held] = [Kind::Cluster, Kind::Endpoints].map(|it| &tables[it as usize]);
        let assignments = Assignments::shared(clusters, held, external_clusters, &recent);
        let side = RolloutSide::default();
        Snapshot {
            name,
            version,
            revision,
            tables,
            assignments,
            recent,
            fallback: None,
            side,
            rollout: None,
            layers: Arc::default(),
            led_by: None,
        }
    }

    /// A copy in which every change and removal after revision `after` is dated to `revision`.
    pub(crate) fn as_if_written_at(&self, revision: u64, after: u64) -> Snapshot {
        let move_table = |table: &Arc<Table>| {
            if table.revision <= after {
                return table.clone();
            }
            let mut moved = Table::clone(table);
            for entry in table.entries().filter(|entry| entry.revision > after) {
                moved.insert(Entry { revision, ..entry });
            }
            moved.revision = revision;
            Arc::new(moved)
        };
        let mut recent = self.recent.clone();
        for (key, retired) in
            self.recent.retired.iter().filter(|(_, retired)| retired.superseded > after)
        {
            recent.retired.insert(key.clone(), Retired { superseded: revision, ..retired.clone() });
        }
        Snapshot {
            name: self.name.clone(),
            version: self.version,
            revision,
            tables: self.tables.each_ref().map(move_table),
            assignments: self.assignments.clone(),
            recent,
            fallback: self.fallback.clone(),
            side: self.side,
            rollout: None,
            layers: self.layers.clone(),
            led_by: None,
        }
    }

    /// This snapshot's resources over those of `base`, with which it shares all that it does not replace. Its version
    /// is added to that of `base`, with wrapping.
    pub fn over(&self, base: &Snapshot) -> Snapshot {
        let tables = Kind::ALL.map(|kind| self.table(kind).over(base.table(kind)));
        let mut recent = base.recent.clone();
        recent.retired.extend(self.recent.retired.clone());
        for (name, until) in &self.recent.drains {
            let latest = recent.drains.entry(name.clone()).or_default();
            *latest = (*latest).max(*until);
        }
        let (own, inherited) = (&*self.assignments, &*base.assignments);
        let (mut assignments, held) = (inherited.clone(), &tables[Kind::Endpoints as usize]);
        for name in own.live.iter().filter(|it| !held.contains(it) && !inherited.live.contains(it))
        {
            Arc::make_mut(&mut assignments.live).insert(name.clone());
        }
        for own in self.table(Kind::Endpoints).contents() {
            if inherited.live.contains(&own.name) {
                Arc::make_mut(&mut assignments.live).remove(&own.name);
            }
        }
        let has_clusters = !self.table(Kind::Cluster).is_empty()
            || self.recent.of_kind(Kind::Cluster).next().is_some();
        let clusters = &tables[Kind::Cluster as usize];
        if has_clusters && !(own.regional.is_empty() && inherited.regional.is_empty()) {
            let names = regional_names(clusters, &recent);
            if names.id() != inherited.regional.id() {
                assignments.regional = Arc::new(names);
            }
        }
        if has_clusters && !(own.rules.is_empty() && inherited.rules.is_empty()) {
            assignments.rules = Arc::new(LocalityRules::new(clusters, &recent));
        }
        Snapshot {
            name: self.name.clone(),
            version: self.version.wrapping_add(base.version),
            revision: self.revision.max(base.revision),
            tables,
            assignments: Arc::new(assignments),
            recent,
            fallback: self.fallback.clone(),
            side: base.side,
            rollout: None,
            layers: base.layers.clone(),
            led_by: None,
        }
    }

    /// [`Snapshot::over`], with the sides of the rollout of `base`. A snapshot that replaces all that the rollout
    /// changes takes no part in it, since its proxies would be canaries that test nothing.
    pub fn over_sides(&self, base: &Snapshot) -> Snapshot {
        let mut snapshot = self.over(base);
        let Some(rollout) = &base.rollout else { return snapshot };
        let last_good = rollout.last_good.as_ref().map(|side| Arc::new(self.over(side)));
        let is_same = |side: &Arc<Snapshot>| {
            Kind::ALL
                .iter()
                .all(|kind| side.table(*kind).digest() == snapshot.table(*kind).digest())
        };
        if !last_good.as_ref().is_some_and(is_same) {
            let waves = rollout
                .waves
                .iter()
                .map(|(cohort, side)| (cohort.clone(), Arc::new(self.over(side))));
            snapshot.rollout = Some(Box::new(Rollout { waves: waves.collect(), last_good }));
            snapshot.led_by = base.led_by.clone();
        }
        snapshot
    }

    /// Dates a kind's last change to no earlier than `revision`.
    pub fn settle(&mut self, kind: Kind, revision: u64) {
        if revision > self.table(kind).revision {
            Arc::make_mut(&mut self.tables[kind as usize]).revision = revision;
        }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn table(&self, kind: Kind) -> &Arc<Table> {
        &self.tables[kind as usize]
    }

    pub fn recent_changes(&self) -> &RecentChanges {
        &self.recent
    }

    pub(crate) fn has_same(&self, other: &Snapshot, kind: Kind) -> bool {
        self.table(kind).id() == other.table(kind).id()
    }

    /// Whether going from `self` to `next` takes the full lane.
    pub(crate) fn needs_full_push(&self, next: &Snapshot) -> bool {
        self.name != next.name
            || Kind::ALL
                .into_iter()
                .any(|kind| phase(kind) != Phase::Dependencies && !self.has_same(next, kind))
    }

    /// Stages the changes since revision `after`. Only `waves` get them, each from the revision that opened it, and all
    /// other proxies get `last_good`. Without `last_good` the rollout is over, and the waves only say since when each
    /// proxy has had the version.
    pub fn staged(
        mut self,
        after: u64,
        waves: Vec<(Cohort, u64)>,
        last_good: Option<Snapshot>,
    ) -> Snapshot {
        let side = RolloutSide { staged_revision: self.revision, ..RolloutSide::default() };
        let wave = |(index, (cohort, opened)): (usize, (Cohort, u64))| {
            let mut snapshot = self.as_if_written_at(opened, after);
            snapshot.side = RolloutSide { wave: last_good.is_some().then_some(index + 1), ..side };
            (cohort, Arc::new(snapshot))
        };
        let waves = waves.into_iter().enumerate().map(wave).collect();
        let last_good = last_good.map(|mut snapshot| {
            snapshot.side = RolloutSide { is_last_good: true, ..side };
            Arc::new(snapshot)
        });
        self.rollout = Some(Box::new(Rollout { waves, last_good }));
        self
    }

    /// The side of the rollout that a node gets.
    pub fn for_proxy<'a>(self: &'a Arc<Self>, id: &str, region: &str) -> &'a Arc<Snapshot> {
        let Some(rollout) = &self.rollout else { return self };
        let key = proxy_key(id);
        let wave = rollout.waves.iter().find(|(cohort, _)| cohort.covers(key, region));
        wave.map(|(_, snapshot)| snapshot).or(rollout.last_good.as_ref()).unwrap_or(self)
    }

    pub(crate) fn is_same_version(&self, other: &Snapshot) -> bool {
        self.version == other.version && self.name == other.name
    }
}
