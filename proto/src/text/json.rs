//! JSON to the tree.
//!
//! serde_json gives no positions, but it borrows strings from the input, and a string's address tells its line. Every
//! other value takes the line of the string before it, which is normally its key.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::encoding::{NBSP, nbsp_error};
use super::limits::{self, Budget};
use super::node::{Content, Member, Node, Parsed, Style, drop_duplicates};
use crate::problem::Problems;

pub(super) enum Failure {
    /// The text is not JSON, but may be YAML.
    NotJson(Problems),
    Refused(Problems),
}

pub(super) fn parse(
    text: &str,
    first_line: u32,
    budget: &mut Budget,
    parsed: &mut Parsed,
) -> Result<(), Failure> {
    let mut builder =
        Builder { rest: text, line: first_line, depth: 0, budget, parsed, limit_error: None };
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let node = (&mut builder).deserialize(&mut deserializer);
    let node = node.and_then(|node| deserializer.end().map(|()| node));
    if let Some(error) = builder.limit_error {
        return Err(Failure::Refused(error));
    }
    parsed.documents.push(node.map_err(|error| syntax_error(text, first_line, &error))?);
    Ok(())
}

fn syntax_error(text: &str, first_line: u32, error: &serde_json::Error) -> Failure {
    let (index, column) = (error.line().saturating_sub(1), error.column());
    let (line, source) = (first_line + index as u32, text.lines().nth(index).unwrap_or_default());
    let problem = |message: &str| Problems::unreadable(line, message);
    let rest = source.get(column.saturating_sub(1)..).unwrap_or_default();
    // YAML would take such a comment for part of the next key.
    if rest.starts_with("//") || rest.starts_with("/*") {
        return Failure::Refused(problem("JSON has no comments; remove this one, or write YAML"));
    }
    if rest.starts_with(NBSP) {
        return Failure::Refused(nbsp_error(line));
    }
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    Failure::NotJson(problem(&format!("not valid JSON: {cause} (column {column})")))
}

struct Builder<'a> {
    /// The input from the last borrowed string on. It starts on `line`.
    rest: &'a str,
    line: u32,
    depth: usize,
    budget: &'a mut Budget,
    parsed: &'a mut Parsed,
    /// The limit that stopped the parser, which serde's error cannot carry.
    limit_error: Option<Problems>,
}

impl Builder<'_> {
    fn count_node<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        let counted = self.budget.add_node(bytes, self.line);
        counted.and(limits::check_nesting(self.depth, self.line)).map_err(|limit_error| {
            self.limit_error = Some(limit_error);
            E::custom("over a limit")
        })
    }

    fn scalar<E: de::Error>(&mut self, text: &str, style: Style) -> Result<Node, E> {
        self.count_node(text.len())?;
        Ok(Node { line: self.line, content: Content::Scalar(text.into(), style) })
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.scalar("null", Style::Plain)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.scalar(if value { "true" } else { "false" }, Style::Plain)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.scalar(&value.to_string(), Style::Number)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.scalar(&value.to_string(), Style::Number)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.scalar(&format!("{value:?}"), Style::Number)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.scalar(text, Style::Quoted)
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Node, E> {
        let offset = text.as_ptr().addr().wrapping_sub(self.rest.as_ptr().addr());
        if let Some((passed, rest)) = self.rest.split_at_checked(offset) {
            self.line += passed.matches('\n').count() as u32;
            self.rest = rest;
        }
        self.scalar(text, Style::Quoted)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        self.depth += 1;
        self.count_node(0)?;
        let (line, mut items) = (self.line, Vec::new());
        while let Some(item) = access.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(Node { line, content: Content::List(items.into()) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        self.depth += 1;
        self.count_node(0)?;
        let mut members = Vec::new();
        while let Some(Node { line, content: Content::Scalar(key, _) }) =
            access.next_key_seed(&mut *self)?
        {
            members.push(Member { key, line, value: access.next_value_seed(&mut *self)? });
        }
        self.depth -= 1;
        let line = members.first().map_or(self.line, |first| first.line);
        drop_duplicates(&mut members, &mut self.parsed.replaced);
        Ok(Node::map(members, line))
    }
}
