//! Bytes to text.

use std::borrow::Cow;

use super::limits;
use crate::problem::{Class, Problems};

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces.
pub fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, Problems> {
    limits::check_input(bytes.len())?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if !is_malformed {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    Err(unreadable(before, &format!("the input is not {}; save it as UTF-8 text", encoding.name())))
}

/// Makes every line end in a line feed alone, and refuses NUL, which the YAML parser takes for the end of input.
pub(super) fn with_line_feeds(text: &str) -> Result<Cow<'_, str>, Problems> {
    if let Some((before, _)) = text.split_once('\0') {
        return Err(unreadable(before, "the input holds a NUL byte; save it as UTF-8 text"));
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    })
}

/// A problem at the place that follows `before`.
fn unreadable(before: &str, message: &str) -> Problems {
    Problems::at(Class::Unreadable, 1 + before.matches('\n').count() as u32, message)
}
