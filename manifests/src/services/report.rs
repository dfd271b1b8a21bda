//! The status of DestinationRules and ServiceEntries.

use super::credentials::client_tls;
use super::destination_rules::{ROOT_NAMESPACE, StoredRule};
use super::request::BackendError;
use super::service::Service;
use crate::hash::HashMap;
use crate::objects::istio::{ClientTlsMode, DestinationRule, ServiceEntry};
use crate::objects::{Object, Objects, index, qualify};
use crate::status::{ACCEPTED, CONFLICTED, Condition, PROGRAMMED, RESOLVED_REFS, Statuses};

/// The conditions of an Istio object without faults.
pub fn healthy() -> Vec<Condition> {
    vec![
        Condition::new(ACCEPTED, true, "Accepted", "the object is valid"),
        Condition::new(RESOLVED_REFS, true, "ResolvedRefs", "all references are resolved"),
        Condition::new(PROGRAMMED, true, "Programmed", "the object is compiled"),
    ]
}

/// Reports that no part of an object is in effect.
pub fn refuse(statuses: &mut Statuses, object: &Object, reason: &'static str, message: String) {
    statuses.note(&object.id, Condition::new(PROGRAMMED, false, reason, message.clone()));
    statuses.note(&object.id, Condition::new(ACCEPTED, false, reason, message));
}

pub fn service_entries(objects: &Objects, statuses: &mut Statuses) {
    let mut known = HashMap::default();
    for (object, _) in objects.all::<ServiceEntry>() {
        statuses.of(object).conditions = healthy();
        for host in index::hosts_of(object) {
            let all = known.entry(host.clone()).or_insert_with(|| Service::all_of(objects, &host));
            let Some(oldest) = all.first() else { continue };
            let own = all
                .iter()
                .find(|service| service.namespace() == &*object.id.namespace)
                .unwrap_or(oldest);
            let is_public = |service: &Service<'_>| {
                service.entries().iter().any(|(_, entry)| entry.export_to.is_public())
            };
            let rival = all
                .iter()
                .find(|service| is_public(service))
                .filter(|service| service.object.id != own.object.id);
            let message = if own.entries().is_empty() {
                format!("{} defines {host}, so {} does not", own.object.id, object.id)
            } else if own.entries().iter().all(|(entry, _)| entry.id != object.id) {
                let older = &own.object.id;
                format!(
                    "the older {older} defines {host} with another resolution or exportTo, so {} does not",
                    object.id
                )
            } else if let Some(rival) = rival.filter(|_| is_public(own)) {
                let older = &rival.object.id;
                format!(
                    "the older {older} defines {host} too, so {} does only for its own namespace",
                    object.id
                )
            } else {
                continue;
            };
            statuses.note(&object.id, Condition::new(CONFLICTED, true, "HostConflict", message));
        }
    }
}

pub fn destination_rules(objects: &Objects, statuses: &mut Statuses) {
    let mut merged: HashMap<(&str, String), Vec<StoredRule<'_>>> = HashMap::default();
    for (object, rule) in objects.oldest_first::<DestinationRule>() {
        statuses.of(object).conditions = healthy();
        if rule.selects_clients() {
            let message = match rule.begins_tls() {
                true => {
                    "workloadSelector is not supported, so what the rule asks TLS for gets no traffic"
                }
                false => "workloadSelector is not supported, so the rule applies to no proxy",
            };
            refuse(statuses, object, "UnsupportedValue", message.to_owned());
            continue;
        }
        let namespace = &*object.id.namespace;
        let host = qualify(&rule.host, namespace);
        if !host.starts_with('*') {
            note_scope(objects, (object, rule), &host, statuses);
        }
        for (field, policy) in rule.policies() {
            if let Some(name) = policy.preamble() {
                let message =
                    format!("{field}.{name} is not supported; what it covers gets no traffic");
                statuses
                    .note(&object.id, Condition::new(ACCEPTED, false, "UnsupportedValue", message));
            }
            let Some(tls) = &policy.tls else { continue };
            let Err(why) = client_tls(objects, namespace, tls) else { continue };
            let message = format!("{field}.tls: {why}; what it covers gets no traffic");
            let fault = match tls.mode == ClientTlsMode::IstioMutual || !tls.ca_crl.is_empty() {
                true => Condition::new(ACCEPTED, false, "UnsupportedValue", message),
                false => Condition::new(RESOLVED_REFS, false, "InvalidCertificateRef", message),
            };
            statuses.note(&object.id, fault);
        }
        let older = merged.entry((namespace, host)).or_default();
        if let Some(message) = older.iter().find_map(|older| overlap(*older, (object, rule))) {
            statuses.note(&object.id, Condition::new(CONFLICTED, true, "RuleConflict", message));
        }
        older.push((object, rule));
    }
}

/// Reports a rule whose service does not exist, or that applies only to its own namespace's clients.
fn note_scope(objects: &Objects, (object, _): StoredRule<'_>, host: &str, statuses: &mut Statuses) {
    let namespace = &*object.id.namespace;
    match Service::seen_by(objects, host, namespace) {
        None if Service::all_of(objects, host).is_empty() || namespace != ROOT_NAMESPACE => {
            statuses.note(&object.id, BackendError::service(objects, host, namespace).condition());
        }
        Some(service) if service.namespace() != namespace && namespace != ROOT_NAMESPACE => {
            let message = format!(
                "it applies only to clients in {namespace}, since {} is elsewhere",
                service.object.id
            );
            statuses.of(object).conditions[0] = Condition::new(ACCEPTED, true, "Accepted", message);
        }
        _ => {}
    }
}

/// Describes what an older rule for the same host overrides in a newer one.
fn overlap((older, first): StoredRule<'_>, (newer, second): StoredRule<'_>) -> Option<String> {
    let namespace = &older.id.namespace;
    let share_clients = [(first, second), (second, first)].into_iter().any(|(one, other)| {
        (one.export_to.is_public() && other.export_to.is_public())
            || one
                .export_to
                .named(namespace)
                .any(|client| other.export_to.reaches(namespace, client))
    });
    let subset = second
        .subsets
        .iter()
        .find(|subset| first.subsets.iter().any(|other| other.name == subset.name));
    let policy = first.traffic_policy.as_ref().and(second.traffic_policy.as_ref());
    let what = policy
        .map(|_| "trafficPolicy".to_owned())
        .or(subset.map(|subset| format!("subset {}", subset.name)))?;
    share_clients.then(|| {
        format!(
            "the {what} of {} is not used: the older {} has one for that host",
            newer.id, older.id
        )
    })
}
