//! Bounds on the text that users attach to a write.

use super::error::Error;

pub const MAX_NAME_BYTES: usize = 253;
pub const MAX_MESSAGE_BYTES: usize = 4096;
pub const MAX_KEY_BYTES: usize = 255;
pub const MAX_EXTERNAL_CLUSTERS: usize = 1000;

/// Names that start with this belong to what manifests compile to.
pub const RESERVED_PREFIX: char = '@';

/// A name to read by. Snapshots are named after node ids, which can be any text.
pub fn check_name(field: &'static str, name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::invalid(field, "must not be empty"));
    }
    check_line(field, name, MAX_NAME_BYTES)
}

pub fn check_writable_name(field: &'static str, name: &str) -> Result<(), Error> {
    if name.starts_with(RESERVED_PREFIX) {
        let message = format!(
            "{RESERVED_PREFIX:?} at the start is reserved for what manifests compile to; apply or delete the \
             objects instead (`chancery apply -f`, POST /v1/manifests)"
        );
        return Err(Error::Invalid { field, message });
    }
    check_name(field, name)
}

pub fn check_line(field: &'static str, text: &str, max_bytes: usize) -> Result<(), Error> {
    check(field, text, max_bytes, &[])
}

pub fn check_message(message: &str) -> Result<(), Error> {
    check("message", message, MAX_MESSAGE_BYTES, &['\n', '\r', '\t'])
}

fn check(field: &'static str, text: &str, max_bytes: usize, allowed: &[char]) -> Result<(), Error> {
    let message = if text.len() > max_bytes {
        format!("is {} bytes long; the limit is {max_bytes}", text.len())
    } else if let Some(control) = text.chars().find(|c| c.is_control() && !allowed.contains(c)) {
        format!("must not hold the control character {control:?}")
    } else {
        return Ok(());
    };
    Err(Error::Invalid { field, message })
}
