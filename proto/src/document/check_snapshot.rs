//! Checks that need the whole set of resources.
//!
//! This runs on every patch of a snapshot, however large. It decodes the addresses of listeners, the route
//! configurations that have VHDS hosts, users of DNS caches, the secrets and extensions that the input names, and
//! resources whose references dangle; nothing else.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::references::{self, MAX_SITE_BYTES, Site, is_ours};
use super::{Document, FILES_CLUSTER, Origin, XDS_CLUSTER, address, agreement};
use crate::message::Message;
use crate::problem::{Problem, Problems, Report, Subject, quote};
use crate::{Kind, Reference, Resource, Schema, canonical_name, suggest};

/// Those of a generated bootstrap.
const OWN_CLUSTERS: [&str; 2] = [XDS_CLUSTER, FILES_CLUSTER];

/// Each suggestion compares a name with every name of its kind.
const MAX_SUGGESTIONS: usize = 10;

impl Schema {
    /// Checks references, listener addresses and VHDS domains across a whole snapshot, and returns its warnings.
    /// `lines` lends positions to the resources that came from it.
    pub fn check(
        &self,
        resources: &[Resource],
        external_clusters: &[String],
        lines: Option<&Document>,
    ) -> Result<Vec<String>, Problems> {
        let mut report = Report::default();
        all(self, resources, external_clusters, lines, &mut report);
        report.finish()
    }
}

pub(super) fn all(
    schema: &Schema,
    resources: &[Resource],
    external: &[String],
    lines: Option<&Document>,
    report: &mut Report,
) {
    let external: Vec<_> = external.iter().map(|name| canonical_name(name)).collect();
    let external: HashSet<&str> = external.iter().map(|name| &**name).chain(OWN_CLUSTERS).collect();
    let mut names: [HashSet<&str>; Kind::ALL.len()] = Default::default();
    for resource in resources {
        let fault = if !names[resource.kind as usize].insert(&resource.name) {
            "duplicate name"
        } else if resource.kind != Kind::Cluster || !external.contains(resource.name.as_str()) {
            continue;
        } else if OWN_CLUSTERS.contains(&resource.name.as_str()) {
            "this name is taken by a cluster through which proxies reach Chancery; choose another"
        } else {
            "this cluster is also declared external, and xDS cannot replace a cluster of the proxy's bootstrap; \
             rename it or drop the declaration"
        };
        report.error(|| at_name(resource, lines, "name", fault));
    }
    agreement::source_clusters(resources, &names[Kind::Cluster as usize], &external, lines, report);
    names[Kind::Cluster as usize].extend(external);

    dangling(schema, resources, &names, lines, report);
    listener_addresses(schema, resources, lines, report);
    virtual_hosts(schema, resources, lines, report);
    agreement::targets(schema, resources, lines, report);
    agreement::dns_caches(schema, resources, lines, report);
}

pub(super) fn origin<'d>(resource: &Resource, lines: Option<&'d Document>) -> Option<&'d Origin> {
    lines?.origin(resource.kind, &resource.name)
}

fn subject(resource: &Resource, lines: Option<&Document>) -> Subject {
    let written = origin(resource, lines).map(|origin| origin.subject.clone());
    written.unwrap_or_else(|| Subject::default().named(resource.kind, &resource.name))
}

pub(super) fn at_name(
    resource: &Resource,
    lines: Option<&Document>,
    field: &str,
    message: &str,
) -> Problem {
    subject(resource, lines).problem(
        field,
        origin(resource, lines).map_or(0, |origin| origin.name_line),
        message,
    )
}

fn dangling(
    schema: &Schema,
    resources: &[Resource],
    names: &[HashSet<&str>],
    lines: Option<&Document>,
    report: &mut Report,
) {
    // An assignment may be live, or still to come.
    let is_missing = |target: &Reference| {
        target.kind != Kind::Endpoints
            && !names[target.kind as usize].contains(target.name.as_str())
    };
    let mut hints: HashMap<Reference, Option<String>> = HashMap::new();
    for resource in resources.iter().filter(|resource| resource.references.iter().any(is_missing)) {
        let subject = subject(resource, lines);
        let sites = origin(resource, lines)
            .map_or_else(|| stored_sites(schema, resource), |origin| origin.sites.clone());
        for Site { target, field, line, optional, .. } in
            sites.iter().filter(|site| is_missing(&site.target))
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
                    _ => "; add it, or remove what refers to it",
                });
                subject.problem(field, *line, &(missing() + fix))
            });
        }
    }
}

