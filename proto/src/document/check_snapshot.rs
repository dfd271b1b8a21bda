//! Checks that need the whole set of resources.
//!
//! This runs on every patch of a snapshot, however large. It decodes the addresses of listeners, the route
//! configurations that have VHDS hosts, users of DNS caches, the secrets and extensions that the input names, and
//! resources whose references dangle; nothing else.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::layering::Place;
use super::locate::{origin, problem_at_name, subject};
use super::references::{MAX_USAGE_BYTES, Usage, is_own_stream};
use super::types::{Document, FILES_CLUSTER, Origin, Written, XDS_CLUSTER};
use super::{address, conflicts, references};
use crate::descriptor::Pool;
use crate::message::{decode_known_fields, decode_only};
use crate::name::canonical_name;
use crate::problem::{Report, Subject, quote};
use crate::resource::{Kind, Reference, Resource};
use crate::suggest;

/// The clusters of a generated bootstrap.
const OWN_CLUSTERS: [&str; 2] = [XDS_CLUSTER, FILES_CLUSTER];

/// Suggestions are limited, because each compares a name with every name of its kind.
const MAX_SUGGESTIONS: usize = 10;

/// Checks names, references, listener addresses and VHDS domains. A reference that `is_elsewhere` is not missing.
pub(crate) fn check_snapshot(
    pool: &Pool,
    resources: &[Resource],
    external: &[String],
    input: Option<&Document>,
    is_elsewhere: &dyn Fn(&Reference) -> bool,
    report: &mut Report,
) {
    let external: Vec<_> = external.iter().map(|name| canonical_name(name)).collect();
    let external: HashSet<&str> = external.iter().map(|name| &**name).chain(OWN_CLUSTERS).collect();
    let mut names: [HashSet<&str>; Kind::ALL.len()] = Default::default();
    for resource in resources {
        let message = if !names[resource.kind as usize].insert(&resource.name) {
            "duplicate name"
        } else if resource.kind != Kind::Cluster || !external.contains(resource.name.as_str()) {
            continue;
        } else if OWN_CLUSTERS.contains(&resource.name.as_str()) {
            "this name is taken by a cluster through which proxies reach Chancery; choose another"
        } else {
            "this cluster is also declared external, and xDS cannot replace a cluster of the proxy's bootstrap; \
             rename it or drop the declaration"
        };
        report.error(|| problem_at_name(resource, input, "name", message));
    }
    conflicts::source_clusters(resources, &names[Kind::Cluster as usize], &external, input, report);
    names[Kind::Cluster as usize].extend(external);

    missing_references(pool, resources, &names, input, is_elsewhere, report);
    listener_addresses(pool, resources, input, report);
    virtual_hosts(pool, resources, input, report);
    conflicts::target_types(pool, resources, input, report);
    conflicts::dns_caches(pool, resources, input, report);
}

fn missing_references(
    pool: &Pool,
    resources: &[Resource],
    names: &[HashSet<&str>],
    input: Option<&Document>,
    is_elsewhere: &dyn Fn(&Reference) -> bool,
    report: &mut Report,
) {
    // A missing assignment is no error: it may be among the live endpoints, or be written later.
    let is_missing = |target: &Reference| {
        target.kind != Kind::Endpoints
            && !names[target.kind as usize].contains(target.name.as_str())
            && !is_elsewhere(target)
    };
    let mut hints: HashMap<Reference, Option<String>> = HashMap::new();
    for resource in resources.iter().filter(|resource| resource.references.iter().any(is_missing)) {
        let subject = subject(resource, input);
        let usages = origin(resource, input)
            .map_or_else(|| stored_usages(pool, resource), |origin| origin.usages.clone());
        for Usage { target, field, line, optional, .. } in
            usages.iter().filter(|usage| is_missing(&usage.target))
        {
            let missing =
                || format!("{} {} is not in the snapshot", target.kind, quote(&target.name));
            if *optional {
                report.warn(|| subject.problem(field, *line, &missing()));
                continue;
            }
            report.error(|| {
                if hints.len() < MAX_SUGGESTIONS && !hints.contains_key(target) {
                    hints.insert(target.clone(), suggest::hint(&target.name, names[target.kind as usize].iter().copied()));
                }
                let fix = hints.get(target).and_then(Option::as_deref).unwrap_or(match target.kind {
                    Kind::Cluster => "; add it, or declare it with --external-cluster or external_clusters if it is in the proxies' bootstrap",
                    Kind::Secret => "; add it, or declare it with --live-secret if a live secret supplies it",
                    _ => "; add it, or remove what refers to it",
                });
                subject.problem(field, *line, &(missing() + fix))
            });
        }
    }
}

