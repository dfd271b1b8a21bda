//! YAML to the tree, with anchors, merge keys and Envoy's `!ignore`. It does not recurse.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, Tag};

use super::encoding::{NBSP, has_misplaced_nbsp, nbsp_error};
use super::limits::{self, Budget, Size};
use super::node::{Content, Member, Node, Parsed, Style, drop_duplicates};
use crate::problem::{Class, Problems, quote};

/// The scanner buffers every token of a `[...]` or `{...}` before it yields the first event, where the node budget
/// cannot limit it. So it may read only this much punctuation between two events.
const MAX_LOOKAHEAD: usize = 1_000_000;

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
        return Parser::new_from_str(text).try_for_each(|event| builder.on_event(event));
    }
    let ahead = Cell::new(0);
    let metered = text.chars().take_while(|&c| {
        ahead.set(ahead.get() + usize::from(may_start_token(c)));
        ahead.get() <= MAX_LOOKAHEAD
    });
    for event in Parser::new_from_iter(metered) {
        if ahead.replace(0) > MAX_LOOKAHEAD {
            let open = builder.open.last();
            let line =
                open.map_or(first_line, |open| open.key.as_ref().map_or(open.line, |key| key.line));
            let message = format!(
                "one YAML scalar or bracketed collection holds more than {MAX_LOOKAHEAD} punctuation marks; \
                 use block style, or strict JSON for the whole document"
            );
            return Err(Problems::at(Class::TooLarge, line, message));
        }
        builder.on_event(event)?;
    }
    Ok(())
}

struct Builder<'a> {
    text: &'a str,
    first_line: u32,
    budget: &'a mut Budget,
    parsed: &'a mut Parsed,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Subtree>,
}

#[derive(Clone)]
struct Subtree {
    node: Node,
    size: Size,
    /// Levels of collections in it.
    height: usize,
}

/// A collection that has not ended yet.
#[derive(Default)]
struct OpenCollection {
    line: u32,
    anchor: usize,
    is_map: bool,
    /// The size of the input when the collection began.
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

    fn on_event(&mut self, event: Result<(Event<'_>, Span), ScanError>) -> Result<(), Problems> {
        let (event, span) = event.map_err(|error| self.syntax_error(&error))?;
        let line = self.line(span.start.line());
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.budget.add_node(text.len(), line)?;
                if style == ScalarStyle::Plain && has_misplaced_nbsp(&text) {
                    let lines = self.text.lines().zip(self.first_line..);
                    let mut lines = lines.skip(span.start.line().saturating_sub(1));
                    let found = lines.find(|(text, _)| text.contains(NBSP));
                    return Err(nbsp_error(found.map_or(line, |(_, line)| line)));
                }
                let tag = tag.as_deref();
                let ignored = tag.is_some_and(|tag| tag.handle == "!" && tag.suffix == "ignore");
                let style = match tag {
                    _ if ignored => Style::Quoted,
                    Some(tag) => tagged_style(tag, &text)
                        .map_err(|error| Problems::unreadable(line, error))?,
                    None if style == ScalarStyle::Plain => Style::Plain,
                    None => Style::Quoted,
                };
                let size = Size { nodes: 1, bytes: text.len() as u64 };
                let node = Node { line, content: Content::Scalar(Rc::from(&*text), style) };
                self.finish(Subtree { node, size, height: 0 }, anchor, ignored)
            }
            Event::Alias(anchor) => {
                let inside = || Problems::unreadable(line, "an alias stands inside its own anchor");
                let subtree = self.anchors.get(&anchor).cloned().ok_or_else(inside)?;
                self.budget.add_alias(subtree.size, line)?;
                limits::check_nesting(self.open.len() + subtree.height, line)?;
                self.finish(subtree, 0, false)
            }
            Event::SequenceStart(anchor, _) => self.begin(line, anchor, false),
            Event::MappingStart(anchor, _) => self.begin(line, anchor, true),
            Event::SequenceEnd | Event::MappingEnd => self.end(),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, line: u32, anchor: usize, is_map: bool) -> Result<(), Problems> {
        let before = self.budget.expanded;
        self.open.push(OpenCollection { line, anchor, is_map, before, ..Default::default() });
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
        self.finish(Subtree { node, size, height: open.child_height + 1 }, open.anchor, false)
    }

    /// Hands a complete node to the collection that holds it.
    fn finish(&mut self, done: Subtree, anchor: usize, ignored: bool) -> Result<(), Problems> {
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
                    return Err(Problems::unreadable(node.line, message));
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
                        return Err(Problems::unreadable(line, message));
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
        let mut nbsp_line = None;
        for (at, text) in self.text.lines().enumerate().take(index + 1) {
            if has_misplaced_nbsp(text.trim_ascii()) {
                nbsp_line = nbsp_line.or(Some(at));
            } else if at < index && (text.contains(": ") || text.ends_with(':')) {
                nbsp_line = None;
            }
        }
        if let Some(at) = nbsp_line {
            return nbsp_error(self.line(at + 1));
        }
        let (column, fix) = (marker.col() + 1, likely_fix(source));
        Problems::unreadable(line, format!("not valid YAML: {cause} (column {column}){fix}"))
    }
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

fn tagged_style(tag: &Tag, text: &str) -> Result<Style, String> {
    match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
        (true, "int" | "float") => Ok(Style::Number),
        (true, "bool" | "null" | "merge") => Ok(Style::Plain),
        (true, _) | (false, "" | "!") => Ok(Style::Quoted),
        // This is more likely a password than a tag, so it is not quoted.
        _ if text.is_empty() => {
            Err("a YAML tag without a value; a value that starts with ! needs quotes".to_owned())
        }
        // A tag such as `!include` is meant for another tool, and its argument is not the value.
        _ => Err(format!("unknown YAML tag {}", quote(&tag.to_string()))),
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
