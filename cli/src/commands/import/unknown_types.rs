//! Extensions that the dumping Envoy has and the schema lacks, such as Istio's.

use std::collections::BTreeSet;

use chancery_proto::Schema;
use serde_json::{Value, json};

use crate::json::{spells, text};

const TYPED_STRUCT: &str = "type.googleapis.com/xds.type.v3.TypedStruct";
/// The maps whose values configure an extension, as `typed_config` does.
const EXTENSION_MAPS: [&str; 2] = ["typed_per_filter_config", "typed_extension_protocol_options"];

pub struct UnknownTypes<'a> {
    pub schema: &'a Schema,
    /// Those that have been wrapped.
    pub names: BTreeSet<String>,
}

impl UnknownTypes<'_> {
    /// An Envoy that has the extension reads its configuration from a `TypedStruct` just as well. That does not hold
    /// for any other `Any`, which therefore stays as it is.
    pub fn wrap(&mut self, key: &str, value: &mut Value) {
        if let Some(url) = value["@type"].as_str() {
            let is_wrapped = url.ends_with(".TypedStruct");
            let inner = value.get("type_url").or(value.get("typeUrl")).filter(|_| is_wrapped);
            let url = inner.map_or_else(|| url.to_owned(), text);
            let name = url.rsplit('/').next().unwrap_or_default();
            if self.schema.message_to_json(name, &[]).is_err() {
                if spells(key, "typed_config") {
                    self.names.insert(name.to_owned());
                    if let (Value::Object(fields), false) = (&mut *value, is_wrapped) {
                        fields.shift_remove("@type");
                        *value = json!({"@type": TYPED_STRUCT, "type_url": url, "value": fields});
                    }
                }
                return;
            }
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.wrap(key, item)),
            Value::Object(_) if spells(key, "filter_metadata") => {}
            Value::Object(fields) => {
                let is_map = EXTENSION_MAPS.iter().any(|map| spells(key, map));
                for (key, field) in fields {
                    self.wrap(if is_map { "typed_config" } else { key }, field);
                }
            }
            _ => {}
        }
    }
}