/// Adds a resource's position to a document that stands for a composed snapshot. `whose` follows its name in problems.
pub(crate) fn locate(
    pool: &Pool,
    document: &mut Document,
    resource: &Resource,
    written: Written<'_>,
    whose: &str,
) {
    let mut found = match written {
        Written::In(input) => {
            let Some(found) = origin(resource, Some(input)) else { return };
            found.clone()
        }
        Written::At(Place(file, line)) => Origin {
            subject: Subject { file, resource: None }.named(resource.kind, &resource.name),
            name_line: line,
            address_line: line,
            usages: stored_usages(pool, resource)
                .into_iter()
                .map(|usage| Usage { line, ..usage })
                .collect(),
            source_clusters: Vec::new(),
        },
    };
    found.subject.resource = found.subject.resource.map(|name| format!("{name} {whose}"));
    document.origins.entry(resource.kind).or_default().insert(resource.name.clone(), found);
}

/// Where a stored resource uses its references. A reference whose field cannot be found is listed without one.
pub(super) fn stored_usages(pool: &Pool, resource: &Resource) -> Vec<Usage> {
    let message = decode_known_fields(pool, pool.of_kind(resource.kind), &resource.body);
    let mut usages = message
        .map(|message| references::find(resource.kind, &message, "", MAX_USAGE_BYTES).usages.list)
        .unwrap_or_default();
    let located: HashSet<Reference> = usages.iter().map(|usage| usage.target.clone()).collect();
    let others = resource.references.iter().filter(|target| !located.contains(target));
    usages.extend(others.map(|target| Usage {
        target: target.clone(),
        field: String::new(),
        line: 0,
        optional: false,
        types: Vec::new(),
    }));
    usages
}

/// Sorts stored resources before those of the input, so that a clash is reported where there is a line to show.
fn in_input_order<'r>(
    resources: &'r [Resource],
    kind: Kind,
    input: Option<&Document>,
) -> Vec<&'r Resource> {
    let mut chosen: Vec<&Resource> =
        resources.iter().filter(|resource| resource.kind == kind).collect();
    chosen.sort_by_cached_key(|resource| origin(resource, input).map(|origin| origin.name_line));
    chosen
}

pub(super) fn listener_addresses(
    pool: &Pool,
    resources: &[Resource],
    input: Option<&Document>,
    report: &mut Report,
) {
    let ty = pool.of_kind(Kind::Listener);
    let mut owners = HashMap::new();
    for listener in in_input_order(resources, Kind::Listener, input) {
        let Ok(message) = decode_only(pool, ty, &listener.body, address::LISTENER_FIELDS) else {
            report.error(|| problem_at_name(listener, input, "", "cannot be decoded"));
            continue;
        };
        for (field, binding) in address::bindings(&message) {
            if let Some(owner) = owners.insert(binding.clone(), &listener.name) {
                report.error(|| {
                    let line = origin(listener, input).map_or(0, |origin| origin.address_line);
                    let message = format!(
                        "duplicate address: listener {} already listens on {binding}",
                        quote(owner)
                    );
                    subject(listener, input).problem(&field, line, &message)
                });
            }
        }
    }
}

fn virtual_hosts(
    pool: &Pool,
    resources: &[Resource],
    input: Option<&Document>,
    report: &mut Report,
) {
    let mut by_route: BTreeMap<&str, Vec<&Resource>> = BTreeMap::new();
    for host in in_input_order(resources, Kind::VirtualHost, input) {
        by_route
            .entry(host.name.rsplit_once('/').map_or("", |(route, _)| route))
            .or_default()
            .push(host);
    }
    if by_route.is_empty() {
        return;
    }
    let routes = resources.iter().filter(|resource| resource.kind == Kind::Route);
    let routes: HashMap<&str, &Resource> =
        routes.map(|route| (route.name.as_str(), route)).collect();
    for (name, hosts) in by_route {
        let ty = pool.of_kind(Kind::Route);
        let route = routes
            .get(name)
            .and_then(|route| decode_only(pool, ty, &route.body, &["vhds", "virtual_hosts"]).ok());
        // The route configuration may come from elsewhere, with only its hosts from here.
        if !route.as_ref().and_then(|route| route.child("vhds")).is_some_and(|vhds| {
            let source = vhds.child("config_source");
            is_own_stream(source) || source.is_some_and(|source| source.has("api_config_source"))
        }) {
            let message = format!(
                "no route configuration {} in the snapshot asks for virtual hosts by vhds",
                quote(name)
            );
            report.warn(|| problem_at_name(hosts[0], input, "name", &message));
        }
        let mut owners = HashMap::new();
        for inline in route.iter().flat_map(|route| route.children("virtual_hosts")) {
            let domains = inline.strings("domains");
            owners
                .extend(domains.map(|domain| (domain.to_ascii_lowercase(), inline.string("name"))));
        }
        for host in hosts {
            for domain in host.aliases.iter().filter_map(|alias| alias.get(name.len() + 1..)) {
                if let Some(owner) = owners.insert(domain.to_ascii_lowercase(), &host.name) {
                    let message = format!(
                        "duplicate domain {}: virtual host {} has it too",
                        quote(domain),
                        quote(owner)
                    );
                    report.error(|| problem_at_name(host, input, "domains", &message));
                }
            }
        }
    }
}
