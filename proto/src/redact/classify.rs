//! Decides which values of a message are secret.

use crate::descriptor::{Field, FieldType, JsonForm, TYPED_STRUCTS};
use crate::message::{Entry, Message, Value};
use crate::private_key::{KEY_PLACEHOLDER, PLACEHOLDER, holds_key};

/// How one value is treated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sensitivity {
    Public,
    Secret,
    /// Secret because it holds a private key, in a field that is not sensitive.
    Key,
    /// A message to look into, and whether it lies within a sensitive field.
    Mixed {
        sensitive: bool,
    },
    /// Secret, but of a type that cannot hold the placeholder, such as a number.
    Unmaskable,
}

/// `sensitive` tells whether `parent` lies within a sensitive field.
pub(super) fn classify(parent: &Message<'_>, entry: &Entry<'_>, sensitive: bool) -> Sensitivity {
    let Entry { field, value, .. } = entry;
    let sensitive = sensitive || field.sensitive;
    match value {
        Value::Message(_) if is_unknown_payload(parent, field) => Sensitivity::Secret,
        Value::Message(message) => match message.ty.json_form {
            JsonForm::Any | JsonForm::Struct if sensitive => Sensitivity::Secret,
            JsonForm::Any if holds_unmaskable(message, false) => Sensitivity::Secret,
            JsonForm::Struct if is_key(message) => Sensitivity::Key,
            _ => Sensitivity::Mixed { sensitive },
        },
        // A map's keys stay visible: they show which secrets exist, and identify them when they are written back.
        _ if field.number == 1 && parent.ty.is_map_entry => match value {
            Value::String(name) if holds_key(name.as_bytes()) => Sensitivity::Unmaskable,
            _ => Sensitivity::Public,
        },
        _ if parent.ty.json_form == JsonForm::Any => Sensitivity::Public,
        _ if !sensitive && value.as_bytes().is_some_and(holds_key) => Sensitivity::Key,
        _ if !sensitive => Sensitivity::Public,
        Value::String(_) | Value::Bytes(_) => Sensitivity::Secret,
        Value::Int(_) if matches!(field.ty, FieldType::Enum(_)) => Sensitivity::Public,
        Value::Bool(_) => Sensitivity::Public,
        Value::Int(_) | Value::Float(_) => Sensitivity::Unmaskable,
    }
}

/// Whether a `Struct` is a private JSON Web Key, or has a key among the names of its members.
fn is_key(members: &Message<'_>) -> bool {
    let names = || members.children("fields").map(|member| member.string("key"));
    names().any(|name| holds_key(name.as_bytes()))
        || (names().any(|name| name == "kty") && names().any(|name| matches!(name, "d" | "k")))
}

pub(super) fn is_unknown_payload(parent: &Message<'_>, field: &Field) -> bool {
    field.name == "value"
        && TYPED_STRUCTS.contains(&parent.ty.name.as_str())
        && parent.has("type_url")
}

/// Whether the message holds a [`Sensitivity::Unmaskable`] that no `Any` within it hides.
fn holds_unmaskable(message: &Message<'_>, sensitive: bool) -> bool {
    message.entries.iter().any(|entry| match &entry.value {
        Value::Message(child) if child.ty.json_form == JsonForm::Any => false,
        value => match (classify(message, entry, sensitive), value) {
            (Sensitivity::Mixed { sensitive }, Value::Message(child)) => {
                holds_unmaskable(child, sensitive)
            }
            (sensitivity, _) => sensitivity == Sensitivity::Unmaskable,
        },
    })
}

/// Calls `visit` on each secret, with its placeholder. Returns `None` if a secret cannot be masked.
pub(super) fn for_each_secret<'s>(
    message: &mut Message<'s>,
    sensitive: bool,
    visit: &mut dyn FnMut(&Field, &mut Value<'s>, &str),
) -> Option<()> {
    for index in 0..message.entries.len() {
        let sensitivity = classify(message, &message.entries[index], sensitive);
        let Entry { field, value, .. } = &mut message.entries[index];
        match sensitivity {
            Sensitivity::Public => {}
            Sensitivity::Secret => visit(field, value, PLACEHOLDER),
            Sensitivity::Key => visit(field, value, KEY_PLACEHOLDER),
            Sensitivity::Mixed { sensitive } => {
                for_each_secret(value.as_message_mut()?, sensitive, visit)?
            }
            Sensitivity::Unmaskable => return None,
        }
    }
    Some(())
}
