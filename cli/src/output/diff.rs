//! A diff as people read it.

use chancery_proto::{Action, Diff};
use serde_json::Value;

use crate::term::{Colour, Page, count};

/// An object or a list up to this long is shown as one line of JSON, and a longer one as YAML.
const MAX_INLINE_BYTES: usize = 60;

/// Adds each change, field by field, and then what the changes mean for the proxies.
pub fn show(page: &mut Page, diff: &Diff, proxies: usize) {
    show_changes(page, diff);
    if !diff.changes.is_empty() {
        page.line("");
    }
    let tally = |action| diff.changes.iter().filter(|change| change.action == action).count();
    let [added, changed, removed] = [Action::Added, Action::Changed, Action::Removed].map(tally);
    let proxies = count(proxies, "proxy");
    page.line(&format!("{added} added, {changed} changed, {removed} removed; {proxies} affected"));
    if diff.draining_listeners.is_empty() {
        page.line("No listener will drain");
    }
    show_drains(page, diff);
}

pub fn show_drains(page: &mut Page, diff: &Diff) {
    if !diff.draining_listeners.is_empty() {
        let names = diff.draining_listeners.join(", ");
        page.coloured_line(&format!("Listeners that will drain: {names}"), Colour::Yellow);
    }
    if !diff.rebound_listeners.is_empty() {
        let names = diff.rebound_listeners.join(", ");
        let label = "Listeners whose sockets are rebound, which may reset new connections";
        page.coloured_line(&format!("{label}: {names}"), Colour::Red);
    }
}

pub fn show_changes(page: &mut Page, diff: &Diff) {
    for change in &diff.changes {
        show_heading(page, change.action, &format!("{} {}", change.kind, change.name));
        for field in &change.fields {
            show_field(page, &field.path, field.old.as_ref(), field.new.as_ref());
        }
        if change.truncated {
            page.line("    (more fields differ)");
        }
    }
    if diff.omitted > 0 {
        page.line(&format!("(and {}, not counted below)", count(diff.omitted, "more resource")));
    }
}

pub fn show_heading(page: &mut Page, action: Action, subject: &str) {
    let (sign, colour) = match action {
        Action::Added => ('+', Colour::Green),
        Action::Removed => ('-', Colour::Red),
        Action::Changed => ('~', Colour::Yellow),
    };
    page.coloured_line(&format!("{sign} {subject}"), colour);
}

pub fn show_field(page: &mut Page, path: &str, old: Option<&Value>, new: Option<&Value>) {
    page.line(&format!("    {path}"));
    for (value, sign, colour) in [(old, '-', Colour::Red), (new, '+', Colour::Green)] {
        let Some(value) = value.filter(|value| !value.is_null()) else { continue };
        let inline = value.to_string();
        let is_long = (value.is_object() || value.is_array()) && inline.len() > MAX_INLINE_BYTES;
        let text = if is_long { chancery_proto::to_yaml(value) } else { inline };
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
        show(&mut page, &serde_json::from_value(diff).unwrap(), 1);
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
