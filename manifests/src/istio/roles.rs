//! The roles that Gateways select, and the namespace in which each runs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::builder::Front;
use super::proxy::proxy;
use crate::hash::HashMap;
use crate::model::Proxy;
use crate::objects::names::Labels;
use crate::objects::{ObjectId, Objects};
use crate::role::Role;
use crate::services::ROOT_NAMESPACE;
use crate::status::Statuses;

/// `fronts` come oldest first. The Gateways and VirtualServices that some role serves are added to `served`.
pub fn proxies(
    objects: &Objects,
    fronts: &[Front<'_>],
    wanted: &BTreeSet<Role>,
    served: &mut HashSet<ObjectId>,
    statuses: &mut Statuses,
) -> BTreeMap<Role, Proxy> {
    let mut by_selector: BTreeMap<&Labels, Vec<usize>> = BTreeMap::new();
    for (at, front) in fronts.iter().enumerate() {
        by_selector.entry(&front.spec.selector).or_default().push(at);
    }
    let mut by_first_label: HashMap<_, Vec<_>> = HashMap::default();
    for (selector, places) in &by_selector {
        by_first_label.entry(selector.first_key_value()).or_default().push((*selector, places));
    }
    let asked = wanted.iter().filter_map(|role| match role {
        Role::Selector { labels, namespace } => Some((labels, namespace.as_deref())),
        _ => None,
    });
    let called_for = by_selector.keys().map(|labels| (*labels, None));
    let all: BTreeSet<_> = called_for.chain(asked).filter(|(it, _)| !it.is_empty()).collect();
    let mut proxies = BTreeMap::new();
    // For each Gateway, where its roles run, and whether they say so themselves.
    let mut homes = vec![BTreeSet::new(); fronts.len()];
    for (labels, given) in all {
        let candidates = labels
            .iter()
            .map(Some)
            .chain([None])
            .filter_map(|it| by_first_label.get(&it))
            .flatten();
        let fitting = candidates.filter(|(selector, _)| {
            selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        });
        let places: BTreeSet<_> = fitting.flat_map(|(_, places)| places.iter()).collect();
        let selecting: Vec<_> = places.iter().map(|at| &fronts[**at]).collect();
        let Some(usual) = usual_home(labels, &selecting) else { continue };
        let home = given.unwrap_or(usual);
        places.into_iter().for_each(|at| _ = homes[*at].insert((given.is_some(), home)));
        let role = Role::Selector { labels: labels.clone(), namespace: given.map(str::to_owned) };
        proxies.insert(role, proxy(objects, &selecting, home, served, statuses));
    }
    for (front, homes) in fronts.iter().zip(homes) {
        note_faults(objects, front, homes, statuses);
    }
    proxies
}

/// `None` if no Gateway selects the role. A Gateway that selects every role is the last to say where one runs, or
/// one in `istio-system` would open that namespace's Secrets to all.
fn usual_home<'a>(labels: &Labels, selecting: &[&Front<'a>]) -> Option<&'a str> {
    let oldest = selecting.iter().find(|it| !it.spec.selector.is_empty()).or(selecting.first())?;
    let is_istios = labels.get("istio").is_some_and(|it| it == "ingressgateway");
    Some(if is_istios { ROOT_NAMESPACE } else { &oldest.object.id.namespace })
}

/// A selector's own role is compiled even if all its proxies name a namespace. If any does, only theirs count.
fn note_faults<'a>(
    objects: &Objects,
    front: &Front<'a>,
    mut homes: BTreeSet<(bool, &'a str)>,
    statuses: &mut Statuses,
) {
    let id = &front.object.id;
    match homes.last() {
        None => _ = homes.insert((false, &id.namespace)),
        Some((true, _)) => homes.retain(|(is_given, _)| *is_given),
        Some(_) => {}
    }
    for (_, home) in homes {
        let faults = front.servers.iter().filter_map(|server| server.fault_in(objects, home));
        faults.for_each(|fault| statuses.note(id, fault));
    }
}
