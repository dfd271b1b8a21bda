//! Shows resources with or without their sensitive values.

use chancery_proto::{Diff, Problems, Resource, Schema};
use serde_json::Value;

pub fn to_json(schema: &Schema, resource: &Resource, reveal: bool) -> Result<Value, Problems> {
    if reveal { schema.to_json(resource) } else { schema.to_redacted_json(resource) }
}

pub fn diff(schema: &Schema, old: &[Resource], new: &[Resource], reveal: bool) -> Diff {
    if reveal { schema.diff(old, new) } else { schema.redacted_diff(old, new) }
}
