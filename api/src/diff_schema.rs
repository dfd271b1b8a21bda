//! OpenAPI schemas for [`chancery_proto::Diff`]. The server's tests check every reply against its schema.

#![expect(dead_code)]

use chancery_proto::Action;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use serde_json::{Value, json};
use utoipa::ToSchema;

/// Deserializes a diff. An action of a later release reads as `changed`, so it is still a difference.
pub fn read<'de, D: Deserializer<'de>, T: DeserializeOwned>(diff: D) -> Result<T, D::Error> {
    let mut diff = Value::deserialize(diff)?;
    let changes = diff.get_mut("changes").and_then(Value::as_array_mut).into_iter().flatten();
    for action in changes.filter_map(|change| change.get_mut("action")) {
        *action = json!(Action::deserialize(&*action).unwrap_or(Action::Changed));
    }
    T::deserialize(diff).map_err(D::Error::custom)
}

#[derive(ToSchema)]
pub struct Diff {
    pub changes: Vec<Change>,
    /// Listeners whose connections the change drains.
    pub draining_listeners: Vec<String>,
    /// The draining listeners whose sockets are closed and bound again, which may reset new connections.
    pub rebound_listeners: Option<Vec<String>>,
    /// How many further resources differ, if `changes` was cut.
    pub omitted: Option<usize>,
}

#[derive(ToSchema)]
pub struct Change {
    /// `cluster`, `listener`, `route`, `endpoints` and so on.
    pub r#type: String,
    pub name: String,
    /// `added`, `removed` or `changed`.
    pub action: String,
    pub fields: Vec<FieldChange>,
    /// Set if more differs than `fields` shows.
    pub truncated: Option<bool>,
}

#[derive(ToSchema)]
pub struct FieldChange {
    pub path: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}
