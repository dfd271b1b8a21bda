//! `-o table|json|yaml`.

pub mod diff;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::failure::Failure;
use crate::term::{self, Colour, Page};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// Output format [default: yaml for a document, else table]
    #[arg(short, long, value_name = "FORMAT", global = true, display_order = 900)]
    output: Option<Format>,
}

impl Output {
    /// Prints a result that people usually want as a table or a sentence.
    pub fn report(self, value: &Value, table: impl FnOnce(&mut Page)) -> Result<(), Failure> {
        print(self.output.unwrap_or(Format::Table), value, table)
    }

    /// Prints a result that people usually edit and write back.
    pub fn document(self, value: &Value, table: impl FnOnce(&mut Page)) -> Result<(), Failure> {
        print(self.output.unwrap_or(Format::Yaml), value, table)
    }

    pub fn is_table(self) -> bool {
        self.output.is_none_or(|format| format == Format::Table)
    }
}

fn print(format: Format, value: &Value, table: impl FnOnce(&mut Page)) -> Result<(), Failure> {
    match format {
        Format::Json => term::data(&json(value)),
        Format::Yaml => term::data(&yaml(value)),
        Format::Table => {
            let mut page = Page::new();
            table(&mut page);
            page.print()
        }
    }
}

pub fn yaml(value: &Value) -> String {
    chancery_proto::to_yaml(value)
}

/// JSON's own escaping leaves DEL, the C1 controls and the bidirectional overrides as they are. They can stand only
/// inside strings, where `\uXXXX` means the same.
pub fn json(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}\n").chars() {
        if c != '\n' && term::is_unprintable(c) {
            text.push_str(&format!("\\u{:04x}", c as u32));
        } else {
            text.push(c);
        }
    }
    text
}

/// A field of a reply as a table shows it.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The items of a field that is a list or absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

/// Enough of a content hash to tell versions apart by eye.
pub fn short_hash(value: &Value) -> String {
    cell(value).chars().take(12).collect()
}

/// An RFC 3339 time to the second.
pub fn time(value: &Value) -> String {
    let text = cell(value);
    humantime::parse_rfc3339(&text)
        .map_or(text, |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// Adds aligned columns to the page. An empty cell shows as `-`, so that `awk` counts columns correctly.
pub fn table<const N: usize>(
    page: &mut Page,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let shown = |cell: String| {
        if cell.is_empty() { "-".to_owned() } else { term::escape(&cell).into_owned() }
    };
    let rows: Vec<[String; N]> = std::iter::once(header.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(shown)))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));
    for (index, row) in rows.iter().enumerate() {
        for (column, cell) in row.iter().enumerate() {
            let colour = match header[column] {
                _ if index == 0 => Some(Colour::Bold),
                "STATE" | "ROLE" | "DISK" => state_colour(cell),
                _ => None,
            };
            page.span(cell, colour);
            if column + 1 < N {
                page.span(&" ".repeat(widths[column] - cell.width() + 2), None);
            }
        }
        page.line("");
    }
}

fn state_colour(state: &str) -> Option<Colour> {
    match state {
        "synced" | "leader" | "passed" | "completed" => Some(Colour::Green),
        "pending" | "waiting" => Some(Colour::Yellow),
        "rejected" | "failed" | "reverted" | "unreachable" | "full" | "expired" => {
            Some(Colour::Red)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_escaping() {
        let mut page = Page::new();
        table(
            &mut page,
            ["ID", "NOTE"],
            [
                ["a\nb".into(), String::new()],
                ["é".into(), "x y".into()],
                ["東京".into(), "z".into()],
            ],
        );
        assert_eq!(page.text(), "ID    NOTE\na\\nb  -\né     x y\n東京  z\n");
    }

    #[test]
    fn documents_hold_no_raw_controls_and_read_back_equal() {
        let value = serde_json::json!({"k\u{9b}": "\x1b\x7f\u{85}\u{202e}\n"});
        for text in [json(&value), yaml(&value)] {
            assert!(!text.contains(|c| c != '\n' && term::is_unprintable(c)), "{text:?}");
            assert_eq!(chancery_proto::read_value(text.as_bytes()).unwrap(), value);
        }
    }
}
