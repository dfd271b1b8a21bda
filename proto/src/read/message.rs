//! The text tree to a typed message.
//!
//! A fault is reported and its value left out, so that one pass finds every fault and later checks still have
//! the rest to look at.

use std::collections::BTreeMap;

use super::{Entry, MAX_DEPTH, Message, Path, Step, Value, scalar};
use crate::problem::{Class, Report, Subject, quote};
use crate::redact::holds_key;
use crate::schema::{Field, FieldType, MessageType, Rules, Schema, Shape};
use crate::suggest;
use crate::text::{Content, Member, Node};

/// One resource is in memory as a whole while it is read, at about 150 bytes a value.
const MAX_VALUES: usize = 2_000_000;
const NOT_SHOWN: &str = " (what was found may be secret, and is not shown)";

/// Where fields of Envoy's v2 API went, for those that old tutorials are full of.
const REPLACED_FIELDS: &[(&str, &str)] = &[
    ("config", "typed_config"),
    ("hosts", "load_assignment"),
    ("tls_context", "transport_socket"),
    ("per_filter_config", "typed_per_filter_config"),
    ("regex", "safe_regex"),
];

pub(crate) struct Reader<'s, 'a> {
    pub(super) schema: &'s Schema,
    report: &'a mut Report,
    subject: &'a Subject,
    pub(super) path: Path<'a>,
    depth: usize,
    values: usize,
    /// Whether field rules apply here.
    pub(super) checking: bool,
    /// For protocol messages: unknown fields and types are dropped.
    pub(super) lenient: bool,
    /// Within a sensitive field, where no message may repeat the input.
    pub(super) secret: bool,
}

