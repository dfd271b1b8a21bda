//! Finds the namespaces that have their own view of the mesh. All others share one translation.

use std::collections::HashSet;

use crate::model::ServiceRoutes;
use crate::objects::istio::{DestinationRule, ExportTo, ServiceEntry, VirtualService};
use crate::objects::{Kind, Object, Objects, qualify};
use crate::services::{ANY_NAMESPACE, Service};

/// The result may hold too many namespaces, but must not miss any.
pub fn namespaces(objects: &Objects, claims: &[ServiceRoutes]) -> HashSet<String> {
    let mut found: HashSet<_> =
        claims.iter().filter_map(|claim| claim.only_for.as_deref()).map(str::to_owned).collect();
    let mut note = |object: &Object, export: &ExportTo, hosts: &[String]| {
        let namespace = &*object.id.namespace;
        found.extend(export.named(namespace).map(str::to_owned));
        let is_own = |host: &String| {
            let service = Service::seen_by(objects, &qualify(host, namespace), ANY_NAMESPACE);
            !host.starts_with('*')
                && service.is_some_and(|service| service.namespace() == namespace)
        };
        // The namespace's own rules and entries override those that other namespaces follow.
        if !hosts.iter().all(is_own) {
            found.insert(namespace.to_owned());
        }
    };
    for (object, rule) in objects.all::<DestinationRule>() {
        note(object, &rule.export_to, std::slice::from_ref(&rule.host));
    }
    for (object, entry) in objects.all::<ServiceEntry>() {
        note(object, &entry.export_to, &entry.hosts);
    }
    for (object, spec) in objects.all::<VirtualService>() {
        note(object, &spec.export_to, &[]);
    }
    for object in objects.of_kind(Kind::Service) {
        note(object, &object.export_to, &[]);
    }
    let rules = objects.all::<DestinationRule>();
    let selective = rules.filter(|(_, rule)| rule.selects_clients() || rule.has_stored_key());
    found.extend(selective.map(|(object, _)| object.id.namespace.to_string()));
    for (_, spec) in objects.all::<VirtualService>() {
        let http = spec.http.iter().flat_map(|rule| &rule.r#match);
        found.extend(http.map(|written| written.scope.source_namespace.clone()));
        let streams = spec.tls.iter().chain(&spec.tcp).flat_map(|rule| &rule.r#match);
        found.extend(streams.map(|written| written.scope.source_namespace.clone()));
    }
    found
}
