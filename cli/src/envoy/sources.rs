//! Config sources: where a resource tells Envoy to fetch other resources.

use std::collections::BTreeSet;

use chancery_proto::{Kind, Reference, XDS_CLUSTER, canonical_name};
use serde_json::{Value, json};

use crate::json::{descendants, for_each_map, one_or_many, spells, text};

/// The fields whose type is `ConfigSource`.
const FIELDS: [&str; 9] = [
    "config_source",
    "eds_config",
    "leds_config",
    "odcds_config",
    "rds_config_source",
    "rtds_config",
    "scoped_rds_config_source",
    "sds_config",
    "source",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Origin<'a> {
    /// The aggregated stream.
    Stream,
    File,
    /// The name of a cluster, or a gRPC target.
    Server(&'a str),
}

pub fn ads() -> Value {
    json!({"ads": {}, "resource_api_version": "V3"})
}

fn origin(source: &Value) -> Option<Origin<'_>> {
    source.as_object()?.iter().find_map(|(key, value)| match key.as_str() {
        "ads" | "self" if value.is_object() => Some(Origin::Stream),
        key if key == "path" || spells(key, "path_config_source") => Some(Origin::File),
        key if spells(key, "api_config_source") => servers(value).next().map(Origin::Server),
        _ => None,
    })
}

/// Where the field leads, if it is a config source.
pub fn origin_of<'a>(key: &str, value: &'a Value) -> Option<Origin<'a>> {
    // Metadata and log formats may well have a `source` with a `path`.
    let is_free_form = key == "source" && value.get("path").is_some();
    let is_source = value.is_object() && FIELDS.iter().any(|field| spells(key, field));
    if is_source && !is_free_form { origin(value) } else { None }
}

/// The clusters and gRPC targets that the API sources within `value` name.
pub fn servers(value: &Value) -> impl Iterator<Item = &str> {
    let names_server = |key: &str| {
        ["cluster_name", "cluster_names", "target_uri"].iter().any(|name| spells(key, name))
    };
    descendants(value).filter_map(move |(key, value)| value.as_str().filter(|_| names_server(key)))
}

/// Each config source within `value` that leads to a server, with its field.
pub fn remote(value: &Value) -> impl Iterator<Item = (&str, &str)> {
    descendants(value).filter_map(|(key, value)| match origin_of(key, value)? {
        Origin::Server(server) => Some((key, server)),
        _ => None,
    })
}

pub fn is_file(source: &Value) -> bool {
    origin(source) == Some(Origin::File)
}

/// Whether the source leads to Chancery. An `xdstp://` name needs none.
pub fn is_ours(source: &Value) -> bool {
    matches!(origin(source), None | Some(Origin::Stream | Origin::Server(XDS_CLUSTER)))
}

/// The name of an EDS cluster's assignment.
pub fn service(cluster: &Value) -> Option<String> {
    let name = cluster.get("eds_cluster_config")?.get("service_name").unwrap_or(&cluster["name"]);
    Some(canonical_name(&text(name)).into_owned())
}

/// Whether a field that holds only a name refers to a static secret of the bootstrap.
pub fn takes_secret(key: &str) -> bool {
    key == "credential" || key.to_ascii_lowercase().contains("secret")
}

/// The static secrets that `value` refers to.
pub fn static_secrets(value: &Value) -> impl Iterator<Item = &str> {
    let is_bare = |value: &Value| value.as_object().is_some_and(|fields| fields.len() == 1);
    descendants(value)
        .filter(move |(key, value)| is_bare(value) && takes_secret(key))
        .filter_map(|(_, value)| value["name"].as_str())
}

/// Makes the sources that lead to one of `plane`, or with `files` to a file, lead to Chancery. A secret's file stays:
/// it keeps the key on the proxy's machine.
pub fn redirect(value: &mut Value, plane: &BTreeSet<String>, files: bool) {
    for_each_map(value, &mut |owner, fields| {
        for (key, source) in fields {
            let moves = origin_of(key, source).is_some_and(|origin| match origin {
                Origin::Stream => true,
                Origin::File => files && !spells(key, "sds_config"),
                Origin::Server(server) => plane.contains(server),
            });
            if !moves {
                continue;
            }
            let timeout = source.get("initial_fetch_timeout").cloned();
            *source = if owner == "vhds" { virtual_host_service() } else { ads() };
            if let Some(timeout) = timeout {
                source["initial_fetch_timeout"] = timeout;
            }
        }
    });
}

/// Older Envoys, and those that use state of the world, cannot take virtual hosts from the aggregated stream.
fn virtual_host_service() -> Value {
    json!({"resource_api_version": "V3", "api_config_source": {
        "api_type": "DELTA_GRPC",
        "transport_api_version": "V3",
        "grpc_services": [{"envoy_grpc": {"cluster_name": XDS_CLUSTER}}],
    }})
}

/// What `value` asks Chancery for by name. Scopes are asked for all at once, which an empty name stands for.
pub fn wanted(value: &Value) -> impl Iterator<Item = Reference> {
    descendants(value).filter_map(|(key, user)| {
        let asks = |field: &str, source: &str| {
            user.get(field).is_some_and(|field| is_ours(&field[source]))
        };
        let (kind, name) = match key {
            _ if !user.is_object() => return None,
            "rds" if is_ours(&user["config_source"]) => {
                (Kind::Route, text(user.get("route_config_name")?))
            }
            "rtds_layer" if is_ours(&user["rtds_config"]) => (Kind::Runtime, text(&user["name"])),
            _ if asks("scoped_rds", "scoped_rds_config_source") => {
                (Kind::ScopedRoute, String::new())
            }
            _ if asks("eds_cluster_config", "eds_config") => (Kind::Endpoints, service(user)?),
            _ if asks("config_discovery", "config_source") => {
                (Kind::Extension, text(&user["name"]))
            }
            _ if user.get("sds_config").is_some_and(is_ours) => (Kind::Secret, text(&user["name"])),
            _ => (Kind::Route, text(user.get("route_configuration_name")?)),
        };
        Some(Reference { kind, name: canonical_name(&name).into_owned() })
    })
}

/// The texts within `value` that may name a cluster. Every extension has fields of its own for that, and all of them
/// have the word in their names. So do those of a node and an assignment, which refer to nothing.
pub fn cluster_names(value: &Value) -> impl Iterator<Item = &str> {
    let owners = descendants(value)
        .filter(|(key, _)| !["node", "load_assignment"].iter().any(|name| spells(key, name)));
    let fields = owners.flat_map(|(_, owner)| owner.as_object().into_iter().flatten());
    let fields = fields.filter(|(key, _)| key.contains("cluster") || key.contains("Cluster"));
    // Weighted clusters are mappings.
    fields
        .flat_map(|(_, names)| one_or_many(names))
        .filter_map(|name| name.get("name").unwrap_or(name).as_str())
}
