//! Divides a proxy's present bootstrap into what must stay in a bootstrap, and what a snapshot can take over.
//!
//! `import`, `export --from` and `bootstrap --from` all divide it here, so that their results fit together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use chancery_proto::{FILES_CLUSTER, Schema, XDS_CLUSTER};
use serde_json::{Map, Value, json};

use super::dump::{Dump, EnvoyFile};
use super::sources;
use crate::failure::Failure;
use crate::input;
use crate::json::{items, one_or_many, redacted_paths, spells, text};
use crate::term::listing;

const BOOTSTRAP_TYPE: &str = "envoy.config.bootstrap.v3.Bootstrap";
/// What a snapshot's file may have beside a bootstrap's sections.
const SNAPSHOT_KEYS: [&str; 5] = ["name", "resources", "external_clusters", "layers", "patches"];
/// What Envoy adds to its node as it starts.
const BUILD_FIELDS: [&str; 5] = [
    "user_agent_name",
    "user_agent_version",
    "user_agent_build_version",
    "extensions",
    "client_features",
];

#[derive(Default)]
pub struct BootstrapFile {
    /// Those that xDS cannot deliver. What they asked of the former control plane, they ask of Chancery.
    pub sections: Map<String, Value>,
    pub listeners: usize,
    pub clusters: BTreeMap<String, Value>,
    pub secrets: BTreeMap<String, Value>,
    /// The clusters and gRPC targets of the former control plane.
    pub plane: BTreeSet<String>,
    /// The static clusters from which resources go on fetching, such as an agent that serves SDS.
    pub other_servers: Vec<String>,
    /// The sections about the former control plane, which are left out.
    pub replaced: Vec<&'static str>,
}

impl BootstrapFile {
    pub fn read(path: &Path) -> Result<BootstrapFile, Failure> {
        let (bytes, name) = (input::read_file(path)?, input::display_name(path));
        match EnvoyFile::read(&bytes, &name)? {
            EnvoyFile::Dump(dump) if dump.section("Bootstrap").is_none() => {
                Err(Failure::negative(format!("{name} is a config dump without its bootstrap")))
            }
            EnvoyFile::Dump(dump) => Ok(BootstrapFile::of_dump(&dump)),
            EnvoyFile::Bootstrap(bootstrap) => {
                check(&bootstrap, &bytes).map_err(|failure| failure.in_file(&name))?;
                let plane = sources::servers(&bootstrap["dynamic_resources"]).collect();
                Ok(BootstrapFile::new(&bootstrap, plane, &[&bootstrap["static_resources"]]))
            }
        }
    }

    pub fn of_dump(dump: &Dump) -> BootstrapFile {
        let bootstrap = &dump.section("Bootstrap").unwrap_or(&Value::Null)["bootstrap"];
        let mut plane: Vec<_> = sources::servers(&bootstrap["dynamic_resources"]).collect();
        if plane.is_empty() {
            // With static listeners and clusters, the control plane is whoever serves their routes and hosts.
            let all = dump.sections().flat_map(sources::remote);
            plane.extend(all.filter(|(key, _)| !spells(key, "sds_config")).map(|(_, name)| name));
        }
        let mut file = BootstrapFile::new(bootstrap, plane, &Vec::from_iter(dump.sections()));
        if let Some(Value::Object(node)) = file.sections.get_mut("node") {
            node.retain(|key, _| !BUILD_FIELDS.contains(&key.as_str()));
        }
        file
    }

    fn new(bootstrap: &Value, plane: Vec<&str>, resources: &[&Value]) -> BootstrapFile {
        let statics = |list: &str| one_or_many(&bootstrap["static_resources"][list]);
        let by_name = |list| -> BTreeMap<_, _> {
            statics(list).iter().map(|item| (text(&item["name"]), item.clone())).collect()
        };
        let (mut clusters, secrets) = (by_name("clusters"), by_name("secrets"));

        // A bootstrap may have a cluster for each of one server's services.
        let hosts = |cluster: &Value| cluster.pointer("/load_assignment/endpoints").cloned();
        let addresses: Vec<_> =
            plane.iter().filter_map(|name| hosts(clusters.get(*name)?)).collect();
        let is_plane = |name: &&str| {
            clusters.get(*name).and_then(hosts).is_some_and(|hosts| addresses.contains(&hosts))
        };
        let all = resources.iter().copied().flat_map(sources::remote).map(|(_, server)| server);
        let (twins, others): (Vec<_>, Vec<_>) =
            BTreeSet::from_iter(all).into_iter().partition(is_plane);
        let plane: BTreeSet<_> =
            plane.into_iter().chain(twins).chain([XDS_CLUSTER]).map(str::to_owned).collect();
        clusters.retain(|name, _| name != XDS_CLUSTER && name != FILES_CLUSTER);
        clusters.values_mut().for_each(|cluster| sources::redirect(cluster, &plane, false));
        let others = others.into_iter().map(str::to_owned);
        let other_servers =
            others.filter(|name| clusters.contains_key(name) && !plane.contains(name)).collect();

        let mut sections = bootstrap.as_object().cloned().unwrap_or_default();
        sections
            .retain(|key, _| key != "static_resources" && !SNAPSHOT_KEYS.contains(&key.as_str()));
        let mut replaced = vec!["dynamic_resources", "config_sources", "default_config_source"];
        replaced.retain(|key| sections.shift_remove(*key).is_some());
        if let Some(Value::Object(manager)) = sections.get_mut("cluster_manager") {
            let reports = manager.shift_remove("load_stats_config");
            replaced.extend(reports.map(|_| "cluster_manager.load_stats_config"));
        }
        sections.values_mut().for_each(|section| sources::redirect(section, &plane, false));
        let listeners = statics("listeners").len();
        BootstrapFile { sections, listeners, clusters, secrets, plane, other_servers, replaced }
    }