impl<'s: 'a, 'a> Reader<'s, 'a> {
    pub fn new(schema: &'s Schema, report: &'a mut Report, subject: &'a Subject) -> Self {
        Reader {
            schema,
            report,
            subject,
            path: Path::default(),
            depth: 0,
            values: 0,
            checking: true,
            lenient: false,
            secret: false,
        }
    }

    pub fn lenient(self) -> Self {
        Reader { checking: false, lenient: true, ..self }
    }

    /// Reports faults as lying below `step`.
    pub fn within(mut self, step: Step<'a>) -> Self {
        self.path.push(step);
        self
    }

    /// Reads a message that may carry an `"@type"`, which the caller has looked at.
    pub fn resource(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        self.nested(node.line, |reader| reader.fields(ty, node, true))
    }

    pub fn message(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        self.nested(node.line, |reader| match ty.shape {
            Shape::Ordinary => reader.fields(ty, node, false),
            Shape::Any => reader.any(ty, node),
            Shape::Duration | Shape::Timestamp => reader.time(ty, node),
            Shape::Wrapper => reader.wrapper(ty, node),
            Shape::Struct | Shape::ListValue => reader.collection(ty, node),
            Shape::Value => reader.dynamic(ty, node),
        })
    }

    /// Goes one message deeper, if the limits allow.
    pub(super) fn nested<T>(
        &mut self,
        line: u32,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        // The path's length is the nesting of the JSON that this message will be shown as, and must be read from.
        if self.depth >= MAX_DEPTH || self.path.len() > MAX_DEPTH {
            return self.refuse(
                line,
                &format!("is nested more than {MAX_DEPTH} levels deep, which Envoy cannot decode"),
            );
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub(super) fn at<T>(&mut self, step: Step<'a>, read: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let result = read(self);
        self.path.pop();
        result
    }

    pub(super) fn fail<T>(&mut self, line: u32, message: impl FnOnce() -> String) -> Option<T> {
        self.error(line, message);
        None
    }

    /// For a message that may repeat the input.
    pub(super) fn error(&mut self, line: u32, message: impl FnOnce() -> String) {
        if self.secret {
            self.discreet_error(line, || format!("is not valid here{NOT_SHOWN}"));
        } else {
            self.discreet_error(line, message);
        }
    }

    /// For a message that repeats nothing of the input.
    pub(super) fn discreet_error(&mut self, line: u32, message: impl FnOnce() -> String) {
        self.report.error(|| self.subject.problem(&self.path.to_string(), line, &message()));
    }

    pub(super) fn warn(&mut self, line: u32, message: impl FnOnce() -> String) {
        self.report.warn(|| self.subject.problem(&self.path.to_string(), line, &message()));
    }

    fn refuse<T>(&mut self, line: u32, message: &str) -> Option<T> {
        self.report
            .refuse(Class::TooLarge, self.subject.problem(&self.path.to_string(), line, message));
        None
    }

    fn exhausted(&self) -> bool {
        self.values > MAX_VALUES
    }

    pub(super) fn fields(
        &mut self,
        ty: &'s MessageType,
        node: &'a Node,
        typed: bool,
    ) -> Option<Message<'s>> {
        // A slip in punctuation puts a secret one level too high.
        let holds_secrets = || ty.fields.iter().any(|field| field.sensitive);
        let Some(members) = node.members().or(node.is_null().then_some(&[])) else {
            if self.secret || holds_secrets() {
                self.discreet_error(node.line, || {
                    format!("expected a mapping with the fields of {}{NOT_SHOWN}", ty.short_name())
                });
                return None;
            }
            return self.fail(node.line, || not_a_mapping(ty, node));
        };
        // Fields that were meant to be given, and so are not also reported as missing.
        let mut faulty: Vec<&Field> = Vec::new();
        let mut given: Vec<(&'s Field, &'a Member)> =
            Vec::with_capacity(members.len().min(ty.fields.len()));
        for member in members {
            match ty.field(&member.key) {
                Some(field) => {
                    given.retain(|(earlier, _)| earlier.number != field.number);
                    if !member.value.is_null() || self.takes_null(field) {
                        given.push((field, member));
                    }
                }
                None if self.lenient || (typed && &*member.key == "@type") => {}
                None if (self.secret && !is_misspelt(ty, &member.key))
                    || (member.key.contains([':', '=', ' ']) && holds_secrets()) =>
                {
                    self.discreet_error(member.line, || {
                        let names: Vec<_> = ty.fields.iter().map(|it| it.name.as_str()).collect();
                        let (ty, names) = (ty.short_name(), names.join(", "));
                        format!("{ty} has no such field{NOT_SHOWN}; it has {names}")
                    })
                }
                None => self.at(Step::Field(&member.key), |reader| {
                    let schema = reader.schema;
                    reader.discreet_error(member.line, || {
                        let (message, meant) = unknown_field(schema, ty, &member.key);
                        faulty.extend(meant);
                        message
                    });
                }),
            }
        }
        self.check_oneof_conflicts(&given);
        given.sort_unstable_by_key(|(field, _)| field.number);

        let mut message = Message { ty, line: node.line, entries: Vec::with_capacity(given.len()) };
        for (field, member) in given {
            let (out, around) = (&mut message.entries, self.secret);
            self.secret |= field.sensitive;
            if !self.at(Step::Field(&field.name), |reader| {
                reader.field(field, member.line, &member.value, out)
            }) {
                faulty.push(field);
            }
            self.secret = around;
        }
        if self.checking && !self.exhausted() {
            self.check_message(&message, &faulty);
        }
        message.entries.retain(Entry::is_significant);
        Some(message)
    }

    /// Whether null is a value of the field, and not its absence.
    fn takes_null(&self, field: &Field) -> bool {
        match field.ty {
            FieldType::Message(id) => {
                !field.repeated && self.schema.message(id).shape == Shape::Value
            }
            FieldType::Enum(id) => !field.repeated && self.schema.enumeration(id).is_null(),
            _ => false,
        }
    }

    /// Appends a field's entries, and tells whether all of them could be read.
    pub(super) fn field(
        &mut self,
        field: &'s Field,
        line: u32,
        node: &'a Node,
        out: &mut Vec<Entry<'s>>,
    ) -> bool {
        let rules = field.rules.as_deref();
        if let (true, FieldType::Message(id)) = (field.is_map, field.ty) {
            return self.map(field, self.schema.message(id), node, out);
        }
        if !field.repeated {
            // A block scalar's or a collection's own line is the one below its key.
            let value = self.value(field.ty, rules, line, node);
            return value.map(|value| out.push(Entry { field, line, value })).is_some();
        }
        let (rules, mut whole) = (rules.and_then(|rules| rules.items.as_deref()), true);
        for (index, item) in node.items().iter().enumerate() {
            match self
                .at(Step::Index(index), |reader| reader.value(field.ty, rules, item.line, item))
            {
                Some(value) => out.push(Entry { field, line: item.line, value }),
                None => whole = false,
            }
        }
        whole
    }

    fn map(
        &mut self,
        field: &'s Field,
        entry_type: &'s MessageType,
        node: &'a Node,
        out: &mut Vec<Entry<'s>>,
    ) -> bool {
        let (Some(members), [key_field, value_field]) = (node.members(), &entry_type.fields[..])
        else {
            self.error(node.line, || format!("expected a mapping, found {}", node.describe()));
            return false;
        };
        let key_rules = field.rules.as_ref().and_then(|rules| rules.keys.as_deref());
        let value_rules = field.rules.as_ref().and_then(|rules| rules.items.as_deref());
        let (mut sorted, mut whole) = (BTreeMap::new(), true);
        for Member { key: text, line, value } in members {
            let line = *line;
            if self.checking && holds_key(text.as_bytes()) {
                self.discreet_error(line, || "has a private key in place of a name".to_owned());
                whole = false;
                continue;
            }
            let read = self.at(Step::Key(text), |reader| {
                let key =
                    reader.scalar(key_field.ty, key_rules, line, &Node::string(text, line))?;
                let value = reader.nested(line, |reader| {
                    reader.value(value_field.ty, value_rules, line, value)
                })?;
                Some((key, value))
            });
            let Some((key, value)) = read else {
                whole = false;
                continue;
            };
            let order = match &key {
                Value::Int(number) => (*number, ""),
                Value::Bool(value) => (i128::from(*value), ""),
                _ => (0, &**text),
            };
            let mut entries = vec![
                Entry { field: key_field, line, value: key },
                Entry { field: value_field, line, value },
            ];
            entries.retain(Entry::is_significant);
            sorted.insert(
                order,
                Entry { field, line, value: Message { ty: entry_type, line, entries }.into() },
            );
        }
        out.extend(sorted.into_values());
        whole
    }

    fn value(
        &mut self,
        ty: FieldType,
        rules: Option<&Rules>,
        line: u32,
        node: &'a Node,
    ) -> Option<Value<'s>> {
        self.values += 1;
        if self.values == MAX_VALUES + 1 {
            return self.refuse(
                line,
                &format!("one resource holds more than {MAX_VALUES} values; split it"),
            );
        } else if self.exhausted() {
            return None;
        }
        let FieldType::Message(id) = ty else { return self.scalar(ty, rules, line, node) };
        let checking = self.checking;
        self.checking &= !rules.is_some_and(|rules| rules.skip);
        let message = self.message(self.schema.message(id), node);
        self.checking = checking;
        let value = Value::Message(Message { line, ..message? });
        self.check_value(ty, rules, line, &value);
        Some(value)
    }

    pub(super) fn scalar(
        &mut self,
        ty: FieldType,
        rules: Option<&Rules>,
        line: u32,
        node: &Node,
    ) -> Option<Value<'s>> {
        match scalar::read(self.schema, ty, node) {
            Ok(value) => {
                self.check_value(ty, rules, line, &value);
                Some(value)
            }
            Err(_) if self.secret && matches!(ty, FieldType::String | FieldType::Bytes) => {
                let what = if ty == FieldType::String { "a string" } else { "bytes in base64" };
                self.discreet_error(line, || format!("expected {what}, in quotes{NOT_SHOWN}"));
                None
            }
            Err(message) => self.fail(line, || message),
        }
    }
}

