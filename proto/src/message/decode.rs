//! Protobuf to messages.

use super::tree::{Entry, MAX_DEPTH, Message, Value};
use crate::descriptor::{Field, FieldType, JsonForm, MessageType, Pool, unknown_type};
use crate::problem::{Problems, Subject};
use crate::resource::Resource;
use crate::wire::{self, Malformed, Record, WireType};

/// Allows for the protocol's messages around a resource of the greatest depth.
const MAX_DECODED_DEPTH: usize = MAX_DEPTH + 16;

type Decoded<'s> = Result<Message<'s>, Malformed>;

/// Decodes strictly: an unknown field or type is an error, so that nothing is lost unnoticed.
pub(crate) fn decode<'s>(pool: &'s Pool, ty: &'s MessageType, bytes: &[u8]) -> Decoded<'s> {
    Decoder { pool, strict: true, only: None }.message(ty, bytes, 0)
}

/// Decodes and skips unknown fields and types.
pub(crate) fn decode_known_fields<'s>(
    pool: &'s Pool,
    ty: &'s MessageType,
    bytes: &[u8],
) -> Decoded<'s> {
    Decoder { pool, strict: false, only: None }.message(ty, bytes, 0)
}

/// Decodes only the named fields.
pub(crate) fn decode_only<'s>(
    pool: &'s Pool,
    ty: &'s MessageType,
    bytes: &[u8],
    fields: &[&str],
) -> Decoded<'s> {
    Decoder { pool, strict: false, only: Some(fields) }.message(ty, bytes, 0)
}

pub(crate) fn decode_resource<'s>(
    pool: &'s Pool,
    resource: &Resource,
) -> Result<Message<'s>, Problems> {
    let Resource { kind, name, body, .. } = resource;
    decode(pool, pool.of_kind(*kind), body)
        .map_err(|cause| undecodable(&Subject::default().named(kind, name), &cause))
}

pub(crate) fn undecodable(subject: &Subject, cause: &Malformed) -> Problems {
    subject.invalid(&format!("cannot be decoded: {cause}"))
}

struct Decoder<'s, 'a> {
    pool: &'s Pool,
    strict: bool,
    /// The fields of the outermost message to decode, if not all.
    only: Option<&'a [&'a str]>,
}

impl<'s> Decoder<'s, '_> {
    fn message(&self, ty: &'s MessageType, bytes: &[u8], depth: usize) -> Decoded<'s> {
        if depth > MAX_DECODED_DEPTH {
            return Err(Malformed::new("messages are nested too deeply"));
        }
        let is_wanted = |name| depth > 0 || self.only.is_none_or(|only| only.contains(&name));
        let mut found: Vec<(&Field, Record<'_>)> = Vec::new();
        for record in wire::records(bytes) {
            let record @ Record { number, .. } = record?;
            match ty.field_by_number(number) {
                Some(field) if is_wanted(field.name.as_str()) => found.push((field, record)),
                None if self.strict => {
                    let cause = format!("the schema lacks field {number} of {}", ty.name);
                    return Err(Malformed(cause));
                }
                _ => {}
            }
        }
        found.sort_by_key(|(field, _)| field.number);

        let mut message = Message::new(ty, 0);
        for run in found.chunk_by(|a, b| a.0.number == b.0.number) {
            let field = run[0].0;
            let mut push = |value| message.entries.push(Entry { field, line: 0, value });
            match (field.ty, run) {
                _ if field.repeated => {
                    for (_, record) in run {
                        self.values(field, record, depth, &mut push)?;
                    }
                }
                // Protobuf merges the occurrences of a single message.
                (FieldType::Message(id), [_, _, ..]) => {
                    let parts: Result<Vec<_>, _> =
                        run.iter().map(|(_, part)| part.bytes()).collect();
                    push(self.message(self.pool.message(id), &parts?.concat(), depth + 1)?.into());
                }
                _ => self.values(field, &run[run.len() - 1].1, depth, &mut push)?,
            }
        }
        message.entries.retain(Entry::is_significant);
        if ty.json_form == JsonForm::Any {
            self.unpack(&mut message, depth)?;
        }
        Ok(message)
    }

    /// Decodes one record, which holds several values if they are packed.
    fn values(
        &self,
        field: &Field,
        record: &Record<'_>,
        depth: usize,
        push: &mut impl FnMut(Value<'s>),
    ) -> Result<(), Malformed> {
        match field.ty {
            FieldType::String => push(record.text()?.into()),
            FieldType::Bytes => push(Value::Bytes(record.bytes()?.to_vec())),
            FieldType::Message(id) => {
                push(self.message(self.pool.message(id), record.bytes()?, depth + 1)?.into())
            }
            ty => {
                if !(field.repeated && record.wire_type == WireType::LengthDelimited) {
                    record.expect(ty.wire_type())?;
                }
                let mut rest = record.payload;
                while !rest.is_empty() {
                    push(from_bits(ty, wire::take_number(&mut rest, ty.wire_type())?));
                }
            }
        }
        Ok(())
    }

    fn unpack(&self, any: &mut Message<'s>, depth: usize) -> Result<(), Malformed> {
        let url = any.string("type_url");
        match self.pool.find_url(url) {
            Some(ty) => {
                let bytes = any.get("value").and_then(Value::as_bytes).unwrap_or_default();
                any.set("value", self.message(ty, bytes, depth + 1)?);
            }
            None if self.strict && !any.entries.is_empty() => {
                return Err(Malformed(unknown_type(self.pool, url)));
            }
            None => {}
        }
        Ok(())
    }
}

fn from_bits(ty: FieldType, bits: u64) -> Value<'static> {
    match ty {
        FieldType::Float => Value::Float(f32::from_bits(bits as u32).into()),
        FieldType::Double => Value::Float(f64::from_bits(bits)),
        FieldType::Enum(_) => Value::Int((bits as i32).into()),
        FieldType::Int(number) => Value::Int(match (number.bits, number.signed) {
            _ if number.zigzag => i128::from(bits >> 1) ^ -i128::from(bits & 1),
            (32, true) => (bits as i32).into(),
            (32, false) => (bits as u32).into(),
            (_, true) => (bits as i64).into(),
            (_, false) => bits.into(),
        }),
        _ => Value::Bool(bits != 0),
    }
}
