//! Protobuf's wire format, without any schema. The build script shares this file.

use std::fmt;

/// Bytes that are not valid protobuf of the expected type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed(pub String);

impl Malformed {
    pub fn new(cause: impl Into<String>) -> Malformed {
        Malformed(cause.into())
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Malformed {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireType {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub number: u32,
    pub wire_type: WireType,
    /// The value's bytes, without a length.
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn bytes(&self) -> Result<&'a [u8], Malformed> {
        self.expect(WireType::Delimited).map(|()| self.payload)
    }

    pub fn text(&self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed::new("a string is not UTF-8"))
    }

    pub fn uint(&self) -> Result<u64, Malformed> {
        self.expect(WireType::Varint)?;
        take_varint(&mut { self.payload })
    }

    pub fn expect(&self, wire_type: WireType) -> Result<(), Malformed> {
        let wrong = || Malformed(format!("field {} has the wrong wire type", self.number));
        (self.wire_type == wire_type).then_some(()).ok_or_else(wrong)
    }
}

/// Iterates over a message's records, and stops after the first error.
pub fn records(mut rest: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
    std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| take_record(&mut rest).inspect_err(|_| rest = &[]))
    })
}

fn take_record<'a>(rest: &mut &'a [u8]) -> Result<Record<'a>, Malformed> {
    let tag = take_varint(rest)?;
    if !(1..1 << 29).contains(&(tag >> 3)) {
        return Err(Malformed::new("a field number is out of range"));
    }
    let (wire_type, length) = match tag & 7 {
        0 => {
            let mut after = *rest;
            take_varint(&mut after)?;
            (WireType::Varint, (rest.len() - after.len()) as u64)
        }
        1 => (WireType::Fixed64, 8),
        2 => (WireType::Delimited, take_varint(rest)?),
        5 => (WireType::Fixed32, 4),
        _ => return Err(Malformed::new("a wire type is not supported")),
    };
    let payload = take(rest, length)?;
    Ok(Record { number: (tag >> 3) as u32, wire_type, payload })
}

fn take<'a>(rest: &mut &'a [u8], length: u64) -> Result<&'a [u8], Malformed> {
    let split = usize::try_from(length).ok().and_then(|length| rest.split_at_checked(length));
    let (taken, after) = split.ok_or_else(|| Malformed::new("the data ends inside a field"))?;
    *rest = after;
    Ok(taken)
}

fn take_varint(rest: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for (index, &byte) in rest.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *rest = &rest[index + 1..];
            return Ok(value);
        }
    }
    Err(Malformed::new("a number is cut short or too long"))
}

/// Takes the bits of one number.
pub fn take_number(rest: &mut &[u8], wire_type: WireType) -> Result<u64, Malformed> {
    let width = match wire_type {
        WireType::Varint | WireType::Delimited => return take_varint(rest),
        WireType::Fixed64 => 8,
        WireType::Fixed32 => 4,
    };
    Ok(take(rest, width)?.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

pub fn put_number(out: &mut Vec<u8>, wire_type: WireType, bits: u64) {
    match wire_type {
        WireType::Varint | WireType::Delimited => put_varint(out, bits),
        WireType::Fixed64 => out.extend_from_slice(&bits.to_le_bytes()),
        WireType::Fixed32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
    }
}

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_tag(out: &mut Vec<u8>, number: u32, wire_type: WireType) {
    put_varint(out, u64::from(number) << 3 | wire_type as u64);
}

pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_tag(out, number, WireType::Delimited);
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Writes a length-delimited field whose length is known only once `write` is done, and returns that length.
pub fn put_nested(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>)) -> usize {
    put_tag(out, number, WireType::Delimited);
    let slot = out.len();
    out.push(0);
    write(out);
    let length = out.len() - slot - 1;
    if length < 0x80 {
        out[slot] = length as u8;
    } else {
        let mut prefix = Vec::new();
        put_varint(&mut prefix, length as u64);
        out.splice(slot..=slot, prefix);
    }
    length
}

/// Writes a varint field, or nothing for 0, as in the canonical encoding.
pub fn put_uint(out: &mut Vec<u8>, number: u32, value: u64) {
    if value > 0 {
        put_tag(out, number, WireType::Varint);
        put_number(out, WireType::Varint, value);
    }
}

pub fn put_record(out: &mut Vec<u8>, record: Record<'_>) {
    if record.wire_type == WireType::Delimited {
        return put_bytes(out, record.number, record.payload);
    }
    put_tag(out, record.number, record.wire_type);
    out.extend_from_slice(record.payload);
}
