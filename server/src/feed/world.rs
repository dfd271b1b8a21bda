//! Turns each view of the store into the world that xDS serves, at a cost that follows what changed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chancery_api::policy::Wave;
use chancery_catalog::layout::{self, DrainMeta, SupersededMeta};
use chancery_catalog::rollouts::{self, LastGood, StoredRollout};
use chancery_catalog::{rejections, snapshot};
use chancery_proto::Kind;
use chancery_store::{Record, View};
use chancery_xds::{Cohort, Entry, Name, RecentChanges, Retired, Snapshot, Table, World};

use super::contents::{Contents, for_each_change, group};
use super::live::LiveEndpoints;
use super::secrets::{Change, LiveSecrets};

/// Reads an earlier version of a snapshot from this replica's disk.
type History = Box<dyn Fn(&View, &str, u64) -> Option<Arc<Record>> + Send>;

pub struct WorldBuilder {
    history: History,
    view: Arc<View>,
    world: World,
    contents: Contents,
    live: LiveEndpoints,
    secrets: LiveSecrets,
    /// The stacks, which no proxy gets by themselves.
    stacks: HashMap<String, Arc<Snapshot>>,
}

impl WorldBuilder {
    pub fn new(history: History) -> WorldBuilder {
        let (view, world, contents, live, secrets, stacks) = Default::default();
        WorldBuilder { live, secrets, history, view, world, contents, stacks }
    }

    /// The world for `view`, without its schema.
    pub fn advance(&mut self, view: Arc<View>) -> World {
        let old = std::mem::replace(&mut self.view, view.clone());
        let mut snapshots = BTreeSet::new();
        for (key, before, _) in layout::changes(&old.records, &view.records) {
            match key.kind.as_str() {
                layout::SNAPSHOT | layout::SUPERSEDED | layout::ROLLOUT | layout::REJECTIONS => {
                    _ = snapshots.insert(key.name.as_str())
                }
                layout::ENDPOINTS => {
                    let before = before.map(|record| &**record);
                    self.live.advance(&key.name, before, &view, &mut self.contents, &mut self.world)
                }
                _ => {}
            }
        }
        let stacks: BTreeSet<_> =
            snapshots.extract_if(.., |name| snapshot::is_stack(name)).collect();
        for name in &stacks {
            let previous = self.stacks.remove(*name);
            let stack = self.build(name, previous.as_deref(), &old, &view);
            self.stacks.extend(stack.map(|stack| (name.to_string(), Arc::new(stack))));
        }
        if !stacks.is_empty() {
            let inherits = |own: &Record| {
                layout::meta(own).link.is_some_and(|link| stacks.contains(link.stack.as_str()))
            };
            snapshots.extend(
                snapshot::all(&view, None).filter(|(_, own)| inherits(own)).map(|(name, _)| name),
            );
        }
        let history = &|name: &str, version| (self.history)(&view, name, version);
        let change = Change { old: &old, new: &view, snapshots: &snapshots, history };
        self.secrets.advance(change, &mut self.contents, &mut self.world);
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

    fn snapshot(&mut self, name: &str, old: &View, new: &View) {
        let previous = self.world.snapshots.remove(name);
        self.world.undeleted.remove(name);
        self.world.layers.remove(name);
        let Ok(own) = snapshot::existing(new, name) else { return };
        let meta = layout::meta(own);
        if meta.is_layer {
            return drop(self.world.layers.insert(name.into()));
        }
        // What was served has the stack's resources too, so it is no start for the snapshot's own.
        let had_stack =
            snapshot::existing(old, name).is_ok_and(|old| layout::meta(old).link.is_some());
        let Some(snapshot) = self.build(name, previous.as_deref().filter(|_| !had_stack), old, new)
        else {
            return;
        };

        let past = new.records.get(&layout::superseded_key(name));
        let undeleted =
            past.and_then(|past| past.item(layout::UNDELETED_GROUP, "")).map(|item| item.revision);
        let since = undeleted.max(meta.link.map(|_| own.created));
        self.world.undeleted.extend(since.map(|revision| (snapshot.name().clone(), revision)));
        self.world.snapshots.insert(snapshot.name().clone(), Arc::new(snapshot));
    }

    /// `previous` is what [`WorldBuilder::own_part`] made of the record in `old`.
    fn build(
        &mut self,
        name: &str,
        previous: Option<&Snapshot>,
        old: &View,
        new: &View,
    ) -> Option<Snapshot> {
        let own = snapshot::existing(new, name).ok()?;
        // Proxies keep what they have, which is safer than a version that may be meant for one of them.
        let rollout = rollouts::read(new, name);
        let rollout = rollout
            .inspect_err(
                |error| tracing::error!(snapshot = name, %error, "a snapshot is not served"),
            )
            .ok()?;
        let stack = snapshot::stack(new, own);
        let offset = stack.as_ref().map_or(0, |(link, _)| link.stack_version);
        let mut snapshot = self.own_part(name, own, offset, previous, old, new)?;
        for (stored, kind) in rollout.iter().flat_map(|stored| Kind::ALL.map(|kind| (stored, kind)))
        {
            // The waves of a current version say for themselves when they got what it changed.
            if !(stored.is_current() && stored.settled(kind) > stored.rollout.last_good.revision) {
                snapshot.settle(kind, stored.settled(kind));
            }
        }
        if snapshot::is_stack(name) {
            snapshot.layers = layout::meta(own).layers.into_iter().map(Name::from).collect();
        }
        let base = match &stack {
            Some((link, _)) => Some(self.stacks.get(&link.stack)?.clone()),
            None => None,
        };
        if let Some(earlier) =
            rejections::fallback(new, name).and_then(|version| (self.history)(new, name, version))
        {
            let whole = base.as_ref().map(|base| snapshot.over(base));
            snapshot.fallback = self.earlier(
                name,
                &earlier,
                &snapshot::resolve(new, own),
                whole.as_ref().unwrap_or(&snapshot),
            );
        }
        if let Some(((link, record), base)) = stack.zip(base) {
            if layout::version_number(record) > link.stack_version {
                return Some(snapshot.over_sides(&base));
            }
            // It was written with this version of the stack or after it, so the stack's waves are not its own.
            snapshot = snapshot.over(&base);
            let is_earlier = |stored: &StoredRollout<'_>| {
                own.version.as_ref().is_some_and(|info| stored.began() < info.revision)
            };
            if let Some(stored) = rollouts::read(new, &link.stack).ok().flatten().filter(is_earlier)
            {
                Kind::ALL.into_iter().for_each(|kind| snapshot.settle(kind, stored.settled(kind)));
            }
        }
        if let Some(stored) = rollout.filter(StoredRollout::is_current) {
            let last_good =
                stored.rollout.phase.is_active().then(|| self.last_good(name, &snapshot, &stored));
            snapshot =
                snapshot.staged(stored.rollout.last_good.revision, cohorts(&stored), last_good);
            snapshot.led_by = stored.rollout.led_by.map(Name::from);
        }
        Some(snapshot)
    }

