//! YAML to the tree, with anchors, merge keys and Envoy's `!ignore`. It does not recurse.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, Tag};

use super::limits::{self, Size};
use super::node::drop_duplicates;
use super::{Budget, Content, Member, Node, Parsed, Style};
use crate::problem::{Class, Problems, quote};

/// The scanner holds every token of a `[...]` or `{...}` before it yields the first event, out of reach of the
/// node budget. So it may read only this much punctuation between two events.
const MAX_LOOKAHEAD: usize = 1_000_000;

pub(super) const NBSP: char = '\u{a0}';

fn may_start_token(c: char) -> bool {
    matches!(
        c,
        ',' | ':' | '[' | ']' | '{' | '}' | '?' | '&' | '*' | '!' | '"' | '\'' | '#' | '-' | '%'
    )
}

pub(super) fn parse(
    text: &str,
    first_line: u32,
    budget: &mut Budget,
    parsed: &mut Parsed,
) -> Result<(), Problems> {
    let mut builder =
        Builder { text, first_line, budget, parsed, open: Vec::new(), anchors: HashMap::new() };
    if text.len() <= MAX_LOOKAHEAD {
        return Parser::new_from_str(text).try_for_each(|event| builder.take(event));
    }
    let ahead = Cell::new(0);
    let metered = text.chars().take_while(|&c| {
        ahead.set(ahead.get() + usize::from(may_start_token(c)));
        ahead.get() <= MAX_LOOKAHEAD
    });
    for event in Parser::new_from_iter(metered) {
        if ahead.replace(0) > MAX_LOOKAHEAD {
            let line = builder
                .open
                .last()
                .map_or(first_line, |open| open.key.as_ref().map_or(open.line, |key| key.line));
            let message = format!(
                "one YAML scalar or bracketed collection holds more than {MAX_LOOKAHEAD} punctuation marks; \
                 use block style, or strict JSON for the whole document"
            );
            return Err(Problems::at(Class::TooLarge, line, message));
        }
        builder.take(event)?;
    }
    Ok(())
}

struct Builder<'a> {
    text: &'a str,
    first_line: u32,
    budget: &'a mut Budget,
    parsed: &'a mut Parsed,
    open: Vec<Open>,
    anchors: HashMap<usize, Anchored>,
}

#[derive(Clone)]
struct Anchored {
    node: Node,
    size: Size,
    /// Levels of collections in it.
    height: usize,
}

/// A collection that has not ended yet.
#[derive(Default)]
struct Open {
    line: u32,
    anchor: usize,
    is_map: bool,
    /// The budget's reading when it began.
    before: Size,
    child_height: usize,
    items: Vec<Node>,
    members: Vec<Member>,
    /// The mappings that `<<` names.
    merged: Vec<Rc<[Member]>>,
    /// A key that waits for its value.
    key: Option<Key>,
}

struct Key {
    text: Rc<str>,
    line: u32,
    merges: bool,
    ignored: bool,
}

impl Builder<'_> {
    fn line(&self, relative: usize) -> u32 {
        self.first_line + relative.saturating_sub(1) as u32
    }

    fn take(&mut self, event: Result<(Event<'_>, Span), ScanError>) -> Result<(), Problems> {
        let (event, span) = event.map_err(|error| self.syntax_error(&error))?;
        let line = self.line(span.start.line());
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.budget.add_node(text.len(), line)?;
                if style == ScalarStyle::Plain && has_misplaced_nbsp(&text) {
                    let lines = self.text.lines().zip(self.first_line..);
                    let mut lines = lines.skip(span.start.line().saturating_sub(1));
                    let found = lines.find(|(text, _)| text.contains(NBSP));
                    return Err(misplaced_nbsp(found.map_or(line, |(_, line)| line)));
                }
                let tag = tag.as_deref();
                let ignored = tag.is_some_and(|tag| tag.handle == "!" && tag.suffix == "ignore");
                let style =
                    if ignored { Style::Quoted } else { scalar_style(style, tag, &text, line)? };
                let size = Size { nodes: 1, bytes: text.len() as u64 };
                let node = Node { line, content: Content::Scalar(Rc::from(&*text), style) };
                self.finish(Anchored { node, size, height: 0 }, anchor, ignored)
            }
            Event::Alias(anchor) => {
                let inside = || {
                    Problems::at(Class::Unreadable, line, "an alias stands inside its own anchor")
                };
                let anchored = self.anchors.get(&anchor).cloned().ok_or_else(inside)?;
                self.budget.add_alias(anchored.size, line)?;
                limits::check_nesting(self.open.len() + anchored.height, line)?;
                self.finish(anchored, 0, false)
            }
            Event::SequenceStart(anchor, _) => self.begin(line, anchor, false),
            Event::MappingStart(anchor, _) => self.begin(line, anchor, true),
            Event::SequenceEnd | Event::MappingEnd => self.end(),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, line: u32, anchor: usize, is_map: bool) -> Result<(), Problems> {
        self.open.push(Open {
            line,
            anchor,
            is_map,
            before: self.budget.expanded,
            ..Open::default()
        });
        limits::check_nesting(self.open.len(), line)?;
        self.budget.add_node(0, line)
    }

    fn end(&mut self) -> Result<(), Problems> {
        let Some(mut open) = self.open.pop() else { return Ok(()) };
        let content = if open.is_map {
            drop_duplicates(&mut open.members, &mut self.parsed.replaced);
            Content::Map(merge(open.members, &open.merged).into())
        } else {
            Content::List(open.items.into())
        };
        let now = self.budget.expanded;
        let size =
            Size { nodes: now.nodes - open.before.nodes, bytes: now.bytes - open.before.bytes };
        let node = Node { line: open.line, content };
        self.finish(Anchored { node, size, height: open.child_height + 1 }, open.anchor, false)
    }

    /// Hands a complete node to the collection that holds it.
    fn finish(&mut self, done: Anchored, anchor: usize, ignored: bool) -> Result<(), Problems> {
        if anchor != 0 {
            self.anchors.insert(anchor, done.clone());
        }
        let node = done.node;
        let Some(parent) = self.open.last_mut() else {
            self.parsed.documents.push(node);
            return Ok(());
        };
        parent.child_height = parent.child_height.max(done.height);
        if !parent.is_map {
            parent.items.push(node);
            return Ok(());
        }
        match parent.key.take() {
            None => {
                let Content::Scalar(text, style) = node.content else {
                    let message = "a key must be a string; is this a template whose {{ }} were not filled in?";
                    return Err(Problems::at(Class::Unreadable, node.line, message));
                };
                let merges = style == Style::Plain && &*text == "<<";
                parent.key = Some(Key { text, line: node.line, merges, ignored });
            }
            Some(Key { ignored: true, .. }) => {}
            Some(Key { merges: true, line, .. }) => {
                for source in node.items() {
                    let Content::Map(members) = &source.content else {
                        let message =
                            format!("<< merges mappings, but found {}", source.describe());
                        return Err(Problems::at(Class::Unreadable, line, message));
                    };
                    parent.merged.push(members.clone());
                }
            }
            Some(key) => parent.members.push(Member { key: key.text, line: key.line, value: node }),
        }
        Ok(())
    }

    fn syntax_error(&self, error: &ScanError) -> Problems {
        let (marker, cause) = (error.marker(), error.info());
        let line = self.line(marker.line());
        if cause.contains("recursion limit") {
            return limits::too_deep(line);
        }
        let index = marker.line().saturating_sub(1);
        let source = self.text.lines().nth(index).unwrap_or_default();
        // A non-breaking space makes a scalar run on, so the scanner notices it only at the next key.
        let mut suspect = None;
        for (at, text) in self.text.lines().enumerate().take(index + 1) {
            if has_misplaced_nbsp(text.trim_ascii()) {
                suspect = suspect.or(Some(at));
            } else if at < index && (text.contains(": ") || text.ends_with(':')) {
                suspect = None;
            }
        }
        if let Some(at) = suspect {
            return misplaced_nbsp(self.line(at + 1));
        }
        let fix = likely_fix(source);
        Problems::at(
            Class::Unreadable,
            line,
            format!("not valid YAML: {cause} (column {}){fix}", marker.col() + 1),
        )
    }
}

