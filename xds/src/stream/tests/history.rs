//! A fake store: applies writes, and keeps every world that they made.

use std::sync::Arc;
use std::time::Duration;

use chancery_proto::{Kind, Reference, Resource};
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Cohort, Content, Entry, Retired, Snapshot, Table, World};
use crate::names::Name;

pub const RETIRE_AFTER_MS: u64 = 600_000;

pub fn kind(label: &str) -> Kind {
    Kind::from_label(label).unwrap_or_else(|| panic!("no kind {label:?}"))
}

fn reference(text: &str) -> Reference {
    let (label, name) = text.split_once('/').unwrap();
    Reference { kind: kind(label), name: name.to_owned() }
}

/// Reads `KIND/NAME=CONTENT`, then `>KIND/NAME` for each reference, `>ttl/SECONDS` and `>alias/NAME`.
/// The body is `NAME=CONTENT` with those marks.
fn entry(spec: &str, revision: u64) -> (Kind, Entry) {
    let mut parts = spec.split('>');
    let Reference { kind, name } = reference(parts.next().unwrap().rsplit_once('=').unwrap().0);
    let body = spec.split_once('/').unwrap().1.to_owned().into();
    let mut resource =
        Resource { kind, name, body, ttl: None, references: Vec::new(), aliases: Vec::new() };
    for part in parts {
        match part.split_once('/').unwrap() {
            ("ttl", seconds) => resource.ttl = Some(Duration::from_secs(seconds.parse().unwrap())),
            ("alias", alias) => resource.aliases.push(alias.to_owned()),
            _ => resource.references.push(reference(part)),
        }
    }
    (kind, Entry { content: Arc::new(Content::new(resource, &digest(spec.as_bytes()))), revision })
}

pub fn digest(body: &[u8]) -> [u8; 32] {
    [xxh3_64(body).to_le_bytes(); 4].as_flattened().try_into().unwrap()
}

/// Applies `spec`, or `-KIND/NAME`, to `tables`.
fn edit(tables: &mut [Arc<Table>], spec: &str, revision: u64) {
    let (kind, name, new) = match spec.strip_prefix('-').map(reference) {
        Some(removed) => (removed.kind, Name::from(removed.name), None),
        None => {
            let (kind, entry) = entry(spec, revision);
            (kind, entry.name().clone(), Some(entry))
        }
    };
    let table = &mut tables[kind as usize];
    if table.get(&name).as_ref().map(Entry::hash) != new.as_ref().map(Entry::hash) {
        let table = Arc::make_mut(table);
        table.remove(&name);
        new.into_iter().for_each(|entry| table.insert(entry));
        table.revision = revision;
    }
}

pub struct History {
    /// Indexed by revision.
    pub worlds: Vec<World>,
    /// The two sides of `web` while its rollout is active.
    sides: Option<[Arc<Snapshot>; 2]>,
}

impl History {
    pub fn new() -> History {
        History { worlds: vec![World { epoch: 7, ..World::default() }], sides: None }
    }

    pub fn latest(&self) -> &World {
        self.worlds.last().unwrap()
    }

    pub fn next(&mut self) -> &mut World {
        self.worlds.push(World { revision: self.worlds.len() as u64, ..self.latest().clone() });
        self.worlds.last_mut().unwrap()
    }

