//! Bytes to text, and the characters that break YAML and JSON unseen.

use std::borrow::Cow;

use super::limits;
use crate::problem::Problems;

/// It looks like a space, but YAML and JSON do not take it for one.
pub(super) const NBSP: char = '\u{a0}';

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
    if !text.contains('\r') {
        return Ok(text.into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").into())
}

/// A problem at the place that follows `before`.
fn unreadable(before: &str, message: &str) -> Problems {
    Problems::unreadable(1 + before.matches('\n').count() as u32, message)
}

/// Whether a non-breaking space stands where YAML needs a space, or at either end of `text`. Between the words of a
/// value it is ordinary text.
pub(super) fn has_misplaced_nbsp(text: &str) -> bool {
    text.match_indices(NBSP).any(|(at, nbsp)| {
        let (before, after) = (&text[..at], &text[at + nbsp.len()..]);
        matches!(before, "" | "-" | "- " | "?" | "---")
            || before.trim_end_matches(' ').ends_with([':', ',', '[', '{'])
            || after.is_empty()
            || after.trim_start_matches(' ').starts_with(['#', ',', ']', '}'])
    })
}

pub(super) fn nbsp_error(line: u32) -> Problems {
    let message =
        "a non-breaking space (U+00A0) stands here; replace it with a space, or quote the value";
    Problems::unreadable(line, message)
}
