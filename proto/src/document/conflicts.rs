//! Resources that Envoy accepts one by one, but rejects together.
//!
//! Only resources of the input are reported, so that a stored resource never blocks a patch.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::locate::{origin, problem_at_name};
use super::references::Usage;
use super::types::Document;
use super::update;
use crate::descriptor::{Pool, TYPED_STRUCTS};
use crate::message::decode_known_fields;
use crate::problem::{Report, quote};
use crate::resource::{Kind, Reference, Resource};

pub(super) fn source_clusters(
    resources: &[Resource],
    served: &HashSet<&str>,
    external: &HashSet<&str>,
    input: Option<&Document>,
    report: &mut Report,
) {
    for origin in resources.iter().filter_map(|resource| origin(resource, input)) {
        for Usage { target: Reference { name, .. }, field, line, .. } in &origin.source_clusters {
            if external.contains(name.as_str()) {
                continue;
            }
            report.error(|| {
                let fix = if served.contains(name.as_str()) { "move" } else { "add" };
                let message = format!(
                    "Envoy takes the cluster of an api_config_source only from its own bootstrap, not from xDS; {fix} \
                     cluster {} to the static_resources of the proxies' bootstrap, and declare it with \
                     --external-cluster or external_clusters",
                    quote(name)
                );
                origin.subject.problem(field, *line, &message)
            });
        }
    }
}

pub(super) fn dns_caches(
    pool: &Pool,
    resources: &[Resource],
    input: Option<&Document>,
    report: &mut Report,
) {
    let (given, stored): (Vec<_>, Vec<_>) =
        resources.iter().partition(|resource| origin(resource, input).is_some());
    let mut first = HashMap::new();
    for resource in stored.into_iter().chain(given) {
        for (name, settings) in update::dns_caches(pool, resource) {
            let (owner, expected) =
                first.entry(name.clone()).or_insert((resource, settings.clone()));
            if *expected != settings && origin(resource, input).is_some() {
                let message = format!(
                    "DNS cache {} has other settings in {} {}; make them the same, or use another name",
                    quote(&name),
                    owner.kind,
                    quote(&owner.name)
                );
                report.error(|| problem_at_name(resource, input, "dns_cache_config", &message));
            }
        }
    }
}

/// Checks that each secret and extension holds the type of content that its user needs.
pub(super) fn target_types(
    pool: &Pool,
    resources: &[Resource],
    input: Option<&Document>,
    report: &mut Report,
) {
    let targets: HashMap<_, _> = resources
        .iter()
        .filter(|resource| [Kind::Secret, Kind::Extension].contains(&resource.kind))
        .map(|resource| {
            let content_type = LazyCell::new(move || content_type_of(pool, resource));
            ((resource.kind, resource.name.as_str()), content_type)
        })
        .collect();
    for origin in resources.iter().filter_map(|resource| origin(resource, input)) {
        for Usage { target: Reference { kind, name }, field, line, types, .. } in &origin.usages {
            let target = targets.get(&(*kind, name.as_str()));
            let Some(content_type) = target.and_then(|content_type| **content_type) else {
                continue;
            };
            let problem = |rest: &str| {
                let message = format!("{kind} {} holds a {content_type}, {rest}", quote(name));
                origin.subject.problem(field, *line, &message)
            };
            if *kind == Kind::Extension && !types.iter().any(|name| name == content_type) {
                report
                    .error(|| problem("which is not among this filter's type_urls; add it there"));
            } else if field.contains("tls_certificate_sds_secret_configs")
                && content_type != "tls_certificate"
            {
                report.error(|| problem("and a tls_certificate is needed here"));
            } else if field.contains("validation_context_sds_secret_config")
                && content_type != "validation_context"
            {
                report.warn(|| problem("and no validation_context, so it verifies nobody"));
            }
        }
    }
}

/// The name of a secret's content field, such as `tls_certificate`, or the type of an extension.
fn content_type_of<'s>(pool: &'s Pool, resource: &Resource) -> Option<&'s str> {
    let message = decode_known_fields(pool, pool.of_kind(resource.kind), &resource.body).ok()?;
    if resource.kind == Kind::Secret {
        let field =
            message.entries.iter().map(|entry| entry.field).find(|field| field.oneof.is_some())?;
        return Some(&field.name);
    }
    let ty = pool.find_url(message.child("typed_config")?.string("type_url"))?;
    Some(ty.name.as_str()).filter(|name| !TYPED_STRUCTS.contains(name))
}
