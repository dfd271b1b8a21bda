//! The pool of all known types, by name.
//!
//! Start-up only indexes the descriptors by name. A type is compiled, with its field rules, when it is first
//! used, so a command that touches fifty of some three thousand types pays for fifty.

use std::collections::HashMap;
use std::sync::OnceLock;

use bytes::Bytes;

use super::compile;
use super::index::{Index, RulesDecoder};
use super::types::{EnumType, MessageType};
use crate::problem::{Class, Problems};
use crate::resource::Kind;
use crate::text::MAX_INPUT_BYTES;
use crate::wire::{self, Malformed};

pub(crate) const TYPE_URL_PREFIX: &str = "type.googleapis.com/";

pub(crate) const TYPED_STRUCTS: [&str; 2] = ["xds.type.v3.TypedStruct", "udpa.type.v1.TypedStruct"];

const CHECKED: &str = "descriptors are checked when added";

pub(crate) struct Pool {
    index: Index,
    /// Every file, as one `FileDescriptorSet`.
    set: Bytes,
    /// From a v2 type's name to the message that replaced it.
    successors: OnceLock<HashMap<String, String>>,
}

impl Pool {
    /// A pool of trusted descriptors. They are not compiled now, so a malformed type panics when it is first used.
    pub fn new(set: Bytes, decode_rules: RulesDecoder) -> Result<Pool, Malformed> {
        Ok(Pool { index: Index::new(&set, decode_rules)?, set, successors: OnceLock::new() })
    }

    /// A new pool with this one's descriptors and those of `sets`, which are checked.
    pub fn extended(&self, sets: &[&[u8]]) -> Result<Pool, Problems> {
        let unreadable = |cause: Malformed| {
            let fix = "make one with `protoc --include_imports --descriptor_set_out=FILE` or `buf build -o FILE`";
            let message = format!("not a binary FileDescriptorSet: {cause}; {fix}");
            Problems::new(Class::Unreadable, message)
        };
        let mut index = Index::new(&self.set, self.index.decode_rules).map_err(unreadable)?;
        let mut all = self.set.to_vec();
        for set in sets {
            if set.len() > MAX_INPUT_BYTES {
                let message =
                    format!("a descriptor set is larger than {} MiB", MAX_INPUT_BYTES >> 20);
                return Err(Problems::new(Class::TooLarge, message));
            }
            for file in index.add(&Bytes::copy_from_slice(set)).map_err(unreadable)? {
                wire::put_bytes(&mut all, 1, file);
            }
        }

        // Lazy compilation cannot report an error, so every type that the sets define is compiled once now.
        let invalid = |name: &str, cause| {
            Problems::new(Class::Invalid, format!("descriptor of {name}: {cause}"))
        };
        for entry in index.messages.changed_since(&self.index.messages) {
            compile::message(&index, entry).map_err(|cause| invalid(&entry.name, cause))?;
        }
        for entry in index.enums.changed_since(&self.index.enums) {
            compile::enumeration(entry).map_err(|cause| invalid(&entry.name, cause))?;
        }
        Ok(Pool { index, set: all.into(), successors: OnceLock::new() })
    }

    pub fn descriptor_set(&self) -> Bytes {
        self.set.clone()
    }

    pub fn message(&self, id: usize) -> &MessageType {
        let entry = &self.index.messages.entries[id];
        entry.compiled.get_or_init(|| compile::message(&self.index, entry).expect(CHECKED))
    }

    pub fn enumeration(&self, id: usize) -> &EnumType {
        let entry = &self.index.enums.entries[id];
        entry.compiled.get_or_init(|| compile::enumeration(entry).expect(CHECKED))
    }

    pub fn find(&self, full_name: &str) -> Option<&MessageType> {
        self.index.messages.ids.get(full_name).map(|&id| self.message(id))
    }

    /// Finds the type of a type URL. As in protobuf, only the part after the last `/` counts.
    pub fn find_url(&self, type_url: &str) -> Option<&MessageType> {
        self.find(type_url.rsplit_once('/')?.1)
    }

    /// Finds a type that is named in this crate's source. Panics if it is not built in.
    pub fn builtin_type(&self, full_name: &str) -> &MessageType {
        self.find(full_name).expect("the type is built in")
    }

    pub fn of_kind(&self, kind: Kind) -> &MessageType {
        self.builtin_type(&kind.type_url()[TYPE_URL_PREFIX.len()..])
    }

    #[cfg(test)]
    pub fn enum_count(&self) -> usize {
        self.index.enums.entries.len()
    }

    pub fn message_names(&self) -> impl Iterator<Item = &str> {
        self.index.messages.entries.iter().map(|entry| entry.name.as_str())
    }

    /// The type whose descriptor says that it replaces `old_name`.
    pub fn successor(&self, old_name: &str) -> Option<&str> {
        let successors = self.successors.get_or_init(|| {
            let messages = self.index.messages.entries.iter();
            messages
                .filter_map(|entry| Some((compile::previous_name(entry)?, entry.name.clone())))
                .collect()
        });
        successors.get(old_name).map(String::as_str)
    }
}
