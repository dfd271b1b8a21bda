//! A message as a tree of typed values.

use super::path::{Path, Step};
use crate::descriptor::{Field, FieldType, JsonForm, MessageType, Pool};

/// Envoy's protobuf decoder gives up beyond 100 levels, and the response around a resource takes some. Every
/// pass over a message recurses at most this deep.
pub(crate) const MAX_DEPTH: usize = 96;

/// The tree follows the wire format: a repeated field has one entry for each item, and a map is a repeated
/// field of key and value messages. The one exception is an `Any`, whose `value` holds its decoded message.
#[derive(Clone)]
pub(crate) struct Message<'s> {
    pub ty: &'s MessageType,
    /// 0 if the message was not read from text.
    pub line: u32,
    /// In the order of field numbers; a map's entries in the order of their keys.
    pub entries: Vec<Entry<'s>>,
}

#[derive(Clone)]
pub(crate) struct Entry<'s> {
    pub field: &'s Field,
    pub line: u32,
    pub value: Value<'s>,
}

#[derive(Clone, derive_more::From)]
pub(crate) enum Value<'s> {
    Bool(bool),
    /// Any integer, or an enum's number.
    #[from]
    Int(i128),
    Float(f64),
    #[from(&str, String)]
    String(String),
    Bytes(Vec<u8>),
    #[from]
    Message(Message<'s>),
}

// A `name` is a field's name from this crate's source, never from input. Methods that write panic on an unknown one.
impl<'s> Message<'s> {
    pub fn new(ty: &'s MessageType, line: u32) -> Message<'s> {
        Message { ty, line, entries: Vec::new() }
    }

    pub fn entries_of(&self, name: &str) -> &[Entry<'s>] {
        self.ty.field(name).map_or(&[], |field| &self.entries[self.span(field)])
    }

    pub fn get(&self, name: &str) -> Option<&Value<'s>> {
        self.entries_of(name).first().map(|entry| &entry.value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// A string field, or "" if it is absent.
    pub fn string(&self, name: &str) -> &str {
        self.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    /// An integer or enum field, or 0 if it is absent.
    pub fn int(&self, name: &str) -> i128 {
        self.get(name).and_then(Value::as_int).unwrap_or_default()
    }

    pub fn strings(&self, name: &str) -> impl Iterator<Item = &str> + use<'_, 's> {
        self.entries_of(name).iter().filter_map(|entry| entry.value.as_str())
    }

    /// Whether a boolean field, plain or wrapped, is true.
    pub fn is_true(&self, name: &str) -> bool {
        match self.get(name) {
            Some(Value::Message(wrapper)) => wrapper.has("value"),
            other => matches!(other, Some(Value::Bool(true))),
        }
    }

    /// The value of a field such as a `UInt32Value`, if it is set.
    pub fn wrapped_int(&self, name: &str) -> Option<i128> {
        self.child(name).map(|wrapper| wrapper.int("value"))
    }

    pub fn child(&self, name: &str) -> Option<&Message<'s>> {
        self.get(name)?.as_message()
    }

    /// The child `name`, if it has `field`.
    pub fn child_having(&self, name: &str, field: &str) -> Option<&Message<'s>> {
        self.child(name).filter(|child| child.has(field))
    }

    /// The message at the end of a path of field names.
    pub fn descendant(&self, path: &[&str]) -> Option<&Message<'s>> {
        path.iter().try_fold(self, |message, name| message.child(name))
    }

