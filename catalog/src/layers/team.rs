//! What a team's layer may hold. It can only add, and must not reach what belongs to others.

use std::collections::{HashMap, HashSet};

use chancery_proto::{
    FILES_CLUSTER, Kind, Problem, Reference, Resource, Schema, XDS_CLUSTER, matches_pattern,
};
use serde_json::Value;

use crate::model::definition::Definition;

const WHY: &str =
    "a layer that a pattern matches can only add clusters, their endpoints and virtual hosts";

/// The fields through which a resource reads the proxy's files or environment, runs code there, or sends to a cluster
/// that it does not name.
const HOST_ACCESS: [&str; 7] = [
    "filename",
    "environment_variable",
    "source_code",
    "inline_code",
    "cluster_header",
    "cluster_specifier_plugin",
    "inline_cluster_specifier_plugin",
];
/// The fields whose content a proxy never passes on.
const TRUST_ONLY: [&str; 2] = ["trusted_ca", "crl"];

/// The problems of a team's layer by itself.
pub fn check(schema: &Schema, team: &Definition) -> Vec<Problem> {
    let mut problems = Vec::new();
    let layering = team.layering();
    for (field, is_given) in [
        ("layers", !layering.layers.is_empty()),
        ("patches", !layering.patches.is_empty()),
        ("external_clusters", !team.head.external_clusters.is_empty()),
    ] {
        let first = |places: &'_ chancery_proto::LayeringPlaces| match field {
            "layers" => places.layers.first().cloned(),
            _ => places.patches.first().cloned(),
        };
        problems.extend(is_given.then(|| team.layering_problem(field, first, WHY)));
    }
    let used = team.resources.iter().flat_map(|user| &user.references).collect();
    let fault = |resource| Some(team.problem(resource, &fault(schema, &used, resource)?));
    problems.extend(team.resources.iter().filter_map(fault).take(100));
    problems
}

fn fault(schema: &Schema, used: &HashSet<&Reference>, resource: &Resource) -> Option<String> {
    let json = schema.to_json(resource).unwrap_or_default();
    match resource.kind {
        Kind::Cluster => {}
        Kind::Endpoints if used.contains(&resource.reference()) => {}
        Kind::Endpoints => return Some(format!("no cluster of this layer uses it, and {WHY}")),
        Kind::Route => {
            let mut fields = json.as_object()?.keys();
            if let Some(field) =
                fields.find(|field| !["@type", "name", "virtual_hosts"].contains(&field.as_str()))
            {
                return Some(format!("{field} belongs to the table's owner: {WHY}"));
            }
        }
        _ => return Some(WHY.to_owned()),
    }
    if let Some(secret) = resource.references.iter().find(|to| to.kind == Kind::Secret) {
        return Some(format!("secret {:?} is not this layer's to use", secret.name));
    }
    // Through these a request could act with the proxy's own identity.
    let is_proxys_own = |to: &&Reference| [XDS_CLUSTER, FILES_CLUSTER].contains(&to.name.as_str());
    let own_cluster = resource.references.iter().find(is_proxys_own).map(|to| to.name.as_str());
    let field = own_cluster.or_else(|| host_access(&json))?;
    Some(format!(
        "{field} could expose the proxy's keys, so a layer that a pattern matches may not have it"
    ))
}

fn host_access(json: &Value) -> Option<&str> {
    match json {
        Value::Array(items) => items.iter().find_map(host_access),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match key.as_str() {
            key if HOST_ACCESS.contains(&key) => Some(key),
            key if TRUST_ONLY.contains(&key) => None,
            _ => host_access(value),
        }),
        Value::String(text) => text.contains("%ENVIRONMENT(").then_some("%ENVIRONMENT%"),
        _ => None,
    }
}

/// Who has each virtual host and domain of one route table.
#[derive(Default)]
pub struct Claims {
    names: HashMap<String, String>,
    domains: HashMap<String, String>,
    /// The domains of teams. A team may refine a wildcard of the table's owner, but not one of another team.
    teams: Vec<(String, String)>,
    /// The wildcards among those.
    wildcards: Vec<(String, String)>,
}

impl Claims {
    /// Says what is taken, and by whom.
    pub fn claim(&mut self, host: &Value, owner: &str, is_team: bool) -> Result<(), String> {
        let name = host["name"].as_str().unwrap_or_default();
        if let Some(other) =
            self.names.insert(name.to_owned(), owner.to_owned()).filter(|other| other != owner)
        {
            return Err(format!("virtual host {name:?} is taken by {other}"));
        }
        for domain in host["domains"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let domain = domain.to_ascii_lowercase();
            if let Some(other) = self.domains.insert(domain.clone(), owner.to_owned()) {
                return Err(format!("domain {domain:?} is taken by {other}"));
            }
            if !is_team || domain == "*" {
                continue;
            }
            let overlaps = |(known, other): &&(String, String)| {
                other != owner
                    && (matches_pattern(known, &domain) || matches_pattern(&domain, known))
            };
            let rivals = if domain.contains('*') { &self.teams } else { &self.wildcards };
            if let Some((known, other)) = rivals.iter().find(overlaps) {
                return Err(format!(
                    "domain {domain:?} overlaps {known:?}, which is taken by {other}"
                ));
            }
            self.wildcards.extend(domain.contains('*').then(|| (domain.clone(), owner.to_owned())));
            self.teams.push((domain, owner.to_owned()));
        }
        Ok(())
    }
}
