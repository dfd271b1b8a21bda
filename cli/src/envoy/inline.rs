//! Puts the resources that arrive by RDS, EDS, SDS, ECDS, SRDS and VHDS where they are referenced.

use std::collections::{BTreeMap, BTreeSet};

use chancery_proto::{Kind, canonical_name};
use serde_json::{Map, Value, json};

use super::sources::{self, is_file};
use crate::json::{items, text};

/// How many filter configurations may lie within each other. One may name itself.
const MAX_EXTENSION_DEPTH: usize = 8;

/// Resources without their `@type`, by kind and name.
pub type Resources = BTreeMap<Kind, BTreeMap<String, Value>>;

pub fn by_kind(resources: Vec<Value>) -> Resources {
    let mut all = Resources::new();
    for mut resource in resources {
        // A resource with a TTL is wrapped.
        let mut resource = resource.get_mut("resource").map(Value::take).unwrap_or(resource);
        let url = resource.as_object_mut().and_then(|fields| fields.shift_remove("@type"));
        if let Some(kind) = url.and_then(|url| Kind::from_type_url(&text(&url))) {
            all.entry(kind).or_default().insert(name_of(&resource), resource);
        }
    }
    all
}

pub fn name_of(resource: &Value) -> String {
    canonical_name(&text(resource.get("cluster_name").unwrap_or(&resource["name"]))).into_owned()
}

/// A reference stays as it is if its resource is missing, or if the proxy reads that from a file.
pub struct Inliner<'a> {
    all: &'a Resources,
    used: BTreeSet<(Kind, String)>,
    /// What is left for further copies of resources that are inlined already. `None` once one did not fit.
    spare_bytes: Option<usize>,
    extension_depth: usize,
}

impl<'a> Inliner<'a> {
    pub fn new(all: &'a Resources, spare_bytes: usize) -> Inliner<'a> {
        Inliner { all, used: BTreeSet::new(), spare_bytes: Some(spare_bytes), extension_depth: 0 }
    }

    pub fn has_run_out(&self) -> bool {
        self.spare_bytes.is_none()
    }

    pub fn named(&self, kind: Kind) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.all.get(&kind).into_iter().flatten()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.named(kind).map(|(_, resource)| resource)
    }

    pub fn is_used(&self, kind: Kind, name: &str) -> bool {
        self.used.contains(&(kind, name.to_owned()))
    }

    pub fn unused(&self, kind: Kind) -> Vec<String> {
        self.named(kind)
            .map(|(name, _)| name.clone())
            .filter(|name| !self.is_used(kind, name))
            .collect()
    }

