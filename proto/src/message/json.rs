//! Messages to JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value as Json, json};

use super::time;
use super::tree::{Entry, Message, Value};
use crate::descriptor::{Field, FieldType, JsonForm, Pool, TYPE_URL_PREFIX};
use crate::resource::{Resource, WRAPPER_TYPE};

/// The largest integer up to which a double holds every integer exactly.
pub(crate) const MAX_SAFE_INTEGER: i128 = 1 << 53;

/// A resource as an item of `resources:`. `message` is its decoded body, which may be redacted.
pub(crate) fn resource_to_json(pool: &Pool, resource: &Resource, message: &Message<'_>) -> Json {
    let mut object = Map::new();
    object.insert("@type".to_owned(), resource.kind.type_url().into());
    object.extend(fields_to_json(pool, message));
    let Some(ttl) = resource.ttl else { return object.into() };
    let mut wrapper = json!({
        "@type": format!("{TYPE_URL_PREFIX}{WRAPPER_TYPE}"),
        "name": resource.name,
        "ttl": time::format_duration(ttl.as_nanos() as i128),
    });
    wrapper["resource"] = object.into();
    wrapper
}

pub(crate) fn fields_to_json(pool: &Pool, message: &Message<'_>) -> Map<String, Json> {
    Writer { pool, canonical: false }.fields(message, Map::new())
}

pub(crate) fn to_canonical_json(pool: &Pool, message: &Message<'_>) -> Json {
    Writer { pool, canonical: true }.message(message)
}

struct Writer<'s> {
    pool: &'s Pool,
    /// Whether to write camelCase names and 64-bit integers as strings, as proto3's canonical JSON does.
    canonical: bool,
}

impl Writer<'_> {
    fn message(&self, message: &Message<'_>) -> Json {
        match (message.ty.json_form, message.ty.fields.first()) {
            (JsonForm::Any, _) => self.any(message),
            (JsonForm::Duration, _) => time::format_duration(time::nanoseconds(message)).into(),
            (JsonForm::Timestamp, _) => time::format_timestamp(time::nanoseconds(message)).into(),
            (JsonForm::Wrapper | JsonForm::Struct | JsonForm::ListValue, Some(only)) => {
                self.field(only, &message.entries)
            }
            (JsonForm::Value, _) => match message.entries.last() {
                Some(kind) => self.value(kind.field.ty, &kind.value),
                None => Json::Null,
            },
            _ => self.fields(message, Map::new()).into(),
        }
    }

    /// Writes the field `name` first, and the others in the order of their numbers.
    fn fields(&self, message: &Message<'_>, mut object: Map<String, Json>) -> Map<String, Json> {
        let mut runs: Vec<&[Entry<'_>]> = message.entries_by_field().collect();
        runs.sort_by_key(|run| run[0].field.name != "name");
        for run in runs {
            let field = run[0].field;
            let name = if self.canonical { &field.json_name } else { &field.name };
            object.insert(name.clone(), self.field(field, run));
        }
        object
    }

    fn any(&self, any: &Message<'_>) -> Json {
        let mut object = Map::new();
        if let Some(payload) = any.child("value") {
            object.insert("@type".to_owned(), any.string("type_url").into());
            if payload.ty.json_form == JsonForm::Ordinary {
                return self.fields(payload, object).into();
            }
            object.insert("value".to_owned(), self.message(payload));
        }
        object.into()
    }

    fn field(&self, field: &Field, entries: &[Entry<'_>]) -> Json {
        if field.is_map {
            let entries = entries.iter().filter_map(|entry| entry.value.as_message());
            Json::Object(entries.filter_map(|entry| self.map_entry(entry)).collect())
        } else if field.repeated {
            entries.iter().map(|entry| self.value(field.ty, &entry.value)).collect()
        } else if let Some(entry) = entries.last() {
            self.value(field.ty, &entry.value)
        } else {
            self.value(field.ty, &Value::default_of(self.pool, field.ty))
        }
    }

    fn map_entry(&self, entry: &Message<'_>) -> Option<(String, Json)> {
        let [key, value] = &entry.ty.fields[..] else { return None };
        let key = match self.field(key, &entry.entries[entry.span(key)]) {
            Json::String(text) => text,
            other => other.to_string(),
        };
        Some((key, self.field(value, &entry.entries[entry.span(value)])))
    }

    fn value(&self, ty: FieldType, value: &Value<'_>) -> Json {
        match (ty, value) {
            (_, Value::Bool(value)) => (*value).into(),
            (_, Value::String(text)) => text.as_str().into(),
            (_, Value::Bytes(bytes)) => STANDARD.encode(bytes).into(),
            (_, Value::Message(message)) => self.message(message),
            (FieldType::Enum(id), Value::Int(number)) => match self.pool.enumeration(id) {
                ty if ty.is_null() => Json::Null,
                ty => ty.name_of(*number).map_or((*number as i64).into(), Json::from),
            },
            (FieldType::Int(ty), Value::Int(number))
                if ty.bits == 64 && (self.canonical || number.abs() > MAX_SAFE_INTEGER) =>
            {
                number.to_string().into()
            }
            (_, Value::Int(number)) => (*number as i64).into(),
            // The float is widened through text, or 0.1 would come out as 0.10000000149011612.
            (FieldType::Float, Value::Float(number)) => {
                float((*number as f32).to_string().parse().unwrap_or(*number))
            }
            (_, Value::Float(number)) => float(*number),
        }
    }
}

fn float(number: f64) -> Json {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ if number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER as f64 => {
            (number as i64).into()
        }
        _ => number.into(),
    }
}
