//! Which clusters use which live assignments, for the warnings and guards of an endpoint write.
//!
//! Those writes are frequent, so they must not look through a snapshot's clusters, let alone through all snapshots.
//! This index follows the store by the differences between views instead.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use chancery_proto::{Kind, Reference, Resource};
use chancery_store::{Group, Item, Items, Key, Record, View};
use imbl::OrdMap;

use crate::model::layout::{self, SHARED, SupersededMeta};
use crate::model::snapshot;
use crate::versions::is_lifted;

/// What a snapshot can say about a name.
#[derive(Clone, Copy, Hash)]
enum Fact {
    /// A cluster takes its endpoints from the service of this name.
    Used,
    /// The version holds an assignment of this name.
    Held,
    /// A cluster has this name.
    Cluster,
}

#[derive(Default)]
pub struct Usage {
    records: OrdMap<Key, Arc<Record>>,
    /// How often each (fact, name) is true in all snapshots, under [`SHARED`], and in a snapshot's rollout, under its
    /// name. Keys are hashes, which keeps the index small; a collision could only cost a warning or a `force`.
    counts: HashMap<u64, u32>,
    /// For a service's hash and a cluster's name: in how many snapshots that cluster uses that service. Nothing here
    /// grows with the snapshots that have the same clusters.
    users: BTreeMap<(u64, Arc<str>), u32>,
    hasher: RandomState,
}

impl Usage {
    /// Whether [`Usage::advance`] has more to do than to note the view.
    pub fn is_behind(&self, view: &View) -> bool {
        layout::changes(&self.records, &view.records).any(|(key, ..)| is_indexed(key))
    }

    /// Whether so many clusters and assignments have changed.
    pub fn is_behind_by(&self, count: usize, view: &View) -> bool {
        let changed = changed_groups(&self.records, view);
        changed.map(|(_, _, [old, new])| old.changes(&new).take(count).count()).sum::<usize>()
            >= count
    }

    pub fn advance(&mut self, view: &View) {
        let before = std::mem::replace(&mut self.records, view.records.clone());
        for (key, kind, [old, new]) in changed_groups(&before, view) {
            for (name, old, new) in old.changes(&new) {
                old.inspect(|item| self.count_item(key, kind, name, *item, -1));
                new.inspect(|item| self.count_item(key, kind, name, *item, 1));
            }
        }
    }

    fn count_item(&mut self, key: &Key, kind: Kind, name: &Arc<str>, item: Item<'_>, step: i32) {
        let service = if key.kind == layout::ROLLOUT {
            let SupersededMeta { item: meta, .. } = layout::decode(&item.meta);
            service_among(meta.into_resource(kind, name, item.body.clone()))
        } else if kind == Kind::Endpoints {
            return self.count(Fact::Held, SHARED, name, step);
        } else {
            self.count(Fact::Cluster, SHARED, name, step);
            service_of(name, item)
        };
        let Some(service) = service else { return };
        self.count(Fact::Used, SHARED, &service.name, step);
        if key.kind == layout::ROLLOUT {
            return self.count(Fact::Used, &key.name, &service.name, step);
        }
        let user = (self.hasher.hash_one(service.name.as_str()), name.clone());
        match self.users.get(&user).unwrap_or(&0).saturating_add_signed(step) {
            0 => self.users.remove(&user),
            count => self.users.insert(user, count),
        };
    }

    fn count(&mut self, fact: Fact, scope: &str, name: &str, step: i32) {
        let key = self.hasher.hash_one((fact, scope, name));
        match self.counts.get(&key).unwrap_or(&0).saturating_add_signed(step) {
            0 => self.counts.remove(&key),
            count => self.counts.insert(key, count),
        };
    }

    fn any(&self, fact: Fact, scope: &str, name: &str) -> bool {
        self.counts.contains_key(&self.hasher.hash_one((fact, scope, name)))
    }

    /// Whether a cluster of the snapshot, or with [`SHARED`] of any, takes its endpoints from the service.
    pub fn is_used(&self, scope: &str, service: &str) -> bool {
        let stack = || layout::meta(self.records.get(&layout::snapshot_key(scope))?).link;
        let uses =
            |scope: &str| self.any(Fact::Used, scope, service) || self.has_user(scope, service);
        uses(scope) || stack().is_some_and(|link| uses(&link.stack))
    }

