//! Reads the `google.protobuf` types that have a JSON form of their own.

use super::scalar::MAX_EXACT;
use super::{Entry, Message, Reader, Value, time};
use crate::schema::{MessageType, Shape};
use crate::text::{Content, Node, Scalar, Style};

impl<'s: 'a, 'a> Reader<'s, 'a> {
    pub(super) fn time(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let is_duration = ty.shape == Shape::Duration;
        let parsed = match node.text() {
            Some(text) if is_duration => time::parse_duration(text),
            Some(text) => time::parse_timestamp(text).ok_or_else(|| {
                format!("expected a time such as 2030-01-31T12:00:00Z, found {}", node.describe())
            }),
            None => {
                let parts = self.fields(ty, node, false)?;
                let in_range = (0..1_000_000_000).contains(&parts.int("nanos"));
                in_range
                    .then(|| time::nanoseconds(&parts))
                    .ok_or_else(|| "nanos must be from 0 to 999999999".to_owned())
            }
        };
        match parsed {
            Err(message) => self.fail(node.line, || message),
            Ok(..0) if is_duration => {
                self.fail(node.line, || "a duration must not be negative".to_owned())
            }
            Ok(value) if is_duration && value > time::MAX_DURATION => self.fail(node.line, || {
                "the duration is longer than the 292 years that Envoy takes".to_owned()
            }),
            Ok(value) if !time::TIMESTAMPS.contains(&value) => {
                self.fail(node.line, || "the time is not within the years 1 to 9999".to_owned())
            }
            Ok(value) => Some(time::message(ty, node.line, value)),
        }
    }

    pub(super) fn wrapper(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        if node.members().is_some() || node.is_null() {
            return self.fields(ty, node, false);
        }
        let value = self.scalar(ty.fields.first()?.ty, None, node.line, node)?;
        Some(Message::new(ty, node.line).with("value", value))
    }

    /// A `Struct` or a `ListValue`, which is written as its one field.
    pub(super) fn collection(
        &mut self,
        ty: &'s MessageType,
        node: &'a Node,
    ) -> Option<Message<'s>> {
        let mut message = Message::new(ty, node.line);
        let whole =
            node.is_null() || self.field(ty.fields.first()?, node.line, node, &mut message.entries);
        whole.then_some(message)
    }

    /// A `Value`, whose type follows from how it is written.
    pub(super) fn dynamic(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let (name, value) = match &node.content {
            Content::Map(_) => (
                "struct_value",
                self.message(self.schema.known("google.protobuf.Struct"), node)?.into(),
            ),
            Content::List(_) => (
                "list_value",
                self.message(self.schema.known("google.protobuf.ListValue"), node)?.into(),
            ),
            Content::Scalar(text, style) => match Scalar::of(text, *style) {
                Scalar::Null => ("null_value", Value::Int(0)),
                Scalar::Bool(value) => ("bool_value", Value::Bool(value)),
                scalar => match self.dynamic_number(scalar, text, *style, node.line) {
                    Some(number) => ("number_value", Value::Float(number + 0.0)),
                    None => ("string_value", Value::from(&**text)),
                },
            },
        };
        Some(Message {
            ty,
            line: node.line,
            entries: vec![Entry { field: ty.field(name)?, line: node.line, value }],
        })
    }

    /// Envoy's YAML loader makes a string of every number but a 32-bit integer, while its JSON loader does not.
    /// Here such a number stays one, so that both notations mean the same, unless that would lose something of
    /// what was written, as with version `1.10` or a 20-digit id.
    fn dynamic_number(
        &mut self,
        scalar: Scalar<'_>,
        text: &str,
        style: Style,
        line: u32,
    ) -> Option<f64> {
        let number = match (scalar, style) {
            (Scalar::Int(value), _) if style == Style::Number || i32::try_from(value).is_ok() => {
                return Some(value as f64);
            }
            (Scalar::Float(value), _) => return Some(value).filter(|value| value.is_finite()),
            (Scalar::Int(value), _) if value.abs() <= MAX_EXACT => value as f64,
            (_, Style::Plain) => text
                .parse()
                .ok()
                .filter(|value: &f64| value.is_finite() && value.to_string() == text)?,
            _ => return None,
        };
        let text = if self.secret { "this" } else { text };
        self.warn(line, || {
            format!("{text} is served as a number, though Envoy's own YAML loader makes it a string; quote it for a string")
        });
        Some(number)
    }
}
