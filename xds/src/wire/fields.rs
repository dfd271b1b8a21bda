//! Walks the fields of a protobuf message without decoding or copying them.

use prost::encoding::{WireType, decode_key, decode_varint};

pub const MAX_NAME_BYTES: usize = 4096;
pub const MAX_NODE_TEXT_BYTES: usize = 1024;

/// Iterates over the length-delimited fields of a message. Fields of other wire types are skipped.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let (value, rest) = self.0.split_at_checked(length.try_into().ok()?)?;
        self.0 = rest;
        Some(value)
    }

    fn step(&mut self) -> Option<Option<(u32, &'a [u8])>> {
        let (tag, wire_type) = decode_key(&mut self.0).ok()?;
        match wire_type {
            WireType::LengthDelimited => {
                let length = decode_varint(&mut self.0).ok()?;
                Some(Some((tag, self.take(length)?)))
            }
            WireType::Varint => decode_varint(&mut self.0).ok().map(|_| None),
            WireType::SixtyFourBit => self.take(8).map(|_| None),
            WireType::ThirtyTwoBit => self.take(4).map(|_| None),
            WireType::StartGroup | WireType::EndGroup => None,
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, &'a [u8]), DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.0.is_empty() {
            match self.step() {
                Some(Some(field)) => return Some(Ok(field)),
                Some(None) => {}
                None => {
                    self.0 = &[];
                    return Some(Err(DecodeError::Encoding("its protobuf encoding is broken")));
                }
            }
        }
        None
    }
}

pub fn text(bytes: &[u8]) -> Result<&str, DecodeError> {
    std::str::from_utf8(bytes).map_err(|_| DecodeError::Encoding("a string is not UTF-8"))
}

pub fn field(message: &[u8], wanted: u32) -> Result<&[u8], DecodeError> {
    Fields(message).try_fold(&[][..], |last, field| {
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
