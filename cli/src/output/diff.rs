//! A diff as people read it.

use serde_json::Value;

use crate::output::{cell, items, number};
use crate::term::{Colour, Page, count};

/// Values up to this long stay on the line of their field.
const INLINE: usize = 60;

/// Adds each change, field by field, and then what the changes mean for the proxies.
pub fn show(page: &mut Page, diff: &Value, proxies: &Value) {
    list(page, diff);
    consequences(page, diff, proxies);
}

pub fn list(page: &mut Page, diff: &Value) {
    for change in items(&diff["changes"]) {
        let (sign, colour) = match change["action"].as_str() {
            Some("added") => ('+', Colour::Green),
            Some("removed") => ('-', Colour::Red),
            _ => ('~', Colour::Yellow),
        };
        page.coloured_line(
            &format!("{sign} {} {}", cell(&change["type"]), cell(&change["name"])),
            colour,
        );
        for field in items(&change["fields"]) {
            show_field(page, field);
        }
        if change["truncated"] == true {
            page.line("    (more fields differ)");
        }
    }
    if let omitted @ 1.. = number(&diff["omitted"]) {
        page.line(&format!("(and {}, not counted below)", count(omitted, "more resource")));
    }
}

fn consequences(page: &mut Page, diff: &Value, proxies: &Value) {
    let changes = items(&diff["changes"]);
    if !changes.is_empty() {
        page.line("");
    }
    let tally = |action: &str| changes.iter().filter(|change| change["action"] == action).count();
    page.line(&format!(
        "{} added, {} changed, {} removed; {} affected",
        tally("added"),
        tally("changed"),
        tally("removed"),
        count(number(proxies), "proxy"),
    ));
    match items(&diff["draining_listeners"]) {
        [] => page.line("No listener will drain"),
        listeners => {
            let names: Vec<String> = listeners.iter().map(cell).collect();
            page.coloured_line(
                &format!("Listeners that will drain: {}", names.join(", ")),
                Colour::Yellow,
            );
        }
    }
    rebound(page, diff);
}

fn rebound(page: &mut Page, diff: &Value) {
    let names: Vec<String> = items(&diff["rebound_listeners"]).iter().map(cell).collect();
    if !names.is_empty() {
        let names = names.join(", ");
        let line = format!(
            "Listeners whose sockets are rebound, which may reset new connections: {names}"
        );
        page.coloured_line(&line, Colour::Red);
    }
}

pub fn show_field(page: &mut Page, field: &Value) {
    page.line(&format!("    {}", cell(&field["path"])));
    for (side, sign, colour) in [("old", '-', Colour::Red), ("new", '+', Colour::Green)] {
        let Some(value) = field.get(side).filter(|value| !value.is_null()) else { continue };
        let inline = value.to_string();
        let is_nested = value.is_object() || value.is_array();
        let text = if is_nested && inline.len() > INLINE {
            chancery_proto::to_yaml(value)
        } else {
            inline
        };
        for line in text.lines() {
            page.coloured_line(&format!("      {sign} {line}"), colour);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn shows_fields_proxies_and_drains() {
        let diff = json!({
            "changes": [
                {"type": "cluster", "name": "new\x1b", "action": "added", "fields": []},
                {"type": "listener", "name": "web", "action": "changed", "fields": [
                    {"path": "stat_prefix", "old": "a", "new": "b"},
                    {"path": "metadata", "new": {"k": 1}},
                ]},
            ],
            "draining_listeners": ["web"],
            "rebound_listeners": ["web"],
        });
        let mut page = Page::new();
        show(&mut page, &diff, &json!(1));
        let expected = r#"+ cluster new\u{1b}
~ listener web
    stat_prefix
      - "a"
      + "b"
    metadata
      + {"k":1}

1 added, 1 changed, 0 removed; 1 proxy affected
Listeners that will drain: web
Listeners whose sockets are rebound, which may reset new connections: web
"#;
        assert_eq!(page.text(), expected);
    }
}
