//! Turns each view of the store into the world that xDS serves, at a cost that follows what changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use chancery_api::policy::Wave;
use chancery_catalog::layout::{self, DrainMeta, SupersededMeta};
use chancery_catalog::rejections;
use chancery_catalog::rollouts::{self, LastGood, StoredRollout};
use chancery_proto::Kind;
use chancery_store::{Group, Record, View};
use chancery_xds::{Cohort, Content, Entry, Name, RecentChanges, Retired, Snapshot, Table, World};

use super::contents::{Contents, for_each_change};

/// Reads an earlier version of a snapshot from this replica's disk.
type History = Box<dyn Fn(&str, u64) -> Option<Record> + Send>;

pub struct WorldBuilder {
    history: History,
    view: Arc<View>,
    world: World,
    contents: Contents,
}

impl WorldBuilder {
    pub fn new(history: History) -> WorldBuilder {
        let (view, world, contents) = Default::default();
        WorldBuilder { history, view, world, contents }
    }

    /// The world for `view`, without its schema.
    pub fn advance(&mut self, view: Arc<View>) -> World {
        let old = std::mem::replace(&mut self.view, view.clone());
        let mut snapshots = BTreeSet::new();
        for (key, before, after) in layout::changes(&old.records, &view.records) {
            match key.kind.as_str() {
                layout::SNAPSHOT | layout::SUPERSEDED | layout::ROLLOUT | layout::REJECTIONS => {
                    _ = snapshots.insert(key.name.as_str())
                }
                layout::ENDPOINTS => {
                    self.live(&key.name, before.map(|it| &**it), after.map(|it| &**it))
                }
                _ => {}
            }
        }
        snapshots.into_iter().for_each(|name| self.snapshot(name, &old, &view));
        for (key, _, after) in layout::changes(&old.deleted, &view.deleted)
            .filter(|(key, ..)| key.kind == layout::SNAPSHOT)
        {
            match after {
                Some(revision) => self.world.deleted.insert(key.name.as_str().into(), *revision),
                None => self.world.deleted.remove(key.name.as_str()),
            };
        }
        (self.world.epoch, self.world.revision) = (view.epoch, view.revision);
        self.world.clone()
    }

    fn live(&mut self, snapshot: &str, before: Option<&Record>, after: Option<&Record>) {
        let is_shared = snapshot == layout::SHARED;
        let old =
            if is_shared { Some(&self.world.shared_live) } else { self.world.live.get(snapshot) };
        let (before, after) =
            (group(before, layout::ENDPOINTS_GROUP), group(after, layout::ENDPOINTS_GROUP));
        let table = self.contents.table(Kind::Endpoints, old, before, after);
        match after {
            _ if is_shared => self.world.shared_live = table,
            Some(_) => drop(self.world.live.insert(snapshot.into(), table)),
            None => drop(self.world.live.remove(snapshot)),
        }
    }

    fn snapshot(&mut self, name: &str, old: &View, new: &View) {
        let previous = self.world.snapshots.remove(name);
        self.world.undeleted.remove(name);
        let key = layout::snapshot_key(name);
        let Some(record) = new.records.get(&key) else { return };
        let Some(version) = &record.version else { return };
        // Proxies keep what they have, which is safer than a version that may be meant for one of them.
        let Ok(rollout) = rollouts::read(new, name).inspect_err(
            |error| tracing::error!(snapshot = name, %error, "a snapshot is not served"),
        ) else {
            return;
        };
        let before = previous.as_ref().and(old.records.get(&key));
        let tables = Kind::ALL.map(|kind| {
            // The waves of a current version say for themselves when they got what it changed.
            let is_staged = |stored: &StoredRollout<'_>| {
                stored.is_current() && stored.settled(kind) > stored.rollout.last_good.revision
            };
            let settling = rollout.as_ref().filter(|stored| !is_staged(stored));
            let (before, after) =
                (group(before.map(|it| &**it), kind.label()), record.groups.get(kind.label()));
            let mut table = self.contents.table(
                kind,
                previous.as_ref().map(|snapshot| snapshot.table(kind)),
                before,
                after,
            );
            let settled = settling.map_or(0, |rollout| rollout.settled(kind));
            if settled > table.revision {
                Arc::make_mut(&mut table).revision = settled;
            }
            table
        });

        let key = layout::superseded_key(name);
        let before = previous.as_ref().and(old.records.get(&key)).map(|it| &**it);
        let mut past =
            previous.map(|previous| previous.recent_changes().clone()).unwrap_or_default();
        let after = new.records.get(&key).map(|it| &**it);
        update_past(&mut past, before, after);
        let undeleted = after.and_then(|record| record.item(layout::UNDELETED_GROUP, ""));
        self.world.undeleted.extend(undeleted.map(|item| (Name::from(name), item.revision)));

