//! Kubernetes' rules for names and labels. Snapshot, cluster and secret names are built from these.

use std::collections::BTreeMap;

use itertools::Itertools;

fn is_word(text: &str, max_bytes: usize, is_letter: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let is_end = |byte: &u8| is_letter(byte) || byte.is_ascii_digit();
    let bytes = text.as_bytes();
    bytes.len() <= max_bytes
        && bytes.first().is_some_and(is_end)
        && bytes.last().is_some_and(is_end)
        && bytes.iter().all(|byte| is_end(byte) || inner.contains(byte))
}

pub fn is_namespace(text: &str) -> bool {
    is_word(text, 63, u8::is_ascii_lowercase, b"-")
}

pub fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.split('.').all(|part| is_word(part, 253, u8::is_ascii_lowercase, b"-"))
}

pub fn is_label(key: &str, value: &str) -> bool {
    let is_part = |text| is_word(text, 63, u8::is_ascii_alphabetic, b"-_.");
    let is_key = match key.split_once('/') {
        Some((prefix, name)) => is_name(prefix) && is_part(name),
        None => is_part(key),
    };
    is_key && (value.is_empty() || is_part(value))
}

pub type Labels = BTreeMap<String, String>;

pub fn format_labels(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).join(",")
}

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}
