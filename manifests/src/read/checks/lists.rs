//! Checks that several kinds make of a list or a mapping.

use chancery_proto::reading::quote;

use crate::objects::istio::subnet;
use crate::objects::{FieldErrors, Labels, is_label};

/// Reports each item of the list at `field` that repeats an earlier item's key. The schema keeps such lists short.
pub fn check_distinct<'a, T, K: PartialEq>(
    errors: &mut FieldErrors,
    field: &str,
    what: &str,
    items: &'a [T],
    key: impl Fn(&'a T) -> Option<K>,
) {
    let keys: Vec<_> = items.iter().map(key).collect();
    for (index, own) in keys.iter().enumerate().filter(|(_, key)| key.is_some()) {
        if let Some(first) = keys[..index].iter().position(|other| other == own) {
            errors.add(format!("{field}[{index}]"), format!("has the same {what} as item {first}"));
        }
    }
}

/// Labels become parts of resource names, which must not be ambiguous.
pub fn check_labels(labels: &Labels, field: &str, errors: &mut FieldErrors) {
    for (key, value) in labels.iter().filter(|(key, value)| !is_label(key, value)) {
        errors.add(field, format!("{} with the value {} is not a label", quote(key), quote(value)));
    }
}

pub fn check_subnets(subnets: &[String], field: &str, errors: &mut FieldErrors) {
    for (at, _) in subnets.iter().enumerate().filter(|(_, text)| subnet(text).is_none()) {
        errors.add(format!("{field}[{at}]"), "expected an IP address, or a range like 10.0.0.0/8");
    }
}
