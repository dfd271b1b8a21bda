//! Which live endpoints a change to the objects affects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chancery_proto::Resource;
use serde::{Deserialize, Serialize};

use super::assignment::{Assignment, build_assignment, static_services};
use super::service::{Service, hosts_under};
use super::workloads;
use crate::objects::index::{self, labels_of};
use crate::objects::istio::WorkloadEntry;
use crate::objects::{Kind, Labels, Object, ObjectId, Objects};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignments {
    /// Every assignment that may have changed, sorted by name. Some may be unchanged.
    pub current: Vec<Assignment>,
    /// The assignments that the objects no longer define, sorted by name.
    pub orphaned: Vec<Orphan>,
    /// The hosts that the change affects.
    hosts: BTreeSet<String>,
}

/// The live endpoints that change with the `changed` objects. The cost is in proportion to the change, and no object is
/// read unless one of them is a workload, a Service, a ServiceEntry or a DestinationRule.
pub fn assignments(before: &Objects, after: &Objects, changed: &[ObjectId]) -> Assignments {
    let mut hosts = BTreeSet::new();
    for objects in [before, after] {
        let changed = changed.iter().filter_map(|id| objects.get(id));
        let patterns: BTreeSet<_> =
            changed.flat_map(|object| affected_hosts(objects, object)).collect();
        hosts.extend(patterns.iter().flat_map(|pattern| hosts_under(objects, pattern)));
    }
    let (mut current, mut orphaned) = (BTreeMap::new(), BTreeSet::new());
    for host in &hosts {
        for (service, subsets) in static_services(after, host) {
            for &port in &service.ports {
                let all = workloads::of_port(after, &service, port);
                for labels in &subsets {
                    let assignment = build_assignment(&service, port.number, labels, &all);
                    current.insert(assignment.resource.name.clone(), assignment);
                }
            }
        }
        for (service, subsets) in static_services(before, host) {
            for port in &service.ports {
                for &labels in &subsets {
                    let name = service.assignment(port.number, labels);
                    if !current.contains_key(&name) {
                        orphaned.insert(Orphan::new(name, &service, port.number, labels));
                    }
                }
            }
        }
    }
    let current = current.into_values().collect();
    Assignments { current, orphaned: orphaned.into_iter().collect(), hosts }
}

/// The hosts, or wildcards over hosts, whose endpoints an object may affect.
fn affected_hosts(objects: &Objects, object: &Object) -> Vec<String> {
    let ObjectId { kind, namespace, name } = &object.id;
    let mut through = vec![object];
    if *kind == Kind::Pod {
        let key = index::pod_key(namespace, name);
        through.extend(objects.index.objects(Kind::EndpointSlice, key.clone()));
        through.extend(objects.index.objects(Kind::Endpoints, key));
    } else if let Some(entry) = object.spec::<WorkloadEntry>() {
        for label in &labels_of(object, entry) {
            let key = index::label_key(namespace, label);
            through.extend(objects.index.objects(Kind::Service, key.clone()));
            through.extend(objects.index.objects(Kind::ServiceEntry, key));
        }
    }
    through.into_iter().flat_map(index::hosts_of).collect()
}

impl Assignments {
    /// An orphan's hosts after the change. `None` if it must stay as it is, as when no host would be left.
    pub fn of_orphan(&self, after: &Objects, name: &str, recipe: &[u8]) -> Option<Resource> {
        let is_affected = name.rsplit('|').take(2).any(|part| self.hosts.contains(part));
        let position = self.current.binary_search_by_key(&name, |current| &*current.resource.name);
        if !is_affected || position.is_ok() {
            return None;
        }
        let recipe: Recipe = serde_json::from_slice(recipe).ok()?;
        // A dropped port keeps its own target port and selector, not those of a port that has taken its name.
        let followed = recipe
            .assignment_in(after, name)
            .or_else(|| recipe.assignment_in(&recipe.restore(after)?, name));
        followed.filter(|found| found.empty_reason.is_none()).map(|found| found.resource)
    }
}

/// If a service's objects are larger than this, a dropped port keeps the hosts that it had.
const MAX_DEFINITION_BYTES: usize = 16 << 10;

/// An assignment that the objects no longer define. Proxies that a rollout holds back, or has rolled back, still use a
/// port or a subset that the objects have dropped, and so still need updates to its hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orphan {
    pub name: String,
    /// What [`Assignments::of_orphan`] needs to compute the hosts again.
    pub recipe: Vec<u8>,
}

/// What defined an orphan. Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
struct Recipe {
    host: String,
    port: u16,
    labels: Labels,
    is_entry: bool,
    /// The Service or the ServiceEntries, as they were last stored with the port.
    definition: Vec<String>,
}

impl Orphan {
    fn new(name: String, service: &Service<'_>, port: u16, labels: &Labels) -> Orphan {
        let size: usize = service.objects().map(|object| object.stored().len()).sum();
        let kept = service.objects().filter(|_| size <= MAX_DEFINITION_BYTES);
        let definition =
            kept.map(|object| String::from_utf8_lossy(object.stored()).into()).collect();
        let (host, is_entry) = (service.host.clone(), service.kubernetes.is_none());
        let recipe = Recipe { host, port, labels: labels.clone(), is_entry, definition };
        Orphan { name, recipe: serde_json::to_vec(&recipe).unwrap_or_default() }
    }
}

impl Recipe {
    /// The assignment as `objects` give it, or `None` if they lack the port.
    fn assignment_in(&self, objects: &Objects, name: &str) -> Option<Assignment> {
        let (service, _) = static_services(objects, &self.host)
            .find(|(service, _)| service.assignment(self.port, &self.labels) == name)?;
        let all = workloads::of_port(objects, &service, service.port(self.port)?);
        Some(build_assignment(&service, self.port, &self.labels, &all))
    }

    fn restore(&self, objects: &Objects) -> Option<Objects> {
        let kind = if self.is_entry { Kind::ServiceEntry } else { Kind::Service };
        let mut restored = objects.clone();
        for text in &self.definition {
            restored.insert(Arc::new(Object::from_stored(kind, text.clone().into()).ok()?));
        }
        Some(restored)
    }
}
