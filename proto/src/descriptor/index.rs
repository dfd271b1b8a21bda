//! Finds the types in a `FileDescriptorSet` without decoding them. Numbers are those of `descriptor.proto`.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use bytes::Bytes;

use super::types::{EnumType, MessageType, Rules};
use crate::wire::{Malformed, records};

const MAX_TYPE_NESTING: usize = 32;
const MAX_NAME_BYTES: usize = 1024;
const MAX_TYPES: usize = 100_000;

/// Reads an encoded `validate.FieldRules`. It is passed in, because decoding a message takes a pool.
pub(crate) type RulesDecoder = fn(&[u8]) -> Result<Rules, Malformed>;

pub(super) struct Index {
    pub messages: Types<MessageType>,
    pub enums: Types<EnumType>,
    pub decode_rules: RulesDecoder,
    files: HashSet<String>,
}

#[derive(Default)]
pub(super) struct Types<T> {
    /// A type's id is its place here.
    pub entries: Vec<TypeEntry<T>>,
    pub ids: HashMap<String, usize>,
}

pub(super) struct TypeEntry<T> {
    pub name: String,
    /// One for each set that defines the type, the built-in one first.
    pub definitions: Vec<Definition>,
    pub compiled: OnceLock<T>,
}

pub(super) struct Definition {
    pub descriptor: Bytes,
    pub proto3: bool,
}

impl Index {
    pub fn new(set: &Bytes, decode_rules: RulesDecoder) -> Result<Index, Malformed> {
        let (messages, enums, files) = Default::default();
        let mut index = Index { messages, enums, decode_rules, files };
        index.add(set)?;
        Ok(index)
    }

    /// Adds a set's types, and returns the files that no earlier set had.
    pub fn add<'a>(&mut self, set: &'a Bytes) -> Result<Vec<&'a [u8]>, Malformed> {
        let (mut new_files, mut any_file) = (Vec::new(), false);
        for file in records(set) {
            let file = file?;
            if file.number != 1 {
                continue;
            }
            let file = file.bytes()?;
            let (mut name, mut package, mut proto3) = ("", "", false);
            for record in records(file) {
                let record = record?;
                match record.number {
                    1 => name = record.text()?,
                    2 => package = record.text()?,
                    12 => proto3 = record.text()? == "proto3",
                    _ => {}
                }
            }
            if name.is_empty() {
                return Err(Malformed::new("a file has no name"));
            }
            any_file = true;
            if self.files.insert(name.to_owned()) {
                new_files.push(file);
            }
            self.add_types(package, &Definition { descriptor: set.slice_ref(file), proto3 }, 0)?;
        }
        if any_file { Ok(new_files) } else { Err(Malformed::new("it holds no files")) }
    }

    /// Adds what a file (at depth 0) or a message declares.
    fn add_types(
        &mut self,
        prefix: &str,
        parent: &Definition,
        depth: usize,
    ) -> Result<(), Malformed> {
        let (messages, enums) = if depth == 0 { (4, 5) } else { (3, 4) };
        for record in records(&parent.descriptor) {
            let record = record?;
            if record.number != messages && record.number != enums {
                continue;
            }
            let descriptor = record.bytes()?;
            let name = records(descriptor).flatten().find(|record| record.number == 1);
            let name = name.ok_or_else(|| Malformed::new("a type has no name"))?.text()?;
            if depth > MAX_TYPE_NESTING
                || prefix.len() + name.len() > MAX_NAME_BYTES
                || self.messages.entries.len() + self.enums.entries.len() > MAX_TYPES
            {
                let cause = "its types are too many, too deeply nested or too long in name";
                return Err(Malformed::new(cause));
            }
            let name =
                if prefix.is_empty() { name.to_owned() } else { [prefix, ".", name].concat() };
            let descriptor = parent.descriptor.slice_ref(descriptor);
            let definition = Definition { descriptor, proto3: parent.proto3 };
            if record.number == messages {
                self.add_types(&name, &definition, depth + 1)?;
                self.messages.define(name, definition);
            } else {
                self.enums.define(name, definition);
            }
        }
        Ok(())
    }
}

impl<T> Types<T> {
    /// Protobuf's own types cannot be extended, so a second definition of one is ignored.
    fn define(&mut self, name: String, definition: Definition) {
        let id = *self.ids.entry(name.clone()).or_insert(self.entries.len());
        if id == self.entries.len() {
            let (definitions, compiled) = (vec![definition], OnceLock::new());
            self.entries.push(TypeEntry { name, definitions, compiled });
        } else if !name.starts_with("google.protobuf.") {
            self.entries[id].definitions.push(definition);
        }
    }

    /// The types that have gained a definition since `earlier`, whose ids these share.
    pub fn changed_since(&self, earlier: &Types<T>) -> impl Iterator<Item = &TypeEntry<T>> {
        let mut counts = earlier.entries.iter().map(|entry| entry.definitions.len());
        self.entries
            .iter()
            .filter(move |entry| entry.definitions.len() > counts.next().unwrap_or(0))
    }
}