fn is_misspelt(ty: &MessageType, key: &str) -> bool {
    let is_word = key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    is_word && suggest::closest(key, ty.fields.iter().map(|field| field.name.as_str())).is_some()
}

fn not_a_mapping(ty: &MessageType, node: &Node) -> String {
    let fix = match &node.content {
        Content::List(items) if items.len() == 1 => "; remove the \"-\"",
        Content::Scalar(text, _) if text.contains(':') && !text.contains(' ') => {
            "; is a space missing after a colon?"
        }
        _ => "",
    };
    format!(
        "expected a mapping with the fields of {}, found {}{fix}",
        ty.short_name(),
        node.describe()
    )
}

/// The message, and the field that was probably meant.
fn unknown_field<'s>(
    schema: &Schema,
    ty: &'s MessageType,
    key: &str,
) -> (String, Option<&'s Field>) {
    let unknown = format!("{} has no field {}", ty.short_name(), quote(key));
    if ty.reserved.iter().any(|name| name == key) {
        let new =
            REPLACED_FIELDS.iter().find(|(old, _)| *old == key).and_then(|(_, new)| ty.field(new));
        let fix = new.map(|field| format!("; use {}", field.name)).unwrap_or_default();
        return (format!("{unknown}: it was removed from Envoy's API{fix}"), new);
    }
    let spellings =
        ty.fields.iter().flat_map(|field| [field.name.as_str(), field.json_name.as_str()]);
    let extends =
        |field: &&Field| field.name.strip_prefix(key).is_some_and(|rest| rest.starts_with('_'));
    let meant = suggest::closest(key, spellings).and_then(|name| ty.field(name));
    if let Some(field) = meant.or_else(|| ty.fields.iter().find(extends)) {
        return (format!("{unknown}; did you mean {}?", quote(&field.name)), Some(field));
    }
    let holds_key = |field: &&Field| match field.ty {
        FieldType::Message(id) if !field.is_map => {
            let inner = schema.message(id);
            (inner.shape == Shape::Ordinary && inner.field(key).is_some())
                || (inner.shape == Shape::Any && key == "@type")
        }
        _ => false,
    };
    match ty.fields.iter().filter(holds_key).collect::<Vec<_>>()[..] {
        [parent] => (
            format!("{unknown}; should it be indented under {}?", quote(&parent.name)),
            Some(parent),
        ),
        _ => (
            unknown
                + &suggest::hint_or_choices(key, ty.fields.iter().map(|field| field.name.as_str())),
            None,
        ),
    }
}
