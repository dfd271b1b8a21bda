//! JSON to the tree.
//!
//! serde_json gives no positions, but it lends strings out of the input, and a string's address tells its line.
//! Every other value takes the line of the string before it, which is normally its key.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::node::drop_duplicates;
use super::yaml::{NBSP, misplaced_nbsp};
use super::{Budget, Content, Member, Node, Parsed, Style, limits};
use crate::problem::{Class, Problems};

pub(super) enum Failure {
    /// It may still be YAML.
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
        Builder { unseen: text, line: first_line, depth: 0, budget, parsed, refusal: None };
    let mut deserializer = serde_json::Deserializer::from_str(text);
    match (&mut builder)
        .deserialize(&mut deserializer)
        .and_then(|node| deserializer.end().map(|()| node))
    {
        Ok(node) => {
            parsed.documents.push(node);
            Ok(())
        }
        Err(error) => Err(builder
            .refusal
            .map_or_else(|| syntax_error(text, first_line, &error), Failure::Refused)),
    }
}

fn syntax_error(text: &str, first_line: u32, error: &serde_json::Error) -> Failure {
    let (index, column) = (error.line().saturating_sub(1), error.column());
    let problem =
        |message: &str| Problems::at(Class::Unreadable, first_line + index as u32, message);
    let rest = text
        .lines()
        .nth(index)
        .and_then(|line| line.get(column.saturating_sub(1)..))
        .unwrap_or_default();
    // YAML would take such a comment for part of the next key.
    if rest.starts_with("//") || rest.starts_with("/*") {
        return Failure::Refused(problem("JSON has no comments; remove this one, or write YAML"));
    }
    if rest.starts_with(NBSP) {
        return Failure::Refused(misplaced_nbsp(first_line + index as u32));
    }
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    Failure::NotJson(problem(&format!("not valid JSON: {cause} (column {column})")))
}

struct Builder<'a> {
    /// The input from the last lent string on. It starts on `line`.
    unseen: &'a str,
    line: u32,
    depth: usize,
    budget: &'a mut Budget,
    parsed: &'a mut Parsed,
    /// The limit that stopped the parser, which serde's error cannot carry.
    refusal: Option<Problems>,
}

impl Builder<'_> {
    fn admit<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        let admitted = self
            .budget
            .add_node(bytes, self.line)
            .and(limits::check_nesting(self.depth, self.line));
        admitted.map_err(|refusal| {
            self.refusal = Some(refusal);
            E::custom("over a limit")
        })
    }

    fn scalar<E: de::Error>(&mut self, text: &str, style: Style) -> Result<Node, E> {
        self.admit(text.len())?;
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
        let offset = text.as_ptr().addr().wrapping_sub(self.unseen.as_ptr().addr());
        if let Some((passed, unseen)) = self.unseen.split_at_checked(offset) {
            self.line += passed.matches('\n').count() as u32;
            self.unseen = unseen;
        }
        self.scalar(text, Style::Quoted)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        self.depth += 1;
        self.admit(0)?;
        let (line, mut items) = (self.line, Vec::new());
        while let Some(item) = access.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(Node { line, content: Content::List(items.into()) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        self.depth += 1;
        self.admit(0)?;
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