/// Where a stored resource uses its references. One that can no longer be located still counts.
fn stored_sites(schema: &Schema, resource: &Resource) -> Vec<Site> {
    let message =
        Message::decode_known_fields(schema, schema.of_kind(resource.kind), &resource.body);
    let mut sites = message
        .map(|message| references::find(resource.kind, &message, "", MAX_SITE_BYTES).sites.list)
        .unwrap_or_default();
    let located: HashSet<Reference> = sites.iter().map(|site| site.target.clone()).collect();
    let others = resource.references.iter().filter(|target| !located.contains(target));
    sites.extend(others.map(|target| Site {
        target: target.clone(),
        field: String::new(),
        line: 0,
        optional: false,
        types: Vec::new(),
    }));
    sites
}

/// Resources that came with the input go last, so that a clash is reported where there is a line to show.
fn in_input_order<'r>(
    resources: &'r [Resource],
    kind: Kind,
    lines: Option<&Document>,
) -> Vec<&'r Resource> {
    let mut chosen: Vec<&Resource> =
        resources.iter().filter(|resource| resource.kind == kind).collect();
    chosen.sort_by_cached_key(|resource| origin(resource, lines).map(|origin| origin.name_line));
    chosen
}

pub(super) fn listener_addresses(
    schema: &Schema,
    resources: &[Resource],
    lines: Option<&Document>,
    report: &mut Report,
) {
    let ty = schema.of_kind(Kind::Listener);
    let mut owners = HashMap::new();
    for listener in in_input_order(resources, Kind::Listener, lines) {
        let Ok(message) =
            Message::decode_only(schema, ty, &listener.body, address::LISTENER_FIELDS)
        else {
            report.error(|| at_name(listener, lines, "", "cannot be decoded"));
            continue;
        };
        for (field, binding) in address::bindings(&message) {
            if let Some(owner) = owners.insert(binding.clone(), &listener.name) {
                report.error(|| {
                    let line = origin(listener, lines).map_or(0, |origin| origin.address_line);
                    let message = format!(
                        "duplicate address: listener {} already listens on {binding}",
                        quote(owner)
                    );
                    subject(listener, lines).problem(&field, line, &message)
                });
            }
        }
    }
}

fn virtual_hosts(
    schema: &Schema,
    resources: &[Resource],
    lines: Option<&Document>,
    report: &mut Report,
) {
    let mut by_route: BTreeMap<&str, Vec<&Resource>> = BTreeMap::new();
    for host in in_input_order(resources, Kind::VirtualHost, lines) {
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
        let ty = schema.of_kind(Kind::Route);
        let route = routes.get(name).and_then(|route| {
            Message::decode_only(schema, ty, &route.body, &["vhds", "virtual_hosts"]).ok()
        });
        // The route configuration may come from elsewhere, with only its hosts from here.
        if !route.as_ref().and_then(|route| route.child("vhds")).is_some_and(|vhds| {
            let source = vhds.child("config_source");
            is_ours(source) || source.is_some_and(|source| source.has("api_config_source"))
        }) {
            let message = format!(
                "no route configuration {} in the snapshot asks for virtual hosts by vhds",
                quote(name)
            );
            report.warn(|| at_name(hosts[0], lines, "name", &message));
        }
        let mut owners = HashMap::new();
        for inline in route.iter().flat_map(|route| route.children("virtual_hosts")) {
            let domains =
                inline.entries_of("domains").iter().filter_map(|entry| entry.value.as_str());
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
                    report.error(|| at_name(host, lines, "domains", &message));
                }
            }
        }
    }
}
