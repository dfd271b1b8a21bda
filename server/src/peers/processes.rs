//! Counting processes, when the streams of one may be on several replicas.

use chancery_xds::process::{is_aggregated, rank};

/// Names one process of a node id in a single string.
pub fn label(id: &str, process: u64) -> String {
    format!("{id}#{process:016x}")
}

/// The id and the process of a label. A plain id has process 0.
pub fn parse(label: &str) -> (&str, u64) {
    let parts = label.rsplit_once('#').filter(|(_, key)| key.len() == 16);
    let parts = parts.and_then(|(id, key)| Some((id, u64::from_str_radix(key, 16).ok()?)));
    parts.unwrap_or((label, 0))
}

pub fn sort<T>(items: &mut [T], name: impl Fn(&T) -> (&str, u64)) {
    items.sort_by(|a, b| {
        let ((a, of_a), (b, of_b)) = (name(a), name(b));
        (a, rank(of_a)).cmp(&(b, rank(of_b)))
    });
}

/// Sorts by id, and leaves one item for each process; `fold` is given that and each other item of the process. Streams
/// of one type count as part of a process with an aggregated stream, if their id has any.
pub fn dedup<T>(
    items: &mut Vec<T>,
    name: impl Fn(&T) -> (&str, u64),
    mut fold: impl FnMut(&mut T, &T),
) {
    sort(items, &name);
    items.dedup_by(|later, kept| {
        let ((id, process), (kept_id, known)) = (name(later), name(kept));
        let is_part = process == 0 || (!is_aggregated(process) && is_aggregated(known));
        let is_same = id == kept_id && (process == known || is_part);
        if is_same {
            fold(kept, later);
        }
        is_same
    });
}
