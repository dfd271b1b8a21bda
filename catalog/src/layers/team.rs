//! What a team's layer may hold. It can only add, and must not reach what belongs to others.

use std::collections::HashMap;

use chancery_proto::{Kind, Problem, Resource, Schema, matches_pattern};
use serde_json::Value;

use crate::model::definition::Definition;

const WHY: &str =
    "a layer that a pattern matches can only add clusters, their endpoints and virtual hosts";

/// The fields through which a resource reads the proxy's files or environment, or runs code there.
const HOST_ACCESS: [&str; 4] = ["filename", "environment_variable", "source_code", "inline_code"];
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
    let fault = |resource| Some(team.problem(resource, &fault(schema, team, resource)?));
    problems.extend(team.resources.iter().filter_map(fault));
    problems
}

fn fault(schema: &Schema, team: &Definition, resource: &Resource) -> Option<String> {
    let json = schema.to_json(resource).unwrap_or_default();
    let is_used =
        || team.resources.iter().any(|user| user.references.contains(&resource.reference()));
    match resource.kind {
        Kind::Cluster => {}
        Kind::Endpoints if is_used() => {}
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
    let field = host_access(&json)?;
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
            if let Some((known, other)) = self.teams.iter().find(overlaps) {
                return Err(format!(
                    "domain {domain:?} overlaps {known:?}, which is taken by {other}"
                ));
            }
            self.teams.push((domain, owner.to_owned()));
        }
        Ok(())
    }
}
