//! Hides the values of fields that their descriptors mark as sensitive, and private keys in any other field.
//!
//! The smallest thing that is hidden is a *secret*. Each leaves [`PLACEHOLDER`] in its place, so that a document which
//! is written back shows where the stored values belong (`restore`). A secret is one of:
//!
//! - text or bytes within a sensitive field;
//! - an `Any` within a sensitive field, or around a sensitive value that has no room for the placeholder;
//! - the value of a `TypedStruct`, which is stored as such only if its type was unknown, so that any of it may be secret;
//! - any other text, bytes or `Struct` that holds a private key. That leaves [`KEY_PLACEHOLDER`].

mod json;
mod keys;
mod pairing;
mod restore;
mod text;

use std::collections::HashMap;

use serde_json::Value as Json;

pub use self::json::{hide_keys, restore_keys};
pub use self::keys::{holds_key, without_keys};
pub use self::text::{Secrets, scrub};
use crate::document::name_field;
use crate::message::{Entry, Message, TYPED_STRUCTS, Value};
use crate::problem::{Class, Problems, Subject};
use crate::schema::{Field, FieldType, Shape, TYPE_URL_PREFIX};
use crate::{Kind, Resource, Schema};

/// What stands for a hidden value, as in Envoy's own configuration dump.
pub const PLACEHOLDER: &str = "[redacted]";
/// What stands for a value that is hidden only for the key in it. It differs from [`PLACEHOLDER`], which is a value
/// that people give to a header, and it starts with that, so that one search finds both.
pub const KEY_PLACEHOLDER: &str = "[redacted] (holds a private key)";

const STRING_VALUE: &str = "google.protobuf.StringValue";

impl Schema {
    /// [`Schema::to_json`] without the resource's secrets.
    pub fn to_redacted_json(&self, resource: &Resource) -> Result<Json, Problems> {
        let mut message = self.decode(resource)?;
        conceal(self, &mut message).ok_or_else(|| {
            let subject = Subject::default().named(resource.kind, &resource.name);
            let message =
                "holds a sensitive number, or a private key as a name, so only an admin who asks to reveal it can read it";
            Problems { class: Class::Invalid, errors: vec![subject.problem("", 0, message)] }
        })?;
        Ok(self.item(resource, &message))
    }

    /// A resource's body without its secrets. Of one that cannot be decoded only the name is left.
    pub fn redact_body(&self, kind: Kind, name: &str, body: &[u8]) -> Vec<u8> {
        let ty = self.of_kind(kind);
        let redacted = Message::decode(self, ty, body)
            .ok()
            .and_then(|mut message| conceal(self, &mut message).map(|()| message));
        redacted.unwrap_or_else(|| Message::new(ty, 0).with(name_field(kind), name)).encode()
    }
}

/// How one value is treated.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Public,
    Secret,
    /// Secret for its content, in a field that is not sensitive.
    Key,
    /// A message to look into, and whether it lies within a sensitive field.
    Mixed {
        sensitive: bool,
    },
    /// Secret, and unable to hold the placeholder.
    Rigid,
}

/// `sensitive` tells whether `parent` lies within a sensitive field.
fn part(parent: &Message<'_>, entry: &Entry<'_>, sensitive: bool) -> Part {
    let Entry { field, value, .. } = entry;
    let sensitive = sensitive || field.sensitive;
    match value {
        Value::Message(_) if is_unknown_payload(parent, field) => Part::Secret,
        Value::Message(message) => match message.ty.shape {
            Shape::Any | Shape::Struct if sensitive => Part::Secret,
            Shape::Any if holds_rigid(message, false) => Part::Secret,
            Shape::Struct if is_key(message) => Part::Key,
            _ => Part::Mixed { sensitive },
        },
        // A map's keys say which secrets there are, and tell them apart when they are written back.
        _ if field.number == 1 && parent.ty.is_map_entry => match value {
            Value::String(name) if holds_key(name.as_bytes()) => Part::Rigid,
            _ => Part::Public,
        },
        _ if parent.ty.shape == Shape::Any => Part::Public,
        Value::String(text) if !sensitive && holds_key(text.as_bytes()) => Part::Key,
        Value::Bytes(bytes) if !sensitive && holds_key(bytes) => Part::Key,
        _ if !sensitive => Part::Public,
        Value::String(_) | Value::Bytes(_) => Part::Secret,
        Value::Int(_) if matches!(field.ty, FieldType::Enum(_)) => Part::Public,
        Value::Bool(_) => Part::Public,
        Value::Int(_) | Value::Float(_) => Part::Rigid,
    }
}