    pub fn find(&mut self, kind: Kind, name: &str) -> Option<&'a Value> {
        let name = canonical_name(name);
        let resource = self.all.get(&kind)?.get(name.as_ref())?;
        self.used.insert((kind, name.into_owned()));
        Some(resource)
    }

    /// A copy for every reference could grow without bound, so all but the first are counted.
    fn copy(&mut self, kind: Kind, name: &str) -> Option<Value> {
        let before = self.used.len();
        let resource = self.find(kind, name)?;
        if self.used.len() == before {
            self.spare_bytes = self.spare_bytes?.checked_sub(resource.to_string().len());
            self.spare_bytes?;
        }
        Some(resource.clone())
    }

    pub fn inline_endpoints(&mut self, cluster: &Value) -> Value {
        let mut cluster = cluster.clone();
        if is_file(&cluster["eds_cluster_config"]["eds_config"]) {
            return cluster;
        }
        let assignment =
            sources::service(&cluster).and_then(|service| self.copy(Kind::Endpoints, &service));
        if let (Some(assignment), Some(fields)) = (assignment, cluster.as_object_mut()) {
            fields.shift_remove("eds_cluster_config");
            fields.insert("type".into(), "STATIC".into());
            fields.insert("load_assignment".into(), assignment);
        }
        cluster
    }

    fn route(&mut self, name: &Value) -> Option<Value> {
        let mut route = self.copy(Kind::Route, name.as_str()?)?;
        // Off is the default for a route configuration that arrives by RDS.
        route.as_object_mut()?.entry("validate_clusters").or_insert(false.into());
        Some(route)
    }

    pub fn walk(&mut self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item)),
            Value::Object(fields) => {
                self.inline_routes(fields);
                self.inline_virtual_hosts(fields);
                self.inline_secret(fields);
                let depth = usize::from(self.inline_extension(fields).is_some());
                self.extension_depth += depth;
                fields.values_mut().for_each(|field| self.walk(field));
                self.extension_depth -= depth;
                // The composite filter has a field for each way of giving its filter.
                if fields
                    .get("dynamic_config")
                    .is_some_and(|inner| inner["typed_config"].is_object())
                {
                    let filter = fields.shift_remove("dynamic_config");
                    fields.insert("typed_config".into(), filter.into());
                }
            }
            _ => {}
        }
    }

    fn inline_routes(&mut self, fields: &mut Map<String, Value>) {
        let rds = fields.get("rds").filter(|rds| !is_file(&rds["config_source"]));
        if let Some(route) = rds.and_then(|rds| self.route(&rds["route_config_name"])) {
            fields.shift_remove("rds");
            fields.insert("route_config".into(), route);
        }
        if fields.get("scoped_rds").is_some_and(|rds| !is_file(&rds["scoped_rds_config_source"]))
            && self.all.contains_key(&Kind::ScopedRoute)
        {
            fields.shift_remove("scoped_rds");
            let scopes: Value = self.of_kind(Kind::ScopedRoute).cloned().collect();
            let list = json!({"scoped_route_configurations": scopes});
            fields.insert("scoped_route_configurations_list".into(), list);
        }
        let name = fields.get("route_configuration_name");
        if let Some(route) = name.and_then(|name| self.route(name)) {
            fields.shift_remove("route_configuration_name");
            fields.shift_remove("on_demand");
            fields.insert("route_configuration".into(), route);
        }
    }

    fn inline_virtual_hosts(&mut self, route: &mut Map<String, Value>) {
        if !route.get("vhds").is_some_and(Value::is_object) {
            return;
        }
        route.shift_remove("vhds");
        let prefix = format!("{}/", route.get("name").map(text).unwrap_or_default());
        let mut hosts = route.get("virtual_hosts").map_or(&[][..], items).to_vec();
        let later = self.all.get(&Kind::VirtualHost).map(|all| all.range(prefix.clone()..));
        for (name, _) in later.into_iter().flatten() {
            let Some(own_name) = name.strip_prefix(&prefix) else { break };
            if !own_name.contains('/') {
                hosts.extend(self.copy(Kind::VirtualHost, name));
            }
        }
        route.insert("virtual_hosts".into(), hosts.into());
    }

    /// Without `sds_config`, a name refers to the bootstrap's static secrets.
    fn inline_secret(&mut self, fields: &mut Map<String, Value>) {
        if fields.get("sds_config").is_some_and(|source| !is_file(source))
            && fields.get("name").and_then(|name| self.find(Kind::Secret, &text(name))).is_some()
        {
            fields.shift_remove("sds_config");
        }
    }

    fn inline_extension(&mut self, fields: &mut Map<String, Value>) -> Option<()> {
        let discovery = fields.get("config_discovery")?;
        let (name, source) = (text(fields.get("name")?), &discovery["config_source"]);
        if is_file(source) || self.extension_depth == MAX_EXTENSION_DEPTH {
            return None;
        }
        let config = match self.copy(Kind::Extension, &name) {
            Some(extension) => extension["typed_config"].clone(),
            None => discovery.get("default_config").filter(|_| sources::is_ours(source))?.clone(),
        };
        fields.shift_remove("config_discovery");
        fields.insert("typed_config".into(), config);
        Some(())
    }
}
