//! Picks one version of each resource from a dump: the one that carries traffic, else the one that is warming.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use chancery_proto::reading::quote;
use chancery_proto::{Kind, Reference};
use itertools::Itertools;
use serde_json::Value;

use crate::envoy::dump::Dump;
use crate::envoy::inline::name_of;
use crate::json::{items, text};

/// The lists of what is in use, each with the place of the resource in an entry.
const ACTIVE: [(Kind, &str, &str); 11] = [
    (Kind::Cluster, "static_clusters", "/cluster"),
    (Kind::Cluster, "dynamic_active_clusters", "/cluster"),
    (Kind::Endpoints, "dynamic_endpoint_configs", "/endpoint_config"),
    (Kind::Endpoints, "static_endpoint_configs", "/endpoint_config"),
    (Kind::Secret, "dynamic_active_secrets", "/secret"),
    (Kind::Secret, "static_secrets", "/secret"),
    (Kind::Listener, "static_listeners", "/listener"),
    (Kind::Listener, "dynamic_listeners", "/active_state/listener"),
    (Kind::Extension, "ecds_filters", "/ecds_filter"),
    (Kind::ScopedRoute, "dynamic_scoped_route_configs", "/scoped_route_configs"),
    (Kind::Route, "dynamic_route_configs", "/route_config"),
];
const WARMING: [(Kind, &str, &str); 3] = [
    (Kind::Cluster, "dynamic_warming_clusters", "/cluster"),
    (Kind::Secret, "dynamic_warming_secrets", "/secret"),
    (Kind::Listener, "dynamic_listeners", "/warming_state/listener"),
];

#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// What keeps the file from being applied, or from serving what the proxy serves.
    pub losses: Vec<String>,
}

pub struct Held {
    pub resources: BTreeMap<Reference, Value>,
    /// The names that stand for several different resources, from different sources. The first is kept.
    pub ambiguous: BTreeSet<Reference>,
}

pub fn read(dump: &Dump, findings: &mut Findings) -> Held {
    for section in ["Bootstrap", "Clusters", "Listeners"] {
        if dump.section(section).is_none() {
            findings.losses.push(format!(
                "the dump has no {section}ConfigDump; take it without `resource` or `mask`"
            ));
        }
    }
    let (mut resources, mut ambiguous) = (BTreeMap::new(), BTreeSet::new());
    for (reference, resource) in ACTIVE.iter().flat_map(|list| listed(dump, *list)) {
        // Envoy lists the hosts of every cluster, so those of one service may come twice, in different health.
        if *resources.entry(reference.clone()).or_insert_with(|| resource.clone()) != resource
            && reference.kind != Kind::Endpoints
        {
            ambiguous.insert(reference);
        }
    }
    for (reference, resource) in WARMING.iter().flat_map(|list| listed(dump, *list)) {
        let subject = format!("{} {}", reference.kind, reference.name);
        findings.warnings.push(match resources.entry(reference) {
            Entry::Occupied(_) => {
                format!("{subject}: an update is still warming; the version in use is imported")
            }
            Entry::Vacant(place) => {
                place.insert(resource);
                format!("{subject}: is imported, though it is still warming and carries no traffic")
            }
        });
    }
    findings.warnings.extend(rejections(dump).unique());

    let scopes =
        |set: &Value| BTreeSet::from_iter(items(&set["scoped_route_configs"]).iter().map(name_of));
    if !dump.entries("dynamic_scoped_route_configs").map(scopes).all_equal() {
        let loss = "listeners have different sets of scoped routes, and Chancery gives each listener all of them";
        findings.losses.push(loss.to_owned());
    }
    Held { resources, ambiguous }
}

fn listed<'a>(
    dump: &'a Dump,
    (kind, list, place): (Kind, &'a str, &'a str),
) -> impl Iterator<Item = (Reference, Value)> {
    let found = dump.entries(list).filter_map(move |entry| entry.pointer(place));
    found.flat_map(crate::json::one_or_many).filter_map(move |resource| {
        // Of a secret or a filter's configuration that has not arrived, Envoy shows the name alone.
        let has_content = resource.as_object()?.keys().any(|key| key != "@type" && key != "name");
        if !has_content && [Kind::Secret, Kind::Extension].contains(&kind) {
            return None;
        }
        let mut resource = resource.clone();
        if kind == Kind::Listener && resource["name"].is_null() {
            resource["name"] = listener_name(&resource["address"]).into();
        }
        let name = resource.get("clusterName").map_or_else(|| name_of(&resource), text);
        Some((Reference { kind, name }, resource))
    })
}

/// A static listener needs no name, and one that comes by xDS does.
fn listener_name(address: &Value) -> String {
    let socket = &address["socket_address"];
    let parts =
        [&address["pipe"]["path"], &socket["address"], &socket["port_value"], &socket["protocol"]];
    format!(
        "listener_{}",
        parts.map(text).iter().filter(|part| !part.is_empty()).join("_").to_lowercase()
    )
}

fn rejections(dump: &Dump) -> impl Iterator<Item = String> {
    ACTIVE.into_iter().flat_map(|(kind, list, _)| {
        dump.entries(list).filter_map(move |entry| {
            let error = entry.get("error_state")?;
            let name =
                entry.get("name").map_or_else(|| name_of(&error["failed_configuration"]), text);
            let reason = quote(&text(&error["details"]));
            Some(format!("{kind} {name}: a version that Envoy rejected is left out: {reason}"))
        })
    })
}