    /// A text in the node, by a JSON pointer such as `/locality/region`.
    pub fn node(&self, pointer: &str) -> Option<String> {
        Some(text(self.sections.get("node")?.pointer(pointer)?)).filter(|text| !text.is_empty())
    }

    /// The sections, with the static clusters and secrets that they need, and the clusters named by `also`.
    pub fn kept(&self, also: &[String]) -> Value {
        let mut kept = Value::from(self.sections.clone());
        let mut pending: Vec<&str> = sources::cluster_names(&kept).collect();
        pending.extend(also.iter().map(String::as_str));
        let mut clusters = BTreeMap::new();
        while let Some(name) = pending.pop() {
            if let Some((name, cluster)) = self.clusters.get_key_value(name)
                && clusters.insert(name, cluster).is_none()
            {
                pending.extend(sources::cluster_names(cluster));
            }
        }
        let clusters: Value = clusters.into_values().cloned().collect();
        let named: BTreeSet<_> =
            [&kept, &clusters].into_iter().flat_map(sources::static_secrets).collect();
        let secrets: Value =
            named.iter().filter_map(|name| self.secrets.get(*name)).cloned().collect();
        kept["static_resources"] = Value::from_iter([("clusters", clusters), ("secrets", secrets)]);
        kept
    }
}

fn check(bootstrap: &Value, bytes: &[u8]) -> Result<(), Failure> {
    let schema = Schema::builtin();
    schema.message_from_json(BOOTSTRAP_TYPE, bytes)?;
    // The reader skips unknown fields, and no known one takes a list of lists.
    let is_unknown = |key: &&String| {
        let probe = json!({*key: [[[]]]}).to_string();
        !SNAPSHOT_KEYS.contains(&key.as_str())
            && schema.message_from_json(BOOTSTRAP_TYPE, probe.as_bytes()).is_ok()
    };
    let keys = bootstrap.as_object().into_iter().flat_map(Map::keys);
    let unknown: Vec<_> = keys
        .filter(is_unknown)
        .take(20)
        .map(|key| format!("unknown top-level field {key:?}"))
        .collect();
    match unknown.is_empty() {
        true => Ok(()),
        false => Err(Failure::negative("the file is not an Envoy bootstrap").details(unknown)),
    }
}

/// The names of the static clusters in what [`BootstrapFile::kept`] gave.
pub fn cluster_names(kept: &Value) -> Vec<String> {
    items(&kept["static_resources"]["clusters"])
        .iter()
        .map(|cluster| text(&cluster["name"]))
        .collect()
}

pub fn refuse_redacted(kept: &Value) -> Result<(), Failure> {
    let message = listing("what would be kept of --from has redacted values", redacted_paths(kept));
    message.map_or(Ok(()), |message| {
        Err(Failure::negative(message).hint("give --from the file that Envoy was started with"))
    })
}

/// Adds what was kept of a file to a generated bootstrap, which wins wherever both have a setting.
pub fn merge(mut generated: Value, kept: Value) -> Result<Value, Failure> {
    refuse_redacted(&kept)?;
    let layers = runtime_layers(&generated, &kept);
    generated["layered_runtime"]["layers"] = layers.into();

    let theirs = one_or_many(&kept["bootstrap_extensions"]);
    let is_new = |ours: &&Value| {
        let is_same = |other: &Value| {
            other["name"] == ours["name"]
                || other["typed_config"]["@type"] == ours["typed_config"]["@type"]
        };
        !theirs.iter().any(is_same)
    };
    let ours = items(&generated["bootstrap_extensions"]).iter().filter(is_new);
    generated["bootstrap_extensions"] = theirs.iter().chain(ours).cloned().collect();

    for list in ["clusters", "secrets"] {
        let both = [&generated, &kept].map(|from| items(&from["static_resources"][list])).concat();
        if !both.is_empty() {
            generated["static_resources"][list] = both.into();
        }
    }
    for (name, section) in kept.as_object().into_iter().flatten() {
        if name != "static_resources" {
            fill(&mut generated[name], section);
        }
    }
    Ok(generated)
}

/// Later layers win: so Chancery's limits come first, and those that flags name come last but for the admin's. A file
/// that lists layers without one for the admin interface has switched that off.
fn runtime_layers(generated: &Value, kept: &Value) -> Vec<Value> {
    let ours = items(&generated["layered_runtime"]["layers"]);
    let theirs = one_or_many(&kept["layered_runtime"]["layers"]);
    let ([limits, named @ .., _], [.., last]) = (ours, theirs) else { return ours.to_vec() };
    let is_replaced = |layer: &Value| {
        let is_same = |named: &Value| named["rtds_layer"]["name"] == layer["rtds_layer"]["name"];
        layer["name"] == limits["name"] || named.iter().any(is_same)
    };
    let (before, admin) =
        theirs.split_at(theirs.len() - usize::from(last["admin_layer"].is_object()));
    let before = before.iter().filter(|layer| !is_replaced(layer));
    [limits].into_iter().chain(before).chain(named).chain(admin).cloned().collect()
}

/// Gives `into` the fields of `from` that it lacks. An address is taken whole.
fn fill(into: &mut Value, from: &Value) {
    match (into, from) {
        (into @ Value::Null, _) => *into = from.clone(),
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                if key != "address" || !into.contains_key(key) {
                    fill(into.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        _ => {}
    }
}
