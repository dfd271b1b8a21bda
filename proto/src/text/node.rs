//! The tree, and what its scalars mean.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::Value;

use crate::problem::quote;

/// A value and its line. Cloning is cheap, so an alias shares its anchor's tree.
#[derive(Clone, Debug)]
pub struct Node {
    pub line: u32,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Scalar(Rc<str>, Style),
    List(Rc<[Node]>),
    /// Keys are distinct.
    Map(Rc<[Member]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Unquoted: its spelling decides its type.
    Plain,
    Quoted,
    /// A JSON number, or one tagged as such.
    Number,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub key: Rc<str>,
    pub line: u32,
    pub value: Node,
}

/// A scalar, typed as Envoy's loader types it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i128),
    /// Anything else. Unquoted decimals are here too, because Envoy takes them for strings and numbers alike.
    Text(&'a str),
    Float(f64),
}

impl<'a> Scalar<'a> {
    pub fn of(text: &'a str, style: Style) -> Scalar<'a> {
        const TRUE: &[&str] =
            &["true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON", "y", "Y"];
        const FALSE: &[&str] =
            &["false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF", "n", "N"];
        match style {
            Style::Quoted => Scalar::Text(text),
            _ if let Some(value) = integer(text) => Scalar::Int(value),
            Style::Number => text.parse().map_or(Scalar::Text(text), Scalar::Float),
            Style::Plain if is_null(text) => Scalar::Null,
            Style::Plain if TRUE.contains(&text) => Scalar::Bool(true),
            Style::Plain if FALSE.contains(&text) => Scalar::Bool(false),
            Style::Plain => Scalar::Text(text),
        }
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Decimal, `0x` hexadecimal, or octal with a leading zero.
fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&unsigned[2..], 16),
        [b'0', ..] => (unsigned, 8),
        [b'1'..=b'9', ..] => (unsigned, 10),
        _ => return None,
    };
    let magnitude =
        i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

impl Node {
    pub fn string(text: &str, line: u32) -> Node {
        Node { line, content: Content::Scalar(text.into(), Style::Quoted) }
    }

    pub fn map(members: impl IntoIterator<Item = Member>, line: u32) -> Node {
        Node { line, content: Content::Map(members.into_iter().collect()) }
    }

    pub fn scalar(&self) -> Option<Scalar<'_>> {
        let Content::Scalar(text, style) = &self.content else { return None };
        Some(Scalar::of(text, *style))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(text, Style::Plain) if is_null(text))
    }

    /// A scalar other than null, as it was written.
    pub fn text(&self) -> Option<&str> {
        let Content::Scalar(text, _) = &self.content else { return None };
        (!self.is_null()).then_some(text)
    }

    pub fn members(&self) -> Option<&[Member]> {
        if let Content::Map(members) = &self.content { Some(members) } else { None }
    }

    /// The value of a key, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let member = self.members()?.iter().find(|member| &*member.key == key)?;
        (!member.value.is_null()).then_some(&member.value)
    }

    /// A list's items. As in Envoy, null stands for an empty list and any other value for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Describes the node, for a message such as "expected a string, found ...".
    pub fn describe(&self) -> String {
        match &self.content {
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a mapping".to_owned(),
            Content::Scalar(..) => self.text().map_or("nothing".to_owned(), quote),
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::List(items) => items.iter().map(Node::to_json).collect(),
            Content::Map(members) => {
                members.iter().map(|member| (&*member.key, member.value.to_json())).collect()
            }
            Content::Scalar(text, style) => match Scalar::of(text, *style) {
                Scalar::Null => Value::Null,
                Scalar::Bool(value) => value.into(),
                Scalar::Int(value) => serde_json::Number::from_i128(value)
                    .map_or((value as f64).into(), Value::Number),
                Scalar::Float(value) => value.into(),
                Scalar::Text(text) => match text.parse::<f64>() {
                    Ok(value) if *style == Style::Plain && value.is_finite() => value.into(),
                    _ => text.into(),
                },
            },
        }
    }
}

impl Member {
    pub fn new(key: &str, value: Node) -> Member {
        Member { key: key.into(), line: value.line, value }
    }
}

/// Keeps the last value of each key, as Envoy does, and adds the first few dropped members to `replaced`.
pub(super) fn drop_duplicates(members: &mut Vec<Member>, replaced: &mut Vec<Member>) {
    const SMALL: usize = 12;
    const MAX_NOTED: usize = 20;
    let repeats =
        |index: usize| members[..index].iter().any(|earlier| earlier.key == members[index].key);
    if members.len() <= SMALL && !(1..members.len()).any(repeats) {
        return;
    }
    let mut seen = HashSet::new();
    members.reverse();
    members.retain(|member| {
        let last = seen.insert(member.key.clone());
        if !last && replaced.len() < MAX_NOTED {
            replaced.push(member.clone());
        }
        last
    });
    members.reverse();
}

/// What one file holds.
#[derive(Default)]
pub struct Parsed {
    /// The documents that are not empty.
    pub documents: Vec<Node>,
    /// The first few keys that a later one of the same name replaced.
    pub replaced: Vec<Member>,
}
