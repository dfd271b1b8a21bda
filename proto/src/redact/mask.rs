//! Replaces the secrets of a message by placeholders.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::classify::for_each_secret;
use crate::descriptor::{JsonForm, Pool, TYPE_URL_PREFIX};
use crate::message::{Message, Value, decode, decode_resource, resource_to_json};
use crate::private_key::PLACEHOLDER;
use crate::problem::{Problems, Subject};
use crate::resource::{Kind, Resource};

const STRING_VALUE: &str = "google.protobuf.StringValue";

pub(crate) fn to_redacted_json(pool: &Pool, resource: &Resource) -> Result<Json, Problems> {
    let message = redacted(pool, decode_resource(pool, resource)?).ok_or_else(|| {
        let message =
            "holds a sensitive number, or a private key as a name, so only an admin who asks to reveal it can read it";
        Subject::default().named(resource.kind, &resource.name).invalid(message)
    })?;
    Ok(resource_to_json(pool, resource, &message))
}

pub(crate) fn redact_body(pool: &Pool, kind: Kind, name: &str, body: &[u8]) -> Vec<u8> {
    let ty = pool.of_kind(kind);
    let message = decode(pool, ty, body).ok().and_then(|message| redacted(pool, message));
    message.unwrap_or_else(|| Message::new(ty, 0).with(kind.name_field(), name)).encode()
}

/// The message with every secret masked, or `None` if one cannot be.
pub(super) fn redacted<'s>(pool: &'s Pool, mut message: Message<'s>) -> Option<Message<'s>> {
    for_each_secret(&mut message, false, &mut |_, secret, text| {
        *secret = mask(pool, secret, text)
    })?;
    Some(message)
}

/// A value of the secret's type that holds nothing but `text`.
pub(super) fn mask<'s>(pool: &'s Pool, secret: &Value<'s>, text: &str) -> Value<'s> {
    let Value::Message(message) = secret else {
        return if let Value::Bytes(_) = secret { Value::Bytes(text.into()) } else { text.into() };
    };
    let mut masked = Message::new(message.ty, 0);
    if message.ty.json_form == JsonForm::Any {
        let payload = Message::new(pool.builtin_type(STRING_VALUE), 0).with("value", text);
        masked.set("type_url", [TYPE_URL_PREFIX, STRING_VALUE].concat());
        masked.set("value", payload);
    } else {
        let entry = masked.new_child(pool, "fields");
        let value = entry.new_child(pool, "value").with("string_value", text);
        masked.set_children("fields", [entry.with("key", "redacted").with("value", value)]);
    }
    masked.into()
}

/// Numbers the placeholders so that equal secrets get equal ones, and two redacted messages can be compared.
#[derive(Default)]
pub(crate) struct NumberedMasks(HashMap<Vec<u8>, usize>);

impl NumberedMasks {
    /// Masks every secret. The message can then only be written as JSON, and must not be shown if this returns `None`.
    pub fn apply<'s>(&mut self, pool: &'s Pool, message: &mut Message<'s>) -> Option<()> {
        for_each_secret(message, false, &mut |_, secret, text| {
            let next = self.0.len();
            let numbered =
                format!("{text}\0{}", self.0.entry(secret.canonical_bytes()).or_insert(next));
            *secret = match secret {
                Value::Message(_) => mask(pool, secret, &numbered),
                _ => Value::String(numbered),
            };
        })
    }

    /// Takes the numbers off the placeholders in `json`.
    pub fn strip_numbers(json: &mut Json) {
        match json {
            Json::String(text) if text.starts_with(PLACEHOLDER) => {
                text.truncate(text.find('\0').unwrap_or(text.len()))
            }
            Json::Array(items) => items.iter_mut().for_each(NumberedMasks::strip_numbers),
            Json::Object(fields) => fields.values_mut().for_each(NumberedMasks::strip_numbers),
            _ => {}
        }
    }
}
