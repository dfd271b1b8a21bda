//! Protobuf and gRPC framing, without copies or allocations where a proxy's hot path needs none.

use anyhow::{Context, Result, bail};
use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// A gRPC message starts with a compression flag and its length.
pub const FRAME_HEADER: usize = 5;

pub fn put_frame_header(out: &mut impl BufMut, length: usize) {
    out.put_u8(0);
    out.put_u32(length as u32);
}

/// Starts a length-delimited field.
pub fn put_field_header(out: &mut impl BufMut, tag: u32, length: usize) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// Like protobuf, leaves an empty value out.
pub fn put_field(out: &mut impl BufMut, tag: u32, value: impl AsRef<[u8]>) {
    let value = value.as_ref();
    if !value.is_empty() {
        put_field_header(out, tag, value.len());
        out.put_slice(value);
    }
}

/// Takes the next length-delimited field off `message`, skipping numbers.
pub fn next_field<'a>(message: &mut &'a [u8]) -> Result<Option<(u32, &'a [u8])>> {
    while !message.is_empty() {
        match decode_key(message)? {
            (tag, WireType::LengthDelimited) => {
                let length = decode_varint(message)? as usize;
                let value = message.split_off(..length).context("a field is cut short")?;
                return Ok(Some((tag, value)));
            }
            (_, WireType::Varint) => drop(decode_varint(message)?),
            (tag, other) => bail!("field {tag} has wire type {other:?}"),
        }
    }
    Ok(None)
}

/// Cuts a stream's chunks into gRPC messages. Only a message that spans chunks is copied.
#[derive(Default)]
pub struct Deframer {
    partial: Vec<u8>,
}

impl Deframer {
    pub fn push(
        &mut self,
        mut chunk: Bytes,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while !chunk.is_empty() {
            if self.partial.is_empty()
                && let Some(frame) = frame_length(&chunk).and_then(|length| chunk.get(..length))
            {
                each(&frame[FRAME_HEADER..])?;
                chunk.advance(frame.len());
                continue;
            }
            let missing = frame_length(&self.partial).unwrap_or(FRAME_HEADER) - self.partial.len();
            self.partial.reserve_exact(missing);
            self.partial.put((&mut chunk).take(missing));
            if frame_length(&self.partial) == Some(self.partial.len()) {
                each(&std::mem::take(&mut self.partial)[FRAME_HEADER..])?;
            }
        }
        Ok(())
    }
}

fn frame_length(start: &[u8]) -> Option<usize> {
    Some(FRAME_HEADER + start.get(1..FRAME_HEADER)?.get_u32() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_every_chunk_size() {
        let messages: [&[u8]; 3] = [b"first", b"", b"the third message"];
        let mut stream = Vec::new();
        for message in messages {
            put_frame_header(&mut stream, message.len());
            stream.extend(message);
        }
        for size in 1..=stream.len() {
            let (mut deframer, mut found) = (Deframer::default(), Vec::new());
            for chunk in stream.chunks(size) {
                let keep = |message: &[u8]| {
                    found.push(message.to_vec());
                    Ok(())
                };
                deframer.push(Bytes::copy_from_slice(chunk), keep).unwrap();
            }
            assert_eq!(found, messages, "in chunks of {size}");
        }
    }
}
