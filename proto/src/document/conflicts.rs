//! Resources that Envoy takes one by one, but rejects together.
//!
//! Only resources of the input are blamed, so that one which is stored stands in the way of no patch.

use std::collections::{HashMap, HashSet};

use super::check::{at_name, origin};
use super::references::Site;
use super::{Document, update};
use crate::message::{Message, TYPED_STRUCTS};
use crate::problem::{Report, quote};
use crate::{Kind, Reference, Resource, Schema};

pub(super) fn source_clusters(
    resources: &[Resource],
    served: &HashSet<&str>,
    external: &HashSet<&str>,
    lines: Option<&Document>,
    report: &mut Report,
) {
    for origin in resources.iter().filter_map(|resource| origin(resource, lines)) {
        for Site { target: Reference { name, .. }, field, line, .. } in &origin.source_clusters {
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
    schema: &Schema,
    resources: &[Resource],
    lines: Option<&Document>,
    report: &mut Report,
) {
    let (given, stored): (Vec<_>, Vec<_>) =
        resources.iter().partition(|it| origin(it, lines).is_some());
    let mut first = HashMap::new();
    for resource in stored.into_iter().chain(given) {
        for (name, settings) in update::dns_caches(schema, resource) {
            let (owner, expected) =
                first.entry(name.clone()).or_insert((resource, settings.clone()));
            if *expected != settings && origin(resource, lines).is_some() {
                let message = format!(
                    "DNS cache {} has other settings in {} {}; make them the same, or use another name",
                    quote(&name),
                    owner.kind,
                    quote(&owner.name)
                );
                report.error(|| at_name(resource, lines, "dns_cache_config", &message));
            }
        }
    }
}

/// Whether each secret and extension is of the sort that its user needs.
pub(super) fn targets(
    schema: &Schema,
    resources: &[Resource],
    lines: Option<&Document>,
    report: &mut Report,
) {
    let targets = resources.iter().filter(|it| [Kind::Secret, Kind::Extension].contains(&it.kind));
    let mut sorts: HashMap<_, _> =
        targets.map(|it| ((it.kind, it.name.as_str()), (it, None))).collect();
    if sorts.is_empty() {
        return;
    }
    for origin in resources.iter().filter_map(|resource| origin(resource, lines)) {
        for Site { target, field, line, types, .. } in &origin.sites {
            let Some((resource, sort)) = sorts.get_mut(&(target.kind, target.name.as_str())) else {
                continue;
            };
            let Some(sort) = *sort.get_or_insert_with(|| sort_of(schema, resource)) else {
                continue;
            };
            let fault = |rest: &str| {
                let message =
                    format!("{} {} holds a {sort}, {rest}", target.kind, quote(&target.name));
                origin.subject.problem(field, *line, &message)
            };
            if target.kind == Kind::Extension && !types.iter().any(|it| it == sort) {
                report.error(|| fault("which is not among this filter's type_urls; add it there"));
            } else if field.contains("tls_certificate_sds_secret_configs")
                && sort != "tls_certificate"
            {
                report.error(|| fault("and a tls_certificate is needed here"));
            } else if field.contains("validation_context_sds_secret_config")
                && sort != "validation_context"
            {
                report.warn(|| fault("and no validation_context, so it verifies nobody"));
            }
        }
    }
}

/// The field that a secret has beside its name, or the type of an extension.
fn sort_of<'s>(schema: &'s Schema, resource: &Resource) -> Option<&'s str> {
    let message =
        Message::decode_known_fields(schema, schema.of_kind(resource.kind), &resource.body).ok()?;
    if resource.kind == Kind::Secret {
        let field =
            message.entries.iter().map(|entry| entry.field).find(|field| field.oneof.is_some())?;
        return Some(&field.name);
    }
    let ty = schema.find_url(message.child("typed_config")?.string("type_url"))?;
    Some(ty.name.as_str()).filter(|name| !TYPED_STRUCTS.contains(name))
}
