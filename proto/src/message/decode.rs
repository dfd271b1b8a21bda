//! Protobuf to messages.

use super::tree::{Entry, MAX_DEPTH, Message, Value};
use crate::descriptor::{Field, FieldType, JsonForm, MessageType, Pool, unknown_type};
use crate::problem::{Class, Problems, Subject};
use crate::resource::Resource;
use crate::wire::{self, Malformed, Record, WireType};

/// Allows for the protocol's messages around a resource of the greatest depth.
const MAX_DECODED_DEPTH: usize = MAX_DEPTH + 16;

/// Decodes strictly: an unknown field or type is an error, so that nothing is lost unnoticed.
pub(crate) fn decode<'s>(
    pool: &'s Pool,
    ty: &'s MessageType,
    bytes: &[u8],
) -> Result<Message<'s>, Malformed> {
    Decoder { pool, strict: true }.message(ty, bytes, 0, None)
}

/// Decodes and skips unknown fields and types.
pub(crate) fn decode_known_fields<'s>(
    pool: &'s Pool,
    ty: &'s MessageType,
    bytes: &[u8],
) -> Result<Message<'s>, Malformed> {
    Decoder { pool, strict: false }.message(ty, bytes, 0, None)
}

/// Decodes only the named fields.
pub(crate) fn decode_only<'s>(
    pool: &'s Pool,
    ty: &'s MessageType,
    bytes: &[u8],
    fields: &[&str],
) -> Result<Message<'s>, Malformed> {
    Decoder { pool, strict: false }.message(ty, bytes, 0, Some(fields))
}

pub(crate) fn decode_resource<'s>(
    pool: &'s Pool,
    resource: &Resource,
) -> Result<Message<'s>, Problems> {
    decode(pool, pool.of_kind(resource.kind), &resource.body).map_err(|cause| {
        undecodable(&Subject::default().named(resource.kind, &resource.name), &cause)
    })
}

pub(crate) fn undecodable(subject: &Subject, cause: &Malformed) -> Problems {
    Problems {
        class: Class::Invalid,
        errors: vec![subject.problem("", 0, &format!("cannot be decoded: {cause}"))],
    }
}

struct Decoder<'s> {
    pool: &'s Pool,
    strict: bool,
}

impl<'s> Decoder<'s> {
    fn message(
        &self,
        ty: &'s MessageType,
        bytes: &[u8],
        depth: usize,
        only: Option<&[&str]>,
    ) -> Result<Message<'s>, Malformed> {
        if depth > MAX_DECODED_DEPTH {
            return Err(Malformed::new("messages are nested too deeply"));
        }
        let mut found: Vec<(&Field, Record<'_>)> = Vec::new();
        for record in wire::records(bytes) {
            let record = record?;
            match ty.field_by_number(record.number) {
                Some(field) if only.is_none_or(|only| only.contains(&field.name.as_str())) => {
                    found.push((field, record))
                }
                None if self.strict => {
                    return Err(Malformed(format!(
                        "the schema lacks field {} of {}",
                        record.number, ty.name
                    )));
                }
                _ => {}
            }
        }
        found.sort_by_key(|(field, _)| field.number);

        let mut message = Message::new(ty, 0);
        for run in found.chunk_by(|a, b| a.0.number == b.0.number) {
            let field = run[0].0;
            match field.ty {
                // Protobuf merges the occurrences of a single message.
                FieldType::Message(id) if !field.repeated && run.len() > 1 => {
                    let parts: Result<Vec<&[u8]>, _> =
                        run.iter().map(|(_, record)| record.bytes()).collect();
                    let merged =
                        self.message(self.pool.message(id), &parts?.concat(), depth + 1, None)?;
                    message.entries.push(Entry { field, line: 0, value: merged.into() });
                }
                _ => {
                    for (_, record) in if field.repeated { run } else { &run[run.len() - 1..] } {
                        self.record(field, record, depth, &mut message.entries)?;
                    }
                }
            }
        }
        message.entries.retain(Entry::is_significant);
        if ty.json_form == JsonForm::Any {
            self.unpack(&mut message, depth)?;
        }
        Ok(message)
    }

    fn record(
        &self,
        field: &'s Field,
        record: &Record<'_>,
        depth: usize,
        out: &mut Vec<Entry<'s>>,
    ) -> Result<(), Malformed> {
        let mut push = |value| out.push(Entry { field, line: 0, value });
        match field.ty {
            FieldType::String => push(record.text()?.into()),
            FieldType::Bytes => push(Value::Bytes(record.bytes()?.to_vec())),
            FieldType::Message(id) => {
                push(self.message(self.pool.message(id), record.bytes()?, depth + 1, None)?.into())
            }
            ty => {
                if !(field.repeated && record.wire_type == WireType::Delimited) {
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
                let bytes =
                    if let Some(Value::Bytes(bytes)) = any.get("value") { &bytes[..] } else { &[] };
                let payload = self.message(ty, bytes, depth + 1, None)?;
                any.set("value", payload);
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