/// Whether a non-breaking space stands where YAML needs a space, or at an end, where nobody sees it. Between the
/// words of a value it is text.
fn has_misplaced_nbsp(text: &str) -> bool {
    text.match_indices(NBSP).any(|(at, nbsp)| {
        let (before, after) = (&text[..at], &text[at + nbsp.len()..]);
        matches!(before, "" | "-" | "- " | "?" | "---")
            || before.trim_end_matches(' ').ends_with([':', ',', '[', '{'])
            || after.is_empty()
            || after.trim_start_matches(' ').starts_with(['#', ',', ']', '}'])
    })
}

pub(super) fn misplaced_nbsp(line: u32) -> Problems {
    let message =
        "a non-breaking space (U+00A0) stands here; replace it with a space, or quote the value";
    Problems::at(Class::Unreadable, line, message)
}

fn likely_fix(line: &str) -> &'static str {
    let content = line.trim_start();
    if line[..line.len() - content.len()].contains('\t') {
        "; indent with spaces, not tabs"
    } else if content.starts_with("```") {
        "; remove the Markdown fence"
    } else if content.trim_start_matches([' ', '-', '{']).starts_with("@type") {
        "; write \"@type\" in quotes"
    } else if content.contains("- *") || content.contains("[*") {
        "; a value that starts with * needs quotes, unless it is an alias"
    } else {
        ""
    }
}

fn scalar_style(
    written: ScalarStyle,
    tag: Option<&Tag>,
    text: &str,
    line: u32,
) -> Result<Style, Problems> {
    let Some(tag) = tag else {
        return Ok(if written == ScalarStyle::Plain { Style::Plain } else { Style::Quoted });
    };
    match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
        (true, "int" | "float") => Ok(Style::Number),
        (true, "bool" | "null" | "merge") => Ok(Style::Plain),
        (true, _) | (false, "" | "!") => Ok(Style::Quoted),
        // More likely a password than a tag, so it is not repeated.
        _ if text.is_empty() => Err(Problems::at(
            Class::Unreadable,
            line,
            "a YAML tag without a value; a value that starts with ! needs quotes",
        )),
        // Such a tag asks another tool to put something here. Taking its argument for the value would be a misread.
        _ => Err(Problems::at(
            Class::Unreadable,
            line,
            format!("unknown YAML tag {}", quote(&tag.to_string())),
        )),
    }
}

/// A mapping's own keys win, then those of earlier sources. Own keys go last, so that they also win over the
/// same field in another spelling.
fn merge(own: Vec<Member>, sources: &[Rc<[Member]>]) -> Vec<Member> {
    if sources.is_empty() {
        return own;
    }
    let mut seen: HashSet<&str> = own.iter().map(|member| &*member.key).collect();
    let inherited =
        sources.iter().flat_map(|source| source.iter()).filter(|member| seen.insert(&member.key));
    let mut members: Vec<Member> = inherited.cloned().collect();
    members.extend(own);
    members
}