    /// What the record itself holds. `offset` is taken off its version.
    fn own_part(
        &mut self,
        name: &str,
        own: &Record,
        offset: u64,
        previous: Option<&Snapshot>,
        old: &View,
        new: &View,
    ) -> Option<Snapshot> {
        let before = |key| previous.and(old.records.get(&key)).map(|record| &**record);
        let tables = Kind::ALL.map(|kind| {
            let (before, after) = (
                group(before(layout::snapshot_key(name)), kind.label()),
                own.groups.get(kind.label()),
            );
            self.contents.table(kind, previous.map(|snapshot| snapshot.table(kind)), before, after)
        });
        let mut past =
            previous.map(|previous| previous.recent_changes().clone()).unwrap_or_default();
        let key = layout::superseded_key(name);
        let after = new.records.get(&key).map(|record| &**record);
        update_past(&mut past, before(key), after, &mut self.contents);
        let (info, externals) = (own.version.as_ref()?, layout::external_clusters(own));
        Some(Snapshot::new(
            name.into(),
            info.version.wrapping_sub(offset),
            info.revision,
            tables,
            &externals,
            past,
        ))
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
            for (item, revision) in stored.replaced(kind) {
                table.insert(Entry { content: self.contents.content(kind, &item), revision });
            }
            table.revision = stored.last_good_revision(kind);
        }
        let LastGood { version, revision, external_clusters, .. } = &stored.rollout.last_good;
        let (tables, past) = (tables.map(Arc::new), staged.recent_changes().clone());
        Snapshot::new(name.into(), *version, *revision, tables, external_clusters, past)
    }
}

fn update_past(
    past: &mut RecentChanges,
    before: Option<&Record>,
    after: Option<&Record>,
    contents: &mut Contents,
) {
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
                let content = contents.of_parts(kind, &meta.name, &item, meta.item);
                let entry = Entry { content: Arc::new(content), revision: meta.written };
                past.retired.insert(key, Retired { entry, superseded: item.revision });
            },
        );
    }
    for_each_change(
        group(before, layout::DRAIN_GROUP),
        group(after, layout::DRAIN_GROUP),
        |name, _, after| {
            let Some(drained) = layout::reference(name) else { return };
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
        _ => Cohort::Listed(members.into()),
    };
    let cohorts = stored.rollout.policy.waves.iter().zip(stored.members()).map(cohort);
    cohorts.zip(stored.wave_revisions()).collect()
}
