//! Non-breaking spaces. They look like spaces, and YAML and JSON do not take them for one.

use crate::problem::{Class, Problems};

pub(super) const NBSP: char = '\u{a0}';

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
    Problems::at(Class::Unreadable, line, message)
}
