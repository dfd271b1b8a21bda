//! Reading Envoy resources and manifests, which have no Rust types.

use serde_json::Value;

/// A string without its quotes, any other value as JSON, and null as nothing.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The items of a field that is a list or absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
