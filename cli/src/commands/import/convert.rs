//! Makes a snapshot of the listeners and clusters that a proxy holds, and of all that those ask for.

use std::collections::{BTreeMap, BTreeSet};

use chancery_proto::{FILES_CLUSTER, Kind, Problem, Problems, Reference, Resource, Schema, Source};
use chancery_store::system_ms;
use serde_json::{Value, json};

use super::held::{self, Findings, Held};
use super::hosts;
use super::unknown_types::UnknownTypes;
use crate::envoy::bootstrap_file::{BootstrapFile, cluster_names};
use crate::envoy::dump::Dump;
use crate::envoy::inline::name_of;
use crate::envoy::sources;
use crate::json::{descendants, for_each_map, items, redacted_paths, text};
use crate::term::{count, listing, some_of};
use crate::values::shell_quote;

struct Converter<'a> {
    schema: &'a Schema,
    bootstrap: &'a BootstrapFile,
    /// What has not been asked for yet.
    held: BTreeMap<Reference, Value>,
    taken: BTreeMap<Reference, Value>,
    /// What was asked for and is not in the file.
    absent: BTreeSet<Reference>,
    unknown_types: UnknownTypes<'a>,
    findings: Findings,
}

pub fn snapshot(schema: &Schema, dump: &Dump, name: Option<String>) -> (Value, Findings) {
    let (bootstrap, mut findings) = (&BootstrapFile::of_dump(dump), Findings::default());
    let Held { resources: held, ambiguous } = held::read(dump, &mut findings);
    let kept = bootstrap.kept(&bootstrap.other_servers);
    let external = cluster_names(&kept);
    let (taken, absent, names) = Default::default();
    let unknown_types = UnknownTypes { schema, names };
    let mut converter =
        Converter { schema, bootstrap, held, taken, absent, unknown_types, findings };

    converter.take_all(&kept, &external);
    for Reference { kind, name } in
        ambiguous.iter().filter(|name| converter.taken.contains_key(name))
    {
        converter.findings.losses.push(format!(
            "{kind} {name}: the proxy holds several of this name, and only one is imported"
        ));
    }
    converter.report_absent(dump.section("Endpoints").is_some());
    converter.clean_hosts(&kept);
    converter.allow_missing_clusters(&external);
    converter.report_redacted();
    converter.report_remarks(&external);

    let mut file = json!({});
    // Names that start with `@` are those of compiled snapshots.
    let mut node = ["/cluster", "/id"].into_iter().filter_map(|field| bootstrap.node(field));
    if let Some(name) = name.or_else(|| node.find(|name| !name.starts_with('@'))) {
        file["name"] = name.into();
    }
    if !external.is_empty() {
        file["external_clusters"] = external.into();
    }
    file["resources"] = std::mem::take(&mut converter.taken).into_values().collect();
    converter.check(&file);
    (file, converter.findings)
}

