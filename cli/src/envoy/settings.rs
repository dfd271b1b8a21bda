//! What every Envoy's bootstrap needs in order to accept the resources that Chancery serves.

use serde_json::{Value, json};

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
