//! Messages as JSON, and the public conversions between JSON and bytes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value as Json, json};

use super::scalar::MAX_EXACT;
use super::{Entry, Message, Reader, Value, time};
use crate::document::WRAPPER_TYPE;
use crate::problem::{Class, Problems, Report, Subject, quote};
use crate::schema::{Field, FieldType, MessageType, Schema, Shape, TYPE_URL_PREFIX};
use crate::wire::Malformed;
use crate::{Resource, text};

impl Schema {
    /// A resource as an item of `resources:`, in snake_case and with `"@type"` first. It reads back to the same bytes.
    pub fn to_json(&self, resource: &Resource) -> Result<Json, Problems> {
        Ok(self.item(resource, &self.decode(resource)?))
    }

    /// `message` stands for the resource's body.
    pub(crate) fn item(&self, resource: &Resource, message: &Message<'_>) -> Json {
        let mut object = Map::new();
        object.insert("@type".to_owned(), resource.kind.type_url().into());
        object.extend(self.fields_to_json(message));
        let Some(ttl) = resource.ttl else { return object.into() };
        let mut wrapper = json!({
            "@type": format!("{TYPE_URL_PREFIX}{WRAPPER_TYPE}"),
            "name": resource.name,
            "ttl": time::format_duration(ttl.as_nanos() as i128),
        });
        wrapper["resource"] = object.into();
        wrapper
    }

    pub(crate) fn decode(&self, resource: &Resource) -> Result<Message<'_>, Problems> {
        Message::decode(self, self.of_kind(resource.kind), &resource.body).map_err(|cause| {
            undecodable(&Subject::default().named(resource.kind, &resource.name), &cause)
        })
    }

    pub(crate) fn fields_to_json(&self, message: &Message<'_>) -> Map<String, Json> {
        Writer { schema: self, canonical: false }.fields(message, Map::new())
    }

    /// Any message as canonical proto3 JSON.
    pub fn message_to_json(&self, full_name: &str, bytes: &[u8]) -> Result<Json, Problems> {
        let message = Message::decode(self, self.named(full_name)?, bytes)
            .map_err(|cause| undecodable(&Subject::default(), &cause))?;
        Ok(Writer { schema: self, canonical: true }.message(&message))
    }

    /// Any message from proto3 JSON. Unknown fields are ignored, and field rules are not applied.
    pub fn message_from_json(&self, full_name: &str, json: &[u8]) -> Result<Vec<u8>, Problems> {
        let (node, subject, mut report) =
            (text::parse_one(json)?, Subject::default(), Report::default());
        let message = Reader::new(self, &mut report, &subject)
            .lenient()
            .message(self.named(full_name)?, &node);
        report.finish()?;
        Ok(message.map(|message| message.encode()).unwrap_or_default())
    }

    fn named(&self, full_name: &str) -> Result<&MessageType, Problems> {
        self.find(full_name).ok_or_else(|| {
            Problems::new(Class::Invalid, format!("unknown type {}", quote(full_name)))
        })
    }
}

fn undecodable(subject: &Subject, cause: &Malformed) -> Problems {
    Problems {
        class: Class::Invalid,
        errors: vec![subject.problem("", 0, &format!("cannot be decoded: {cause}"))],
    }
}

struct Writer<'s> {
    schema: &'s Schema,
    /// camelCase names and 64-bit integers as strings, instead of what people write.
    canonical: bool,
}

impl Writer<'_> {
    fn message(&self, message: &Message<'_>) -> Json {
        match (message.ty.shape, message.ty.fields.first()) {
            (Shape::Any, _) => self.any(message),
            (Shape::Duration, _) => time::format_duration(time::nanoseconds(message)).into(),
            (Shape::Timestamp, _) => time::format_timestamp(time::nanoseconds(message)).into(),
            (Shape::Wrapper | Shape::Struct | Shape::ListValue, Some(only)) => {
                self.field(only, &message.entries)
            }
            (Shape::Value, _) => message
                .entries
                .last()
                .map_or(Json::Null, |kind| self.value(kind.field.ty, &kind.value)),
            _ => self.fields(message, Map::new()).into(),
        }
    }

    /// The name comes first, wherever its number puts it.
    fn fields(&self, message: &Message<'_>, mut object: Map<String, Json>) -> Map<String, Json> {
        let mut runs: Vec<&[Entry<'_>]> = message.runs().collect();
        runs.sort_by_key(|run| run[0].field.name != "name");
        for run in runs {
            let field = run[0].field;
            object.insert(
                if self.canonical { &field.json_name } else { &field.name }.clone(),
                self.field(field, run),
            );
        }
        object
    }

    fn any(&self, any: &Message<'_>) -> Json {
        let mut object = Map::new();
        if let Some(payload) = any.child("value") {
            object.insert("@type".to_owned(), any.string("type_url").into());
            if payload.ty.shape == Shape::Ordinary {
                return self.fields(payload, object).into();
            }
            object.insert("value".to_owned(), self.message(payload));
        }
        object.into()
    }

    fn field(&self, field: &Field, entries: &[Entry<'_>]) -> Json {
        if field.is_map {
            entries
                .iter()
                .filter_map(|entry| self.map_entry(entry.value.as_message()?))
                .collect::<Map<_, _>>()
                .into()
        } else if field.repeated {
            entries.iter().map(|entry| self.value(field.ty, &entry.value)).collect()
        } else if let Some(entry) = entries.last() {
            self.value(field.ty, &entry.value)
        } else {
            self.value(field.ty, &Value::default_of(self.schema, field.ty))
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
            (FieldType::Enum(id), Value::Int(number)) => match self.schema.enumeration(id) {
                ty if ty.is_null() => Json::Null,
                ty => ty.name_of(*number).map_or((*number as i64).into(), Json::from),
            },
            (FieldType::Int(ty), Value::Int(number))
                if ty.bits == 64 && (self.canonical || number.abs() > MAX_EXACT) =>
            {
                number.to_string().into()
            }
            (_, Value::Int(number)) => (*number as i64).into(),
            // By way of text, or 0.1 would come out as 0.10000000149011612.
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
        _ if number.fract() == 0.0 && number.abs() <= MAX_EXACT as f64 => (number as i64).into(),
        _ => number.into(),
    }
}
