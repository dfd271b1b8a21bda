//! Messages to canonical protobuf.
//!
//! Canonical means: fields by number, map entries by key, numbers packed, defaults without presence left out, and the
//! same inside every `Any`. Stored hashes depend on this encoding, so it must never change.

use prost::encoding::encode_key;

use super::tree::{Message, Value};
use crate::descriptor::FieldType;
use crate::wire::{self, WireType};

impl Message<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode_into(&mut out);
        out
    }

    fn encode_into(&self, out: &mut Vec<u8>) {
        for run in self.entries_by_field() {
            let field = run[0].field;
            let wire_type = field.ty.wire_type();
            if field.repeated && wire_type != WireType::LengthDelimited {
                let numbers = run.iter().map(|entry| to_bits(field.ty, &entry.value));
                wire::put_nested(out, field.number, |out| {
                    numbers.for_each(|bits| wire::put_number(out, wire_type, bits));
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
                        encode_key(field.number, wire_type, out);
                        wire::put_number(out, wire_type, to_bits(field.ty, number));
                    }
                }
            }
        }
    }
}

impl Value<'_> {
    /// Bytes that are equal when two values of one type are.
    pub fn canonical_bytes(&self) -> Vec<u8> {
        match self {
            Value::Bool(value) => vec![u8::from(*value)],
            Value::Int(value) => value.to_be_bytes().to_vec(),
            Value::Float(value) => value.to_be_bytes().to_vec(),
            Value::String(text) => text.clone().into_bytes(),
            Value::Bytes(bytes) => bytes.clone(),
            Value::Message(message) => message.encode(),
        }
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