    /// Looks at the clusters that use the service in any snapshot, or at this snapshot's if those are fewer.
    fn has_user(&self, snapshot: &str, service: &str) -> bool {
        let record = self.records.get(&layout::snapshot_key(snapshot));
        let group = record.and_then(|record| record.groups.get(Kind::Cluster.label()));
        let Some(Group { items: clusters, .. }) = group else { return false };
        let is_user = |name: &Arc<str>| {
            let used = clusters.get(name).and_then(|cluster| service_of(name, cluster));
            used.is_some_and(|used| used.name == service)
        };
        let hash = self.hasher.hash_one(service);
        let users = self.users.range((hash, Arc::<str>::default())..).map(|(user, _)| user);
        let mut names = users.take_while(|(of, _)| *of == hash).map(|(_, name)| name);
        names.by_ref().take(clusters.len()).any(is_user)
            || (names.next().is_some() && clusters.keys().any(is_user))
    }

    /// Why a live assignment of `service` in `scope` would not reach the proxies that its writer expects. `view` is the
    /// one last advanced to.
    pub fn warning(&self, view: &View, scope: &str, service: &str) -> Option<String> {
        // The first snapshot in scope with a resource of that name. The index spares a search that would find nothing.
        let find = |fact, kind: Kind| {
            let within = |name| {
                let record = snapshot::current(view, name)
                    .filter(|record| !layout::meta(record).is_layer)?;
                let has_it = record.item(kind.label(), service).is_some();
                has_it.then_some((name, record))
            };
            if scope != SHARED {
                return within(scope);
            }
            self.any(fact, SHARED, service).then_some(())?;
            snapshot::all(view, None).find_map(|(name, _)| within(name))
        };

        if self.is_used(scope, service) {
            let (snapshot, ..) = find(Fact::Held, Kind::Endpoints)?;
            return Some(format!(
                "snapshot {snapshot:?} has its own assignment {service:?} in its current version, which its proxies get \
                 instead of this one; remove it from the snapshot to use live endpoints"
            ));
        }
        let Some((snapshot, record)) = find(Fact::Cluster, Kind::Cluster) else {
            return Some(match scope {
                SHARED => format!("no cluster of any snapshot uses the service {service:?} yet"),
                _ if view.records.contains_key(&layout::snapshot_key(scope)) => {
                    format!("no cluster of snapshot {scope:?} uses the service {service:?} yet")
                }
                _ => format!(
                    "snapshot {scope:?} does not exist yet, so no cluster uses the service {service:?}"
                ),
            });
        };
        let fix = "to use live endpoints, write it with `type: EDS`, `eds_cluster_config: {eds_config: {ads: {}}}` \
                   and no `load_assignment`";
        let why = match service_of(service, record.item(Kind::Cluster.label(), service)?) {
            Some(used) if record.item(Kind::Endpoints.label(), &used.name).is_none() => {
                format!("its service_name is {:?}; write the endpoints under that name", used.name)
            }
            Some(used) if is_lifted(service, &used) => {
                format!(
                    "its endpoints were lifted from its `load_assignment` and belong to the version; {fix}"
                )
            }
            Some(used) => format!("it uses the version's assignment {:?}; {fix}", used.name),
            None => format!("it does not take its endpoints from this control plane; {fix}"),
        };
        Some(format!(
            "cluster {service:?} of snapshot {snapshot:?} will not get these endpoints: {why}"
        ))
    }
}

/// The clusters and the assignments of each indexed record that differs, before and after.
fn changed_groups<'a>(
    before: &'a OrdMap<Key, Arc<Record>>,
    view: &'a View,
) -> impl Iterator<Item = (&'a Key, Kind, [Items; 2])> {
    let changed = layout::changes(before, &view.records).filter(|(key, ..)| is_indexed(key));
    changed.flat_map(|(key, old, new)| {
        let of_kind =
            |kind: Kind| (key, kind, [old, new].map(|it| layout::group(it, kind.label())));
        [Kind::Cluster, Kind::Endpoints].map(of_kind)
    })
}

fn service_of(name: &str, cluster: Item<'_>) -> Option<Reference> {
    service_among(layout::resource(Kind::Cluster, name, cluster))
}

fn service_among(resource: Resource) -> Option<Reference> {
    resource.references.into_iter().find(|to| to.kind == Kind::Endpoints)
}

/// While a rollout is active, its record has the clusters that only the last good side is served.
fn is_indexed(key: &Key) -> bool {
    key.kind == layout::SNAPSHOT || key.kind == layout::ROLLOUT
}
