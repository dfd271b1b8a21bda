//! Reads and edits resources that are encoded already, so that serving them needs no schema.

use crate::wire::{self, Record, WireType};

pub const ASSIGNMENT_GROUPS: u32 = 2;
pub const GROUP_LOCALITY: u32 = 1;
pub const GROUP_HOSTS: u32 = 2;
pub const GROUP_PRIORITY: u32 = 5;

fn records(message: &[u8]) -> impl Iterator<Item = Record<'_>> {
    wire::records(message).map_while(Result::ok)
}

/// The payload of each occurrence of a field.
pub fn all(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    records(message).filter(move |record| record.number == number).map(|record| record.payload)
}

pub fn has(message: &[u8], number: u32) -> bool {
    all(message, number).next().is_some()
}

/// Empty when absent.
pub fn child(message: &[u8], number: u32) -> &[u8] {
    all(message, number).last().unwrap_or_default()
}

/// 0 when absent.
pub fn uint(message: &[u8], number: u32) -> u64 {
    wire::take_number(&mut child(message, number), WireType::Varint).unwrap_or(0)
}

/// Writes nothing for 0, as the canonical encoding has it.
pub fn put_uint(out: &mut Vec<u8>, number: u32, value: u64) {
    if value > 0 {
        wire::put_tag(out, number, WireType::Varint);
        wire::put_number(out, WireType::Varint, value);
    }
}

/// The message with whatever `write` puts in place of one field.
pub fn replaced(message: &[u8], number: u32, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(message.len() + 16);
    records(message).filter(|it| it.number < number).for_each(|it| copy(&mut out, it));
    write(&mut out);
    records(message).filter(|it| it.number > number).for_each(|it| copy(&mut out, it));
    out
}

/// The message with other contents for a field that holds messages.
pub fn with_children(
    message: &[u8],
    number: u32,
    children: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Vec<u8> {
    replaced(message, number, |out| {
        children.into_iter().for_each(|child| wire::put_bytes(out, number, child.as_ref()));
    })
}

fn copy(out: &mut Vec<u8>, record: Record<'_>) {
    if record.wire_type == WireType::Delimited {
        return wire::put_bytes(out, record.number, record.payload);
    }
    wire::put_tag(out, record.number, record.wire_type);
    out.extend_from_slice(record.payload);
}
