//! Splits a file into documents, and parses each as JSON or YAML.

use super::encoding::{to_text, with_line_feeds};
use super::limits::{Budget, Size};
use super::node::{Node, Parsed};
use super::{json, yaml};
use crate::problem::{Class, Problems};

/// Reads a small body that holds one YAML or JSON document.
pub fn read_value(bytes: &[u8]) -> Result<serde_json::Value, Problems> {
    Ok(parse_one(bytes)?.to_json())
}

/// The size of the text with its aliases expanded, if it can be parsed. Measuring does not expand them in memory.
pub fn measure(bytes: &[u8]) -> Option<Size> {
    let mut budget = Budget::default();
    parse(bytes, &mut budget).ok().map(|_| budget.expanded)
}

pub(crate) fn parse_one(bytes: &[u8]) -> Result<Node, Problems> {
    let message = "expected one document, found a second";
    match &parse(bytes, &mut Budget::default())?.documents[..] {
        [] => Err(empty_input()),
        [only] => Ok(only.clone()),
        [_, second, ..] => Err(Problems::at(Class::Invalid, second.line, message)),
    }
}

pub(crate) fn empty_input() -> Problems {
    Problems::new(Class::Unreadable, "the input is empty")
}

/// Reads every document of a file, and charges them to `budget`.
pub fn parse(bytes: &[u8], budget: &mut Budget) -> Result<Parsed, Problems> {
    budget.add_input(bytes.len())?;
    let text = to_text(bytes)?;
    let text = with_line_feeds(&text)?;
    let mut parsed = Parsed::default();
    for (first_line, document) in documents(&text) {
        // JSON has its own parser, because the YAML parser is slower and refuses tabs and surrogate escapes.
        let mut json_error = None;
        if document.trim_start().starts_with(['{', '[']) {
            let before = (budget.clone(), parsed.replaced.len());
            match json::parse(document, first_line, budget, &mut parsed) {
                Ok(()) => continue,
                Err(json::Failure::Refused(error)) => return Err(error),
                Err(json::Failure::NotJson(error)) => {
                    json_error = looks_like_json(document).then_some(error)
                }
            }
            *budget = before.0;
            parsed.replaced.truncate(before.1);
        }
        yaml::parse(document, first_line, budget, &mut parsed)
            .map_err(|error| json_error.unwrap_or(error))?;
    }
    parsed.documents.retain(|document| !document.is_null());
    Ok(parsed)
}

fn looks_like_json(document: &str) -> bool {
    let opens = |c: char| c.is_whitespace() || c == '{' || c == '[';
    document.trim_start_matches(opens).starts_with('"')
}

/// Splits a stream at `---` and `...`, which YAML forbids at the start of any other line. Each part comes with
/// its first line's number, and without the comments, directives and byte-order mark that lead it.
fn documents(text: &str) -> impl Iterator<Item = (u32, &str)> {
    fn has_marker(line: &str) -> bool {
        (line.starts_with("---") || line.starts_with("..."))
            && line[3..].chars().next().is_none_or(char::is_whitespace)
    }
    let (mut rest, mut number) = (text, 1);
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches('\u{feff}');
            if has_marker(rest) {
                rest = rest[3..].trim_start_matches([' ', '\t']);
            }
            let line = rest.split_inclusive('\n').next()?;
            let content = line.trim_start();
            if !(content.is_empty() || content.starts_with('#') || line.starts_with('%')) {
                break;
            }
            rest = &rest[line.len()..];
            number += 1;
        }
        let (first_line, mut length) = (number, 0);
        for line in rest.split_inclusive('\n') {
            if length > 0 && has_marker(line.trim_start_matches('\u{feff}')) {
                break;
            }
            length += line.len();
            number += 1;
        }
        let (document, after) = rest.split_at(length);
        rest = after;
        Some((first_line, document))
    })
}
