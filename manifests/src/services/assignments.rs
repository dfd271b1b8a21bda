//! Live endpoints for every port and subset of every service whose hosts have fixed addresses.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chancery_proto::Resource;

use super::orphan::Orphan;
use super::service::{Service, hosts_under, spell};
use super::workloads::{self, Workload};
use super::{links, rules, wire};
use crate::istio::spec::{Labels, Resolution, ServiceEntry, WorkloadEntry};
use crate::{Kind, Object, ObjectId, Objects, kube};

/// Shared live endpoints. The resource's name starts with `@`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub resource: Resource,
    /// If it has no hosts: what is missing, as a whole sentence that names the service.
    pub vacancy: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignments {
    /// Every assignment that may have changed, sorted by name. Some may be as they were.
    pub current: Vec<Assignment>,
    /// Sorted by name.
    pub orphaned: Vec<Orphan>,
    /// The hosts that the change bears on.
    pub(super) hosts: BTreeSet<String>,
}

/// The live endpoints that follow from a change to the `changed` objects, at a cost that follows that change. It
/// reads no object unless one of them is a workload, a Service, a ServiceEntry or a DestinationRule.
pub fn assignments(before: &Objects, after: &Objects, changed: &[ObjectId]) -> Assignments {
    let mut hosts = BTreeSet::new();
    for objects in [before, after] {
        let changed = changed.iter().filter_map(|id| objects.get(id));
        let patterns: BTreeSet<_> = changed.flat_map(|it| touched(objects, it)).collect();
        hosts.extend(patterns.iter().flat_map(|pattern| hosts_under(objects, pattern)));
    }
    let (mut current, mut orphaned) = (BTreeMap::new(), BTreeSet::new());
    for host in &hosts {
        for (service, subsets) in live(after, host) {
            for &port in &service.ports {
                let all = workloads::behind(after, &service, port);
                for labels in &subsets {
                    let assignment = assign(&service, port.number, labels, &all);
                    current.insert(assignment.resource.name.clone(), assignment);
                }
            }
        }
        for (service, subsets) in live(before, host) {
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
    Assignments {
        current: current.into_values().collect(),
        orphaned: orphaned.into_iter().collect(),
        hosts,
    }
}

/// The hosts, or wildcards over hosts, whose endpoints an object may bear on.
fn touched(objects: &Objects, object: &Object) -> Vec<String> {
    let ObjectId { kind, namespace, name } = &object.id;
    let mut through = vec![object];
    if *kind == Kind::Pod {
        let slices = objects.links.to::<kube::EndpointSlice>(links::pod(namespace, name));
        through.extend(slices.into_iter().map(|it| it.0));
        let lists = objects.links.to::<kube::Endpoints>(links::pod(namespace, name));
        through.extend(lists.into_iter().map(|it| it.0));
    } else if let Some(entry) = object.spec::<WorkloadEntry>() {
        for label in
            workloads::labels_of(object, entry).iter().map(|it| links::label(namespace, it))
        {
            through.extend(
                objects.links.to::<kube::Service>(label.clone()).into_iter().map(|it| it.0),
            );
            through.extend(objects.links.to::<ServiceEntry>(label).into_iter().map(|it| it.0));
        }
    }
    through.into_iter().flat_map(links::hosts).collect()
}

/// Each service of the host that has live endpoints, with every set of labels by which a rule picks among them.
pub(super) fn live<'a>(
    objects: &'a Objects,
    host: &str,
) -> impl Iterator<Item = (Service<'a>, BTreeSet<&'a Labels>)> {
    static WHOLE: Labels = Labels::new();
    let services = Service::all_of(objects, host).into_iter();
    services.filter(|it| it.resolution() == Resolution::Static).map(move |service| {
        let rules = rules::covering(objects, host).into_iter().flatten();
        let subsets = rules.flat_map(|(_, rule)| &rule.subsets).map(|it| &it.labels);
        (service, subsets.chain([&WHOLE]).collect())
    })
}

pub(super) fn assign(
    service: &Service<'_>,
    port: u16,
    labels: &Labels,
    all: &Result<Vec<Workload<'_>>, String>,
) -> Assignment {
    let mut chosen: Vec<_> = all.iter().flatten().filter(|it| it.has(labels)).collect();
    if chosen.iter().any(|it| !it.is_draining) {
        chosen.retain(|it| !it.is_draining);
    }
    let mut seen = HashSet::new();
    chosen.retain(|it| seen.insert(it.address));
    chosen.sort_by_key(|it| (it.locality, it.address));

    let id = &service.object.id;
    let vacancy = chosen.is_empty().then(|| match all {
        Err(why) => format!("{id} has no endpoints for port {port}: {why}"),
        Ok(all) => {
            let hint = match all.iter().all(Workload::has_known_labels) {
                true => "",
                false => {
                    "; an EndpointSlice has no labels, so its targetRef must name a stored Pod"
                }
            };
            format!("no endpoint of {id} for port {port} has the labels {}{hint}", spell(labels))
        }
    });
    let name = service.assignment(port, labels);
    let resource = Resource {
        kind: chancery_proto::Kind::Endpoints,
        body: wire::assignment(&name, &chosen).into(),
        name,
        ttl: None,
        references: Vec::new(),
        aliases: Vec::new(),
    };
    Assignment { resource, vacancy }
}
