//! Walks the fields of a protobuf message without decoding or copying them.

use prost::encoding::{WireType, decode_key, decode_varint};

pub const MAX_NAME_BYTES: usize = 4096;
pub const MAX_NODE_TEXT_BYTES: usize = 1024;

/// Iterates over the length-delimited fields of a message, and stops after the first error. Fields of other wire types
/// are skipped.
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u32, &[u8]), DecodeError>> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let Some((tag, wire_type, value)) = take_field(&mut rest) else {
                rest = &[];
                return Some(Err(DecodeError::Encoding("its protobuf encoding is broken")));
            };
            if wire_type == WireType::LengthDelimited {
                return Some(Ok((tag, value)));
            }
        }
        None
    })
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, WireType, &'a [u8])> {
    let (tag, wire_type) = decode_key(rest).ok()?;
    let length = match wire_type {
        WireType::LengthDelimited => decode_varint(rest).ok()?.try_into().ok()?,
        WireType::Varint => decode_varint(rest).ok().map(|_| 0)?,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, wire_type, rest.split_off(..length)?))
}

pub fn text(bytes: &[u8]) -> Result<&str, DecodeError> {
    std::str::from_utf8(bytes).map_err(|_| DecodeError::Encoding("a string is not UTF-8"))
}

pub fn field(message: &[u8], wanted: u32) -> Result<&[u8], DecodeError> {
    fields(message).try_fold(&[][..], |last, field| {
        field.map(|(tag, value)| if tag == wanted { value } else { last })
    })
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the request is not a valid discovery request: {0}")]
    Encoding(&'static str),
    #[error("a resource name is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error("node.id or node.cluster is longer than {MAX_NODE_TEXT_BYTES} bytes")]
    LongNode,
}