        let externals = layout::external_clusters(record);
        let mut snapshot =
            Snapshot::new(name.into(), version.version, version.revision, tables, &externals, past);
        snapshot.fallback = rejections::fallback(new, name)
            .and_then(|version| (self.history)(name, version))
            .and_then(|earlier| self.earlier(name, &earlier, record, &snapshot));
        if let Some(stored) = rollout.filter(StoredRollout::is_current) {
            let is_active = stored.rollout.phase.is_active();
            let last_good = is_active.then(|| self.last_good(name, &snapshot, &stored));
            snapshot =
                snapshot.staged(stored.rollout.last_good.revision, cohorts(&stored), last_good);
        }
        self.world.snapshots.insert(name.into(), Arc::new(snapshot));
    }

    /// An earlier version, which shares with `current` all that is the same. `record` is that of `current`.
    fn earlier(
        &mut self,
        name: &str,
        earlier: &Record,
        record: &Record,
        current: &Snapshot,
    ) -> Option<Arc<Snapshot>> {
        let tables = Kind::ALL.map(|kind| {
            let [from, to] = [record, earlier].map(|record| record.groups.get(kind.label()));
            self.contents.table(kind, Some(current.table(kind)), from, to)
        });
        let (info, past) = (earlier.version.as_ref()?, current.recent_changes().clone());
        let externals = layout::external_clusters(earlier);
        Some(Arc::new(Snapshot::new(
            name.into(),
            info.version,
            info.revision,
            tables,
            &externals,
            past,
        )))
    }

    /// The version before `staged`, just as it was served.
    fn last_good(&mut self, name: &str, staged: &Snapshot, stored: &StoredRollout<'_>) -> Snapshot {
        let mut tables = Kind::ALL.map(|kind| Table::clone(staged.table(kind)));
        stored.added().for_each(|added| tables[added.kind as usize].remove(&added.name));
        for (kind, table) in Kind::ALL.into_iter().zip(&mut tables) {
            for (resource, item, revision) in stored.replaced(kind) {
                let meta = layout::encode(&layout::ItemMeta::of(&resource));
                let content = self.contents.intern((kind, item.hash, meta), || resource);
                table.insert(Entry { content, revision });
            }
            table.revision = stored.last_good_revision(kind);
        }
        let LastGood { version, revision, external_clusters, .. } = &stored.rollout.last_good;
        let (tables, past) = (tables.map(Arc::new), staged.recent_changes().clone());
        Snapshot::new(name.into(), *version, *revision, tables, external_clusters, past)
    }
}

fn group<'a>(record: Option<&'a Record>, name: &str) -> Option<&'a Group> {
    record?.groups.get(name)
}

fn update_past(past: &mut RecentChanges, before: Option<&Record>, after: Option<&Record>) {
    for kind in Kind::ALL {
        for_each_change(
            group(before, kind.label()),
            group(after, kind.label()),
            |_, before, after| {
                let Some(item) = after.or(before) else { return };
                let meta: SupersededMeta = layout::decode(&item.meta);
                let key = (kind, Name::from(meta.name.as_str()), meta.written);
                if after.is_none() {
                    return drop(past.retired.remove(&key));
                }
                let content = Content::new(
                    meta.item.into_resource(kind, &meta.name, item.body.clone()),
                    &item.hash.0,
                );
                let entry = Entry { content: Arc::new(content), revision: meta.written };
                past.retired.insert(key, Retired { entry, superseded: item.revision });
            },
        );
    }
    for_each_change(
        group(before, layout::DRAIN_GROUP),
        group(after, layout::DRAIN_GROUP),
        |name, _, after| {
            let Some(drained) = layout::drained(name) else { return };
            let key = (drained.kind, Name::from(drained.name));
            match after {
                Some(item) => {
                    past.drains.insert(key, layout::decode::<DrainMeta>(&item.meta).until_ms)
                }
                None => past.drains.remove(&key),
            };
        },
    );
}

/// Who is in each open wave, and the revision that opened it.
fn cohorts(stored: &StoredRollout<'_>) -> Vec<(Cohort, u64)> {
    let cohort = |(wave, members): (&Wave, Vec<u64>)| match wave {
        Wave::Region(name) => Cohort::Region(name.clone()),
        _ if *wave == Wave::EVERYONE => Cohort::Everyone,
        _ => Cohort::Listed(members),
    };
    let cohorts = stored.rollout.policy.waves.iter().zip(stored.members()).map(cohort);
    cohorts.zip(stored.wave_revisions()).collect()
}
