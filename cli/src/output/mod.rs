//! `-o table|json|yaml`.

pub mod diff;
pub mod table;
pub mod verdict;

use serde_json::Value;

use crate::failure::{Exit, Outcome};
use crate::term::{self, Page, StdoutError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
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
    pub fn report(self, value: &Value, table: impl FnOnce(&mut Page)) -> Outcome {
        print(self.output.unwrap_or(Format::Table), value, table)
    }

    /// Prints a result that people usually edit and write back.
    pub fn document(self, value: &Value, table: impl FnOnce(&mut Page)) -> Outcome {
        print(self.output.unwrap_or(Format::Yaml), value, table)
    }

    pub fn documents_are_yaml(self) -> bool {
        self.output.is_none_or(|format| format == Format::Yaml)
    }

    /// Prints a result that one sentence describes.
    pub fn sentence(self, value: &Value, sentence: &str) -> Outcome {
        self.report(value, |page| page.line(sentence))
    }

    /// Prints a list as a table. An empty one gets a note on stderr instead.
    pub fn list<const N: usize>(
        self,
        value: &Value,
        header: [&str; N],
        rows: impl ExactSizeIterator<Item = [String; N]>,
        if_empty: &str,
    ) -> Outcome {
        self.report(value, |page| match rows.len() {
            0 => term::note(if_empty),
            _ => table::table(page, header, rows),
        })
    }

    /// With `-o json` or `-o yaml`, prints the value when the command ends. Otherwise prints nothing.
    pub fn report_as_data(self, value: &Value) -> Outcome {
        self.report_pending(value, |_| {})
    }

    /// Prints one item of an endless list: a line, a line of JSON, or a YAML document. Returns whether anyone still reads.
    pub fn stream(self, value: &Value, line: &str) -> Result<bool, StdoutError> {
        term::print_if_open(&match self.output.unwrap_or(Format::Table) {
            Format::Json => json_line(&value.to_string()),
            Format::Yaml => format!("---\n{}", chancery_proto::to_yaml(value)),
            Format::Table => term::escape(line) + "\n",
        })
    }

    pub fn is_table(self) -> bool {
        self.output.is_none_or(|format| format == Format::Table)
    }
}

fn print(format: Format, value: &Value, table: impl FnOnce(&mut Page)) -> Outcome {
    match format {
        Format::Json => term::print(&json(value))?,
        Format::Yaml => term::print(&chancery_proto::to_yaml(value))?,
        Format::Table => {
            let mut page = Page::new();
            table(&mut page);
            page.print()?;
        }
    }
    Ok(Exit::Done)
}

pub fn json(value: &Value) -> String {
    format!("{value:#}").lines().map(json_line).collect()
}

/// JSON's own escaping leaves DEL, the C1 controls and the bidirectional overrides as they are. They can stand only
/// inside strings, where `\uXXXX` means the same.
fn json_line(line: &str) -> String {
    term::escape_with(line, |c| format!("\\u{:04x}", c as u32)) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_hold_no_raw_controls_and_read_back_equal() {
        let value = serde_json::json!({"k\u{9b}": "\x1b\x7f\u{85}\u{202e}\n"});
        for text in [json(&value), chancery_proto::to_yaml(&value)] {
            assert!(!text.contains(|c| c != '\n' && term::is_unprintable(c)), "{text:?}");
            assert_eq!(chancery_proto::read_value(text.as_bytes()).unwrap(), value);
        }
    }
}