impl Converter<'_> {
    fn take_all(&mut self, kept: &Value, external: &[String]) {
        self.held.retain(|held, _| {
            let is_own = [chancery_proto::XDS_CLUSTER, FILES_CLUSTER].contains(&held.name.as_str());
            held.kind != Kind::Cluster || !(is_own || external.contains(&held.name))
        });
        let is_root = |held: &&Reference| match held.kind {
            Kind::Cluster => !self.bootstrap.plane.contains(&held.name),
            kind => kind == Kind::Listener,
        };
        let mut pending: Vec<_> =
            self.held.keys().filter(is_root).cloned().chain(sources::wanted(kept)).collect();
        while let Some(reference) = pending.pop() {
            if reference.kind == Kind::ScopedRoute && reference.name.is_empty() {
                let scopes = self.held.extract_if(.., |held, _| held.kind == Kind::ScopedRoute);
                for (scope, resource) in scopes.collect::<Vec<_>>() {
                    pending.extend(self.take(scope, resource));
                }
            } else if let Some(resource) = self.held.remove(&reference) {
                pending.extend(self.take(reference, resource));
            } else if !self.taken.contains_key(&reference) {
                self.absent.insert(reference);
            }
        }
    }

    /// Adds a resource to the snapshot, and returns what that needs.
    fn take(&mut self, reference: Reference, mut resource: Value) -> Vec<Reference> {
        resource["@type"] = reference.kind.type_url().into();
        self.unknown_types.wrap("", &mut resource);
        sources::redirect(&mut resource, &self.bootstrap.plane, true);
        for_each_map(&mut resource, &mut |key, fields| {
            let name = fields.get("name").and_then(Value::as_str).filter(|_| fields.len() == 1);
            if name.is_some_and(|name| self.bootstrap.secrets.contains_key(name))
                && sources::takes_secret(key)
            {
                fields.insert("sds_config".into(), sources::ads());
            }
        });
        // Tools that save a dump again spell it in other ways. What cannot be read is reported by the last check.
        if let Some(plain) =
            read_one(self.schema, &resource).and_then(|read| self.schema.to_json(&read).ok())
        {
            resource = plain;
        }
        let mut needs: Vec<_> = sources::wanted(&resource).collect();
        // The former control plane may also have taken logs, or checked rate limits.
        let plane =
            sources::cluster_names(&resource).filter(|name| self.bootstrap.plane.contains(*name));
        let plane = plane.map(|name| Reference { kind: Kind::Cluster, name: name.to_owned() });
        needs.extend(plane.filter(|cluster| self.held.contains_key(cluster)));
        for mut host in take_vhds_hosts(&mut resource) {
            if let Value::Object(fields) = &mut host {
                fields.shift_insert(0, "@type".into(), Kind::VirtualHost.type_url().into());
            }
            self.taken.insert(Reference { kind: Kind::VirtualHost, name: name_of(&host) }, host);
        }
        self.taken.insert(reference, resource);
        needs
    }

    fn report_absent(&mut self, has_endpoints: bool) {
        let mut services = Vec::new();
        for reference @ Reference { kind, name } in &self.absent {
            let why = match kind {
                Kind::Endpoints => {
                    services.push(name);
                    continue;
                }
                Kind::Route => {
                    self.taken
                        .insert(reference.clone(), json!({"@type": kind.type_url(), "name": name}));
                    "the proxy had not received it, so the file has an empty one, which answers 404"
                }
                Kind::Runtime => {
                    "a dump holds no runtime layers; Envoy shows the values at /runtime"
                }
                Kind::Secret => "the proxy had not received it",
                // A filter may have a default, which the last check knows.
                _ => continue,
            };
            self.findings.losses.push(format!("{kind} {name}: {why}"));
        }
        if !services.is_empty() {
            let why = match has_endpoints {
                true => "the proxy had no hosts for them yet",
                false => {
                    "the dump has no hosts; take it from /config_dump?include_eds, or use live endpoints"
                }
            };
            self.findings.losses.push(format!("endpoints {}: {why}", some_of(services)));
        }
        self.absent.retain(|absent| absent.kind == Kind::Secret);
    }

    fn clean_hosts(&mut self, kept: &Value) {
        let clusters = self.taken.values().chain(items(&kept["static_resources"]["clusters"]));
        let judged: BTreeSet<_> = clusters
            .filter(|cluster| hosts::judges_hosts(cluster))
            .filter_map(sources::service)
            .collect();
        let mut unmarked = Vec::new();
        for (Reference { name, .. }, assignment) in
            self.taken.iter_mut().filter(|(taken, _)| taken.kind == Kind::Endpoints)
        {
            match hosts::clean(assignment, judged.contains(name)) {
                0 => {}
                hosts => unmarked.push(format!("{name} ({})", count(hosts, "host"))),
            }
        }
        let text = "unhealthy hosts are imported without that mark where the proxy's own checks may have set it; \
                    remove any that are out of service";
        self.findings.warnings.extend(listing(text, unmarked));
    }

    /// Envoy lets a table that comes by RDS name missing clusters. Chancery does so only if the table says it.
    fn allow_missing_clusters(&mut self, external: &[String]) {
        let is_missing = |to: &Reference| {
            to.kind == Kind::Cluster && !self.taken.contains_key(to) && !external.contains(&to.name)
        };
        let tables = self.taken.iter().filter(|(taken, _)| taken.kind == Kind::Route);
        let lax = tables.filter(|(_, table)| {
            read_one(self.schema, table)
                .is_some_and(|table| table.references.iter().any(is_missing))
        });
        for name in lax.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.taken.entry(name).and_modify(|table| table["validate_clusters"] = false.into());
        }
    }

    /// A secret is left out whole, so that a live one can stand in for it. In other resources the placeholder stays,
    /// and `apply` refuses it.
    fn report_redacted(&mut self) {
        self.taken.retain(|reference @ Reference { kind, name }, resource| {
            let fields = redacted_paths(resource);
            // Outside a sensitive field, the placeholder is ordinary text.
            let is_text = |read: Resource| self.schema.restore(&[read], |_| None).is_ok();
            if fields.is_empty() || read_one(self.schema, resource).is_some_and(is_text) {
                return true;
            }
            let fix = if *kind == Kind::Secret {
                self.absent.insert(reference.clone());
                format!("the secret is left out, so add it to the file, or use `chancery secrets set {}`", shell_quote(name))
            } else {
                "write the real value in its place".to_owned()
            };
            self.findings.losses.push(format!("{kind} {name}: {}: Envoy has redacted this; {fix}", some_of(fields)));
            *kind != Kind::Secret
        });
    }

    fn report_remarks(&mut self, external: &[String]) {
        let mut remark =
            |text: &str, names: Vec<String>| self.findings.warnings.extend(listing(text, names));
        let label = |Reference { kind, name }: &Reference| format!("{kind} {name}");
        remark(
            "these types are unknown here, so each is in a TypedStruct, unchecked, for an Envoy that has it",
            self.unknown_types.names.iter().cloned().collect(),
        );
        remark(
            "these clusters stay in the bootstrap, where `chancery bootstrap --from` keeps them",
            external.to_vec(),
        );
        remark(
            "these are left out, since the proxy gets them elsewhere or nothing in the file uses them",
            self.held
                .keys()
                .filter(|held| ![Kind::Endpoints, Kind::Cluster].contains(&held.kind))
                .map(label)
                .collect(),
        );
        let is_on_demand = |resource: &Value| {
            descendants(resource).any(|(key, _)| ["vhds", "odcds", "odcds_config"].contains(&key))
        };
        remark(
            "of what these fetch on demand, the dump has only what the proxy had asked for",
            self.taken
                .iter()
                .filter(|(_, resource)| is_on_demand(resource))
                .map(|(name, _)| label(name))
                .collect(),
        );
        remark(
            "these hosts are fixed as of the dump; take an assignment out of the file to use live endpoints for it",
            self.taken
                .keys()
                .filter(|taken| taken.kind == Kind::Endpoints)
                .map(|taken| taken.name.clone())
                .collect(),
        );
    }

    /// Reads the file as `apply` will.
    fn check(&mut self, file: &Value) {
        let (schema, text) = (self.schema, file.to_string());
        let checked =
            schema.read(&[Source { name: None, bytes: text.as_bytes() }]).and_then(|read| {
                let is_reported = |reference: &Reference| self.absent.contains(reference);
                let warnings = schema.check_part(
                    &read.resources,
                    &read.external_clusters,
                    Some(&read),
                    &is_reported,
                )?;
                schema
                    .check_certificates(&read.resources, None, Vec::new, system_ms())
                    .map(|_| warnings)
            });
        // The checked text is one line, unlike the printed one.
        match checked {
            Ok(warnings) => self
                .findings
                .warnings
                .extend(warnings.iter().map(|text| text.trim_start_matches("line 1: ").to_owned())),
            Err(Problems { errors, .. }) => self.findings.losses.extend(
                errors.into_iter().map(|error| Problem { line: None, ..error }.to_string()),
            ),
        }
    }
}

fn read_one(schema: &Schema, resource: &Value) -> Option<Resource> {
    let text = resource.to_string();
    schema.read(&[Source { name: None, bytes: text.as_bytes() }]).ok()?.resources.pop()
}

/// Envoy shows the virtual hosts that came by VHDS within their table. Their names start with the table's.
fn take_vhds_hosts(table: &mut Value) -> Vec<Value> {
    let prefix = format!("{}/", text(&table["name"]));
    let is_own = |host: &mut Value| {
        host["name"]
            .as_str()
            .and_then(|name| name.strip_prefix(&prefix))
            .is_some_and(|rest| !rest.contains('/'))
    };
    let table = table.as_object_mut().filter(|table| table.contains_key("vhds"));
    let hosts = table.and_then(|table| table.get_mut("virtual_hosts")?.as_array_mut());
    hosts.map(|hosts| hosts.extract_if(.., is_own).collect()).unwrap_or_default()
}
