//! Reads an `Any`, and explains a type that the schema lacks.

use super::{Message, Reader, Step};
use crate::problem::quote;
use crate::schema::{MessageType, Schema, Shape, TYPE_URL_PREFIX};
use crate::suggest;
use crate::text::Node;

pub(crate) const TYPED_STRUCTS: [&str; 2] = ["xds.type.v3.TypedStruct", "udpa.type.v1.TypedStruct"];

impl<'s: 'a, 'a> Reader<'s, 'a> {
    pub(super) fn any(&mut self, any: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let empty = Message::new(any, node.line);
        if node.is_null() || node.members().is_some_and(<[_]>::is_empty) {
            return Some(empty);
        }
        let Some(url) = node.get("@type") else {
            let found = if node.members().is_some() { "none".to_owned() } else { node.describe() };
            return self.fail(node.line, || {
                format!("expected a mapping with an \"@type\", such as {TYPE_URL_PREFIX}envoy.extensions...; found {found}")
            });
        };
        let (schema, text) = (self.schema, url.text().unwrap_or_default());
        let payload = match schema.find_url(text) {
            Some(ty) if TYPED_STRUCTS.contains(&ty.name.as_str()) => self.typed_struct(ty, node)?,
            Some(ty) if ty.shape == Shape::Ordinary => self.resource(ty, node)?,
            Some(ty) => self.under_value(ty, node, &[])?,
            None if self.lenient => return Some(empty),
            None => {
                return self.at(Step::Field("@type"), |reader| {
                    reader.discreet_error(url.line, || unknown_type(schema, text));
                    None
                });
            }
        };
        Some(
            empty
                .with("type_url", [TYPE_URL_PREFIX, &payload.ty.name].concat().as_str())
                .with("value", payload),
        )
    }

    /// A `TypedStruct` of a known type is another spelling of that type, and is replaced by it. One of an unknown
    /// type passes through for Envoy to read.
    fn typed_struct(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let url = node.get("type_url").or_else(|| node.get("typeUrl"));
        let (line, url) =
            (url.map_or(node.line, |url| url.line), url.and_then(Node::text).unwrap_or_default());
        let (schema, name) = (self.schema, type_name(url));
        match schema.find(name) {
            Some(inner)
                if TYPED_STRUCTS.contains(&name)
                    || !matches!(inner.shape, Shape::Ordinary | Shape::Struct) => {}
            Some(inner) => return self.under_value(inner, node, &["type_url", "typeUrl"]),
            None if schema.successor(name).is_some() => {
                return self.at(Step::Field("type_url"), |reader| {
                    reader.fail(line, || unknown_type(schema, url))
                });
            }
            None => self.warn(line, || {
                let hint = suggest::hint(name, schema.message_names()).unwrap_or_default();
                format!(
                    "type {} is unknown here, so its value is served unchecked{hint}",
                    quote(name)
                )
            }),
        }
        self.resource(schema.find(TYPED_STRUCTS[0]).unwrap_or(ty), node)
    }

    /// Reads a message that stands under the key `value`.
    fn under_value(
        &mut self,
        ty: &'s MessageType,
        node: &'a Node,
        other_keys: &[&str],
    ) -> Option<Message<'s>> {
        for member in node.members()? {
            if !self.lenient
                && !["@type", "value"].contains(&&*member.key)
                && !other_keys.contains(&&*member.key)
            {
                let message = || {
                    format!(
                        "unexpected here; the content of the {} goes under \"value\"",
                        ty.short_name()
                    )
                };
                self.at(Step::Field(&member.key), |reader| reader.error(member.line, message));
            }
        }
        self.at(Step::Field("value"), |reader| {
            match node.members()?.iter().find(|member| &*member.key == "value") {
                Some(member) => reader.message(ty, &member.value),
                None if ty.shape == Shape::Value => {
                    reader.fail(node.line, || "is required".to_owned())
                }
                None => {
                    let message = Message::new(ty, node.line);
                    if reader.checking {
                        reader.check_message(&message, &[]);
                    }
                    Some(message)
                }
            }
        })
    }
}

fn type_name(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

/// Why a type URL names no type, and what to do about it.
pub(crate) fn unknown_type(schema: &Schema, url: &str) -> String {
    let name = type_name(url);
    if schema.find(name).is_some() {
        return format!("a type needs its prefix; write {TYPE_URL_PREFIX}{name}");
    }
    let is_v2 = name.starts_with("envoy.") && name.split('.').any(|part| part.starts_with("v2"));
    if let Some(new) = schema.successor(name) {
        let api = if is_v2 { "Envoy's v2 API" } else { "an earlier API" };
        return format!(
            "{} belongs to {api}, which Envoy no longer reads; use {TYPE_URL_PREFIX}{new}",
            quote(name)
        );
    }
    let namesake = || {
        let last = name.rsplit('.').next()?;
        let mut namesakes =
            schema.message_names().filter(|known| known.rsplit('.').next() == Some(last));
        namesakes.next().filter(|_| namesakes.next().is_none())
    };
    let meant = suggest::closest(name, schema.message_names()).or_else(namesake);
    let hint =
        meant.map(|meant| format!(" Did you mean {TYPE_URL_PREFIX}{meant}?")).unwrap_or_default();
    if is_v2 {
        return format!(
            "{} belongs to Envoy's v2 API, which Envoy no longer reads; use its v3 type.{hint}",
            quote(name)
        );
    }
    format!(
        "unknown type {}.{hint} For a contrib, custom or newer type, add its descriptor set with \
         `chancery descriptors add NAME -f FILE`, or offline with `--descriptors FILE`",
        quote(name)
    )
}
