//! What every Envoy's bootstrap needs in order to accept the resources that Chancery serves.

use itertools::Itertools;
use serde_json::{Value, json};

use super::sources;
use crate::json::{descendants, paths};
use crate::term;

/// The runtime settings that compiled routes need.
pub fn runtime() -> Value {
    chancery_manifests::RUNTIME.into_iter().collect()
}

/// A runtime layer under which Envoy takes regular expressions of an ordinary size.
pub fn limits_layer() -> Value {
    json!({"name": "chancery limits", "static_layer": runtime()})
}

/// The bootstrap extension without which Envoy rejects an internal listener.
pub fn internal_listeners() -> Value {
    let url =
        "type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener";
    json!({"name": "envoy.bootstrap.internal_listener", "typed_config": {"@type": url}})
}

/// Adds the runtime layers, the extensions and the admin interface. `runtime` names Runtime resources.
pub fn add_sections(bootstrap: &mut Value, runtime: &[String], admin_port: Option<u16>) {
    // These layers keep Envoy's default time-out, so that a proxy still starts if its snapshot
    // lacks one.
    let layer = |name: &String| json!({"name": format!("rtds:{name}"), "rtds_layer": {"name": name, "rtds_config": sources::ads()}});
    // Naming any layer drops the admin layer that Envoy has by default.
    let layers = ([limits_layer()].into_iter())
        .chain(runtime.iter().unique().map(layer))
        .chain([json!({"name": "admin", "admin_layer": {}})]);
    bootstrap["layered_runtime"] = json!({"layers": layers.collect::<Value>()});
    bootstrap["bootstrap_extensions"] = json!([internal_listeners()]);
    if let Some(port) = admin_port {
        bootstrap["admin"] =
            json!({"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}});
    }
}

/// YAML has no spelling in which Envoy reads a decimal or a large number in metadata as a number.
pub fn yaml_warning(bootstrap: &Value) -> Option<String> {
    let is_misread = |(_, value): (&str, &Value)| {
        value.is_number() && value.as_i64().is_none_or(|whole| i32::try_from(whole).is_err())
    };
    let found =
        paths(bootstrap, &|key, value| key == "metadata" && descendants(value).any(is_misread));
    let why = "from YAML, Envoy reads decimals and large numbers in metadata as strings; -o json keeps them numbers";
    term::listing(why, found)
}
