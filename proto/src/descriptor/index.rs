//! Finds the types in a `FileDescriptorSet` without decoding them. Numbers are those of `descriptor.proto`.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use bytes::Bytes;

use super::types::{EnumType, MessageType};
use crate::wire::{Malformed, records};

const MAX_TYPE_NESTING: usize = 32;
const MAX_NAME_BYTES: usize = 1024;
const MAX_TYPES: usize = 100_000;

#[derive(Default)]
pub(super) struct Index {
    pub messages: Vec<TypeEntry<MessageType>>,
    pub enums: Vec<TypeEntry<EnumType>>,
    pub message_ids: HashMap<String, usize>,
    pub enum_ids: HashMap<String, usize>,
    files: HashSet<String>,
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

/// The files and types that one set defined.
#[derive(Default)]
pub(super) struct Added {
    pub new_files: Vec<Bytes>,
    pub messages: Vec<usize>,
    pub enums: Vec<usize>,
}

struct Scope<'a> {
    set: &'a Bytes,
    proto3: bool,
    added: &'a mut Added,
}

impl Index {
    pub fn add(&mut self, set: &Bytes) -> Result<Added, Malformed> {
        let mut added = Added::default();
        let mut any_file = false;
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
                added.new_files.push(set.slice_ref(file));
            }
            self.add_types(&mut Scope { set, proto3, added: &mut added }, package, file, 0)?;
        }
        if any_file { Ok(added) } else { Err(Malformed::new("it holds no files")) }
    }

    /// Adds what a file (at depth 0) or a message declares.
    fn add_types(
        &mut self,
        scope: &mut Scope<'_>,
        prefix: &str,
        parent: &[u8],
        depth: usize,
    ) -> Result<(), Malformed> {
        let (messages, enums) = if depth == 0 { (4, 5) } else { (3, 4) };
        for record in records(parent) {
            let record = record?;
            if record.number != messages && record.number != enums {
                continue;
            }
            let descriptor = record.bytes()?;
            let name = records(descriptor).flatten().find(|record| record.number == 1);
            let name = name.ok_or_else(|| Malformed::new("a type has no name"))?.text()?;
            if depth > MAX_TYPE_NESTING
                || prefix.len() + name.len() > MAX_NAME_BYTES
                || self.messages.len() + self.enums.len() > MAX_TYPES
            {
                return Err(Malformed::new(
                    "its types are too many, too deeply nested or too long in name",
                ));
            }
            let name =
                if prefix.is_empty() { name.to_owned() } else { [prefix, ".", name].concat() };
            let definition =
                Definition { descriptor: scope.set.slice_ref(descriptor), proto3: scope.proto3 };
            if record.number == messages {
                self.add_types(scope, &name, descriptor, depth + 1)?;
                scope.added.messages.extend(define(
                    &mut self.messages,
                    &mut self.message_ids,
                    name,
                    definition,
                ));
            } else {
                scope.added.enums.extend(define(
                    &mut self.enums,
                    &mut self.enum_ids,
                    name,
                    definition,
                ));
            }
        }
        Ok(())
    }
}

/// Adds a definition and returns the type's id. Protobuf's own types cannot be extended, so they give `None`.
fn define<T>(
    entries: &mut Vec<TypeEntry<T>>,
    ids: &mut HashMap<String, usize>,
    name: String,
    definition: Definition,
) -> Option<usize> {
    let id = *ids.entry(name.clone()).or_insert(entries.len());
    if id == entries.len() {
        entries.push(TypeEntry { name, definitions: Vec::new(), compiled: OnceLock::new() });
    } else if name.starts_with("google.protobuf.") {
        return None;
    }
    entries[id].definitions.push(definition);
    Some(id)
}