    pub fn write<'a>(
        &mut self,
        name: &str,
        specs: impl IntoIterator<Item = &'a str>,
        steady_ms: u64,
    ) {
        self.sides = None;
        let world = self.next();
        let old = world.snapshots.get(name).cloned();
        let before = Kind::ALL
            .map(|kind| old.as_ref().map_or_else(Table::empty, |old| old.table(kind).clone()));
        let mut tables = before.clone();
        specs.into_iter().for_each(|spec| edit(&mut tables, spec, world.revision));

        let mut recent = old.as_ref().map(|old| old.recent_changes().clone()).unwrap_or_default();
        for kind in Kind::ALL {
            for change in before[kind as usize].changes(&tables[kind as usize]) {
                let Some(old) = change.old else { continue };
                if change.new.is_none() || kind == Kind::Cluster {
                    let retired = Retired { entry: old.clone(), superseded: world.revision };
                    recent.retired.insert((kind, change.name.clone(), old.revision), retired);
                }
                let dropped = |to: &&(Kind, Name)| {
                    change.new.as_ref().is_none_or(|new| !new.content.references.contains(to))
                };
                let used = old.content.references.iter().filter(|_| kind == Kind::Listener);
                for to in used.filter(dropped) {
                    recent.drains.insert(to.clone(), steady_ms + RETIRE_AFTER_MS);
                }
            }
        }
        let version = old.map_or(1, |old| old.version + 1);
        let snapshot = Snapshot::new(name.into(), version, world.revision, tables, &[], recent);
        world.snapshots.insert(name.into(), Arc::new(snapshot));
        world.deleted.remove(name);
    }

    /// Writes a version of `web` that no proxy gets yet, perhaps in place of another.
    pub fn stage<'a>(&mut self, specs: impl IntoIterator<Item = &'a str>, steady_ms: u64) {
        let current = self.latest().snapshots["web"].clone();
        let last_good = self.sides.take().map_or(current, |[last_good, _]| last_good);
        self.write("web", specs, steady_ms);
        self.sides = Some([last_good, self.latest().snapshots["web"].clone()]);
        self.serve(Vec::new());
    }

    /// Opens a wave of the active rollout for everyone.
    pub fn open_wave(&mut self) {
        let revision = self.next().revision;
        self.serve(vec![(Cohort::Everyone, revision)]);
    }

    fn serve(&mut self, waves: Vec<(Cohort, u64)>) {
        let [last_good, staged] = self.sides.as_ref().unwrap();
        let copy = |of: &Snapshot| {
            let (tables, recent) =
                (Kind::ALL.map(|kind| of.table(kind).clone()), staged.recent_changes().clone());
            Snapshot::new("web".into(), of.version, of.revision, tables, &[], recent)
        };
        let snapshot = copy(staged).staged(last_good.revision, waves, Some(copy(last_good)));
        self.worlds.last_mut().unwrap().snapshots.insert("web".into(), Arc::new(snapshot));
    }

    /// Marks the current version of `web` as rejected, with that of `revision` as the last accepted one.
    pub fn mark(&mut self, revision: usize) {
        let earlier = self.worlds[revision].snapshots["web"].clone();
        let snapshots = &mut self.next().snapshots;
        let current = &snapshots["web"];
        let mut marked = current.as_if_written_at(current.revision, u64::MAX);
        marked.fallback = Some(earlier);
        snapshots.insert("web".into(), Arc::new(marked));
    }

    /// Writes live endpoints of a snapshot, or the shared ones.
    pub fn live<'a>(&mut self, snapshot: Option<&str>, specs: impl IntoIterator<Item = &'a str>) {
        let world = self.next();
        let table = match snapshot {
            Some(name) => world.live.entry(name.into()).or_default(),
            None => &mut world.shared_live,
        };
        let mut tables = [Table::empty(), table.clone()];
        specs.into_iter().for_each(|spec| edit(&mut tables, spec, world.revision));
        [_, *table] = tables;
    }

    /// Changes the live secrets that `web` gets.
    pub fn secrets<'a>(&mut self, specs: impl IntoIterator<Item = &'a str>) {
        let world = self.next();
        let table = world.secrets.entry("web".into()).or_default();
        let mut tables = [Table::empty(), Table::empty(), table.clone()];
        specs.into_iter().for_each(|spec| edit(&mut tables, spec, world.revision));
        [_, _, *table] = tables;
    }

    pub fn delete(&mut self, name: &str) {
        let world = self.next();
        world.snapshots.remove(name);
        world.live.remove(name);
        world.deleted.insert(name.into(), world.revision);
    }
}
