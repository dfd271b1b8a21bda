//! JSON values as YAML.
//!
//! The output goes to terminals. General YAML libraries print bidirectional overrides raw, so this one is our own.

use serde_json::Value;

use super::node::{Scalar, Style};

/// YAML allows no longer key on the same line as its value.
const MAX_SIMPLE_KEY: usize = 1000;

/// Block-style YAML. A string is quoted unless every YAML dialect, Envoy's too, takes it for a string.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value, 0);
    out
}

/// Continues the current line, which is already indented, and ends with a line feed.
fn write_value(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_value(out, item, indent + 2);
            }
        }
        Value::Object(members) if !members.is_empty() => {
            for (index, (key, member)) in members.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_member(out, key, member, indent);
            }
        }
        Value::String(text) if can_be_block(text) && indent > 0 => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                pad(out, if line.is_empty() { 0 } else { indent });
                out.push_str(line);
                out.push('\n');
            }
        }
        Value::String(text) => {
            write_string(out, text);
            out.push('\n');
        }
        // A float is written without an exponent, which YAML dialects disagree on.
        Value::Number(number) if number.is_f64() => {
            let number = number.as_f64().unwrap_or_default();
            let point = if number.fract() == 0.0 && number.abs() < 1e15 { ".0" } else { "" };
            *out += &format!("{number}{point}\n");
        }
        _ => *out += &format!("{value}\n"),
    }
}

fn write_member(out: &mut String, key: &str, value: &Value, indent: usize) {
    let start = out.len();
    write_string(out, key);
    if out.len() - start > MAX_SIMPLE_KEY {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(out, indent);
    }
    out.push(':');
    let below = match value {
        Value::Array(items) if !items.is_empty() => Some(indent),
        Value::Object(members) if !members.is_empty() => Some(indent + 2),
        _ => None,
    };
    out.push(if below.is_some() { '\n' } else { ' ' });
    pad(out, below.unwrap_or(0));
    write_value(out, value, below.unwrap_or(indent + 2));
}

fn pad(out: &mut String, spaces: usize) {
    out.extend(std::iter::repeat_n(' ', spaces));
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{a0}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether `text` has several lines that a literal block preserves without indentation or chomping indicators.
fn can_be_block(text: &str) -> bool {
    text.trim_end().contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.chars().any(|c| c != '\n' && needs_escape(c))
        && !text.lines().any(|line| line.ends_with(' '))
}

fn can_be_plain(text: &str) -> bool {
    let is_duration = text
        .strip_suffix('s')
        .is_some_and(|number| number.chars().all(|c| c.is_ascii_digit() || c == '.'));
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/' || c == '_')
        || (text.starts_with(|c: char| c.is_ascii_digit()) && is_duration)
        || text.parse::<std::net::Ipv4Addr>().is_ok();
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-./ ".contains(c);
    starts_well
        && text.chars().all(is_safe)
        && !text.ends_with(' ')
        && matches!(Scalar::of(text, Style::Plain), Scalar::Text(_))
}

fn write_string(out: &mut String, text: &str) {
    if can_be_plain(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if needs_escape(c) => *out += &format!("\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}
