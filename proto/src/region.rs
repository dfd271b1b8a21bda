//! Assignments that put a proxy's own region first, for clusters that ask for it.
//!
//! This works on encoded resources, so that serving a region needs no schema.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::wire::{self, Record, WireType};

/// The key of our settings in a cluster's `metadata.filter_metadata`.
pub(crate) const NAMESPACE: &str = "chancery";
pub(crate) const SETTING: &str = "prefer_own_region";
/// Envoy's limit.
const MAX_PRIORITY: u64 = 128;

const CLUSTER_METADATA: u32 = 25;
const ASSIGNMENT_GROUPS: u32 = 2;
const GROUP_LOCALITY: u32 = 1;
const GROUP_PRIORITY: u32 = 5;
const VALUE_BOOL: u32 = 4;

fn records(message: &[u8]) -> impl Iterator<Item = Record<'_>> {
    wire::records(message).map_while(Result::ok)
}

fn all(message: &[u8], number: u32) -> impl Iterator<Item = Record<'_>> {
    records(message).filter(move |record| record.number == number)
}

fn child(message: &[u8], number: u32) -> &[u8] {
    all(message, number).last().map_or(&[], |record| record.payload)
}

/// The entries of the map in field 1, where both `Metadata` and `Struct` have theirs.
fn entries(message: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    all(message, 1).map(|entry| (child(entry.payload, 1), child(entry.payload, 2)))
}

/// Each of our settings in an encoded cluster, with its value if that is a boolean.
pub(crate) fn settings(cluster: &[u8]) -> impl Iterator<Item = (&[u8], Option<bool>)> {
    entries(child(cluster, CLUSTER_METADATA))
        .filter(|(namespace, _)| *namespace == NAMESPACE.as_bytes())
        .flat_map(|(_, settings)| entries(settings))
        .map(|(name, value)| (name, all(value, VALUE_BOOL).last().map(|it| it.uint() == Ok(1))))
}

/// Whether an encoded cluster asks for [`with_region_first`].
pub fn prefers_own_region(cluster: &[u8]) -> bool {
    settings(cluster).any(|setting| setting == (SETTING.as_bytes(), Some(true)))
}

fn region_of(group: &[u8]) -> &[u8] {
    child(child(group, GROUP_LOCALITY), 1)
}

/// The regions that an encoded assignment names.
pub fn regions(assignment: &[u8]) -> BTreeSet<&str> {
    all(assignment, ASSIGNMENT_GROUPS)
        .filter_map(|group| str::from_utf8(region_of(group.payload)).ok())
        .filter(|region| !region.is_empty())
        .collect()
}

/// The assignment with the hosts of `region` before all others. On either side the written priorities keep their
/// order, and the result has no gaps, which gRPC would refuse.
pub fn with_region_first(assignment: &[u8], region: &str) -> Bytes {
    let rank = |group: &[u8]| {
        let written = all(group, GROUP_PRIORITY).last().and_then(|it| it.uint().ok());
        (region_of(group) != region.as_bytes(), written.unwrap_or(0))
    };
    let ranks: BTreeSet<_> =
        all(assignment, ASSIGNMENT_GROUPS).map(|it| rank(it.payload)).collect();
    let mut out = Vec::with_capacity(assignment.len() + 16);
    for record in records(assignment) {
        if record.number != ASSIGNMENT_GROUPS {
            copy(&mut out, record);
            continue;
        }
        let group = record.payload;
        let priority = (ranks.range(..rank(group)).count() as u64).min(MAX_PRIORITY);
        wire::put_nested(&mut out, ASSIGNMENT_GROUPS, |out| {
            records(group).filter(|it| it.number < GROUP_PRIORITY).for_each(|it| copy(out, it));
            if priority > 0 {
                wire::put_tag(out, GROUP_PRIORITY, WireType::Varint);
                wire::put_number(out, WireType::Varint, priority);
            }
            records(group).filter(|it| it.number > GROUP_PRIORITY).for_each(|it| copy(out, it));
        });
    }
    out.into()
}

fn copy(out: &mut Vec<u8>, record: Record<'_>) {
    if record.wire_type == WireType::Delimited {
        return wire::put_bytes(out, record.number, record.payload);
    }
    wire::put_tag(out, record.number, record.wire_type);
    out.extend_from_slice(record.payload);
}
