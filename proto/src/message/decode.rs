//! Messages to canonical protobuf, and protobuf to messages.
//!
//! Canonical means: fields by number, map entries by key, numbers packed, defaults without presence left out,
//! and the same inside every `Any`. Hashes rest on it, so it never changes.

use super::{Entry, MAX_DEPTH, Message, Value};
use crate::schema::{Field, FieldType, MessageType, Schema, Shape};
use crate::wire::{self, Malformed, Record, WireType};

/// Leaves room for the messages around a resource that is as deep as can be.
const MAX_DECODED_DEPTH: usize = MAX_DEPTH + 16;

impl<'s> Message<'s> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode_into(&mut out);
        out
    }

    fn encode_into(&self, out: &mut Vec<u8>) {
        for run in self.runs() {
            let field = run[0].field;
            let wire_type = field.ty.wire_type();
            if field.repeated && wire_type != WireType::Delimited {
                wire::put_nested(out, field.number, |out| {
                    run.iter().for_each(|entry| {
                        wire::put_number(out, wire_type, to_bits(field.ty, &entry.value))
                    });
                });
                continue;
            }
            for entry in run {
                match &entry.value {
                    Value::String(text) => wire::put_bytes(out, field.number, text.as_bytes()),
                    Value::Bytes(bytes) => wire::put_bytes(out, field.number, bytes),
                    Value::Message(message) => {
                        let start = out.len();
                        let length =
                            wire::put_nested(out, field.number, |out| message.encode_into(out));
                        // An `Any` holds its message as bytes, and empty bytes are a default.
                        if length == 0 && field.ty == FieldType::Bytes {
                            out.truncate(start);
                        }
                    }
                    number => {
                        wire::put_tag(out, field.number, wire_type);
                        wire::put_number(out, wire_type, to_bits(field.ty, number));
                    }
                }
            }
        }
    }

    /// Fails on a field or a type that the schema lacks, so that nothing is lost unnoticed.
    pub fn decode(
        schema: &'s Schema,
        ty: &'s MessageType,
        bytes: &[u8],
    ) -> Result<Message<'s>, Malformed> {
        Decoder { schema, strict: true }.message(ty, bytes, 0, None)
    }

    /// Passes over what the schema lacks.
    pub fn decode_known_fields(
        schema: &'s Schema,
        ty: &'s MessageType,
        bytes: &[u8],
    ) -> Result<Message<'s>, Malformed> {
        Decoder { schema, strict: false }.message(ty, bytes, 0, None)
    }

    /// Decodes the named fields, and steps over the rest without looking inside.
    pub fn decode_only(
        schema: &'s Schema,
        ty: &'s MessageType,
        bytes: &[u8],
        fields: &[&str],
    ) -> Result<Message<'s>, Malformed> {
        Decoder { schema, strict: false }.message(ty, bytes, 0, Some(fields))
    }
}

struct Decoder<'s> {
    schema: &'s Schema,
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
                        self.message(self.schema.message(id), &parts?.concat(), depth + 1, None)?;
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
        if ty.shape == Shape::Any {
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
            FieldType::Message(id) => push(
                self.message(self.schema.message(id), record.bytes()?, depth + 1, None)?.into(),
            ),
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
        match self.schema.find_url(url) {
            Some(ty) => {
                let bytes =
                    if let Some(Value::Bytes(bytes)) = any.get("value") { &bytes[..] } else { &[] };
                let payload = self.message(ty, bytes, depth + 1, None)?;
                any.set("value", payload);
            }
            None if self.strict && !any.entries.is_empty() => {
                return Err(Malformed(super::unknown_type(self.schema, url)));
            }
            None => {}
        }
        Ok(())
    }
}

fn to_bits(ty: FieldType, value: &Value<'_>) -> u64 {
    match (ty, value) {
        (FieldType::Int(number), Value::Int(value)) if number.zigzag => {
            ((value << 1) ^ (value >> 127)) as u64
        }
        (_, Value::Int(value)) => *value as u64,
        (FieldType::Float, Value::Float(value)) => (*value as f32).to_bits().into(),
        (_, Value::Float(value)) => value.to_bits(),
        (_, value) => matches!(value, Value::Bool(true)).into(),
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