    pub fn children(&self, name: &str) -> impl Iterator<Item = &Message<'s>> + use<'_, 's> {
        self.entries_of(name).iter().filter_map(|entry| entry.value.as_message())
    }

    pub fn children_mut(
        &mut self,
        name: &str,
    ) -> impl Iterator<Item = &mut Message<'s>> + use<'_, 's> {
        let span = self.ty.field(name).map_or(0..0, |field| self.span(field));
        self.entries[span].iter_mut().filter_map(|entry| entry.value.as_message_mut())
    }

    /// The line of a field, or else of the message.
    pub fn line_of(&self, name: &str) -> u32 {
        self.entries_of(name).first().map_or(self.line, |entry| entry.line)
    }

    /// Replaces a field. The caller must ensure that no other field of its oneof is set.
    pub fn set(&mut self, name: &str, value: impl Into<Value<'s>>) {
        let (field, line) = (self.field(name), self.line_of(name));
        let entry = Entry { field, line, value: value.into() };
        self.entries.splice(self.span(field), Some(entry).filter(Entry::is_significant));
    }

    pub fn with(mut self, name: &str, value: impl Into<Value<'s>>) -> Message<'s> {
        self.set(name, value);
        self
    }

    /// Replaces a repeated field.
    pub fn set_children(&mut self, name: &str, children: impl IntoIterator<Item = Message<'s>>) {
        let field = self.field(name);
        let entry = |child: Message<'s>| Entry { field, line: child.line, value: child.into() };
        self.entries.splice(self.span(field), children.into_iter().map(entry));
    }

    /// Removes a field and returns the messages that it held.
    pub fn take(&mut self, name: &str) -> Vec<Message<'s>> {
        let taken = self.entries.drain(self.span(self.field(name))).map(|entry| entry.value);
        taken
            .filter_map(|value| if let Value::Message(child) = value { Some(child) } else { None })
            .collect()
    }

    /// An empty message of the type that a field holds.
    pub fn new_child(&self, pool: &'s Pool, name: &str) -> Message<'s> {
        let FieldType::Message(id) = self.field(name).ty else {
            panic!("{name} does not hold a message")
        };
        Message::new(pool.message(id), self.line)
    }

    /// Calls `visit` on this message and every one within it, parents first. Returning false skips a message's
    /// children. The message in an `Any` has the path of the `Any`.
    pub fn walk<'m>(
        &'m self,
        path: &mut Path<'m>,
        visit: &mut dyn FnMut(&'m Message<'s>, &Path<'m>) -> bool,
    ) {
        match self.ty.json_form {
            JsonForm::Ordinary => {}
            JsonForm::Any => {
                return self.children("value").for_each(|payload| payload.walk(path, visit));
            }
            _ => return,
        }
        if !visit(self, path) {
            return;
        }
        for run in self.entries_by_field() {
            let field = run[0].field;
            path.push(Step::Field(&field.name));
            let children = run.iter().filter_map(|entry| entry.value.as_message());
            for (index, child) in children.enumerate() {
                let depth = path.len();
                if field.is_map {
                    let key = child.get("key").and_then(Value::as_str);
                    path.push(key.map_or(Step::Index(index), Step::Key));
                    child.children("value").for_each(|value| value.walk(path, visit));
                } else {
                    path.extend(field.repeated.then_some(Step::Index(index)));
                    child.walk(path, visit);
                }
                path.truncate(depth);
            }
            path.pop();
        }
    }

    /// The entries of each field that has any.
    pub fn entries_by_field(&self) -> impl Iterator<Item = &[Entry<'s>]> {
        self.entries.chunk_by(|a, b| a.field.number == b.field.number)
    }

    fn field(&self, name: &str) -> &'s Field {
        self.ty.field(name).unwrap_or_else(|| panic!("{} has no field {name}", self.ty.name))
    }

    pub fn span(&self, field: &Field) -> std::ops::Range<usize> {
        let start = self.entries.partition_point(|entry| entry.field.number < field.number);
        let length =
            self.entries[start..].partition_point(|entry| entry.field.number == field.number);
        start..start + length
    }
}

impl Entry<'_> {
    /// False for a value that protobuf cannot tell from its absence.
    pub fn is_significant(&self) -> bool {
        self.field.has_presence || self.field.repeated || !self.value.is_default()
    }
}

impl<'s> Value<'s> {
    pub fn default_of(pool: &'s Pool, ty: FieldType) -> Value<'s> {
        match ty {
            FieldType::Bool => Value::Bool(false),
            FieldType::Int(_) | FieldType::Enum(_) => Value::Int(0),
            FieldType::Float | FieldType::Double => Value::Float(0.0),
            FieldType::String => Value::String(String::new()),
            FieldType::Bytes => Value::Bytes(Vec::new()),
            FieldType::Message(id) => Value::Message(Message::new(pool.message(id), 0)),
        }
    }

    /// Whether this is its type's default value. A message never is.
    pub fn is_default(&self) -> bool {
        match self {
            Value::Bool(value) => !value,
            Value::Int(value) => *value == 0,
            Value::Float(value) => *value == 0.0,
            Value::String(text) => text.is_empty(),
            Value::Bytes(bytes) => bytes.is_empty(),
            Value::Message(_) => false,
        }
    }

    pub fn as_int(&self) -> Option<i128> {
        if let Value::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = self { Some(text) } else { None }
    }

    /// The content of a string or of bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Value::Bytes(bytes) = self { Some(bytes) } else { self.as_str().map(str::as_bytes) }
    }

    pub fn as_message(&self) -> Option<&Message<'s>> {
        if let Value::Message(message) = self { Some(message) } else { None }
    }

    pub fn as_message_mut(&mut self) -> Option<&mut Message<'s>> {
        if let Value::Message(message) = self { Some(message) } else { None }
    }
}