/// Whether a `Struct` is a private JSON Web Key, or has a key among the names of its members.
fn is_key(members: &Message<'_>) -> bool {
    let names = || members.children("fields").map(|member| member.string("key"));
    names().any(|name| holds_key(name.as_bytes()))
        || (names().any(|name| name == "kty") && names().any(|name| matches!(name, "d" | "k")))
}

fn is_unknown_payload(parent: &Message<'_>, field: &Field) -> bool {
    field.name == "value"
        && TYPED_STRUCTS.contains(&parent.ty.name.as_str())
        && parent.has("type_url")
}

/// Whether the message holds a [`Part::Rigid`] that no `Any` within it hides.
fn holds_rigid(message: &Message<'_>, sensitive: bool) -> bool {
    message.entries.iter().any(|entry| match &entry.value {
        Value::Message(child) if child.ty.shape == Shape::Any => false,
        value => match (part(message, entry, sensitive), value) {
            (Part::Mixed { sensitive }, Value::Message(child)) => holds_rigid(child, sensitive),
            (part, _) => part == Part::Rigid,
        },
    })
}

/// Calls `visit` on each secret, with its placeholder. `None` if something that is secret could not be handed over.
fn each_secret<'s>(
    message: &mut Message<'s>,
    sensitive: bool,
    visit: &mut dyn FnMut(&Field, &mut Value<'s>, &str),
) -> Option<()> {
    for index in 0..message.entries.len() {
        let part = part(message, &message.entries[index], sensitive);
        let Entry { field, value, .. } = &mut message.entries[index];
        match part {
            Part::Public => {}
            Part::Secret => visit(field, value, PLACEHOLDER),
            Part::Key => visit(field, value, KEY_PLACEHOLDER),
            Part::Mixed { sensitive } => each_secret(value.as_message_mut()?, sensitive, visit)?,
            Part::Rigid => return None,
        }
    }
    Some(())
}

/// After `None` the message must not be shown.
fn conceal<'s>(schema: &'s Schema, message: &mut Message<'s>) -> Option<()> {
    each_secret(message, false, &mut |_, secret, text| *secret = mask(schema, secret, text))
}

/// A value of the secret's type that holds nothing but `text`.
fn mask<'s>(schema: &'s Schema, secret: &Value<'s>, text: &str) -> Value<'s> {
    let Value::Message(message) = secret else {
        return if let Value::Bytes(_) = secret { Value::Bytes(text.into()) } else { text.into() };
    };
    let mut blank = Message::new(message.ty, 0);
    if message.ty.shape == Shape::Any {
        let payload = Message::new(schema.known(STRING_VALUE), 0).with("value", text);
        blank.set("type_url", [TYPE_URL_PREFIX, STRING_VALUE].concat().as_str());
        blank.set("value", payload);
    } else {
        let entry = blank.blank(schema, "fields");
        let value = entry.blank(schema, "value").with("string_value", text);
        blank.set_children("fields", [entry.with("key", "redacted").with("value", value)]);
    }
    blank.into()
}

/// Placeholders that are equal where their secrets are, so that two redacted messages can be compared.
#[derive(Default)]
pub(crate) struct Marks(HashMap<Vec<u8>, usize>);

impl Marks {
    /// The message is then fit only to be written as JSON, and after `None` not even for that.
    pub fn apply<'s>(&mut self, schema: &'s Schema, message: &mut Message<'s>) -> Option<()> {
        each_secret(message, false, &mut |_, secret, text| {
            let next = self.0.len();
            let mark = format!("{text}\0{}", self.0.entry(secret.identity()).or_insert(next));
            *secret = match secret {
                Value::Message(_) => mask(schema, secret, &mark),
                _ => Value::String(mark),
            };
        })
    }

    pub fn remove(json: &mut Json) {
        match json {
            Json::String(text) if text.starts_with(PLACEHOLDER) => {
                text.truncate(text.find('\0').unwrap_or(text.len()))
            }
            Json::Array(items) => items.iter_mut().for_each(Marks::remove),
            Json::Object(fields) => fields.values_mut().for_each(Marks::remove),
            _ => {}
        }
    }
}
