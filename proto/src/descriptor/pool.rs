//! Envoy's types, from protobuf descriptors.
//!
//! Start-up only indexes the descriptors by name. A type is compiled, with its field rules, when it is first
//! used, so a command that touches fifty of some three thousand types pays for fifty.

mod compile;
mod index;
mod rules;
mod types;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;

pub(crate) use rules::Rules;
pub(crate) use types::{EnumType, Field, FieldType, MessageType, Number, Shape};

use crate::Kind;
use crate::problem::{Class, Problems};
use crate::text::MAX_INPUT_BYTES;
use crate::wire::{self, Malformed};
use index::Index;

static DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub(crate) const TYPE_URL_PREFIX: &str = "type.googleapis.com/";

/// The message types that configuration may use. Cheap to clone.
#[derive(Clone)]
pub struct Schema(Arc<Inner>);

struct Inner {
    index: Index,
    set: Bytes,
    /// From a v2 type's name to the message that replaced it.
    successors: OnceLock<HashMap<String, usize>>,
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema")
            .field("messages", &self.0.index.messages.len())
            .finish_non_exhaustive()
    }
}

impl Schema {
    /// Envoy's v3 API with its core extensions.
    pub fn builtin() -> Schema {
        static BUILTIN: LazyLock<Schema> = LazyLock::new(|| {
            let set = Bytes::from_static(DESCRIPTORS);
            let mut index = Index::default();
            index.add(&set).expect("the built-in descriptors are well formed");
            Schema(Arc::new(Inner { index, set, successors: OnceLock::new() }))
        });
        BUILTIN.clone()
    }

    /// The built-in schema, extended by binary `FileDescriptorSet`s.
    ///
    /// A set only ever adds: types, and fields and enum values of known types. So a set from a newer Envoy brings
    /// its new fields, and the old imports that come with a contrib type take nothing away.
    pub fn with_descriptors<'a>(
        sets: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Schema, Problems> {
        let sets: Vec<&[u8]> = sets.into_iter().collect();
        if sets.is_empty() {
            return Ok(Schema::builtin());
        }
        let unreadable = |cause: Malformed| {
            let fix = "make one with `protoc --include_imports --descriptor_set_out=FILE` or `buf build -o FILE`";
            Problems::new(
                Class::Unreadable,
                format!("not a binary FileDescriptorSet: {cause}; {fix}"),
            )
        };
        let mut index = Index::default();
        index.add(&Bytes::from_static(DESCRIPTORS)).map_err(unreadable)?;
        let mut all = DESCRIPTORS.to_vec();
        let (mut messages, mut enums) = (Vec::new(), Vec::new());
        for set in sets {
            if set.len() > MAX_INPUT_BYTES {
                let message =
                    format!("a descriptor set is larger than {} MiB", MAX_INPUT_BYTES >> 20);
                return Err(Problems::new(Class::TooLarge, message));
            }
            let set = Bytes::copy_from_slice(set);
            let added = index.add(&set).map_err(unreadable)?;
            added.new_files.iter().for_each(|file| wire::put_bytes(&mut all, 1, file));
            messages.extend(added.messages);
            enums.extend(added.enums);
        }

        // Compiling later cannot report a fault, so everything that came from outside is tried now.
        let schema =
            Schema(Arc::new(Inner { index, set: all.into(), successors: OnceLock::new() }));
        let invalid = |name: &str, cause| {
            Problems::new(Class::Invalid, format!("descriptor of {name}: {cause}"))
        };
        for ids in [&mut messages, &mut enums] {
            ids.sort_unstable();
            ids.dedup();
        }
        let index = &schema.0.index;
        for slot in messages.into_iter().map(|id| &index.messages[id]) {
            compile::message(index, slot).map_err(|cause| invalid(&slot.name, cause))?;
        }
        for slot in enums.into_iter().map(|id| &index.enums[id]) {
            compile::enumeration(slot).map_err(|cause| invalid(&slot.name, cause))?;
        }
        Ok(schema)
    }

    /// Every file of the schema as one `FileDescriptorSet`, for gRPC reflection.
    pub fn descriptor_set(&self) -> Bytes {
        self.0.set.clone()
    }

    pub(crate) fn message(&self, id: usize) -> &MessageType {
        let slot = &self.0.index.messages[id];
        slot.compiled.get_or_init(|| {
            compile::message(&self.0.index, slot).expect("descriptors are tried when added")
        })
    }

    pub(crate) fn enumeration(&self, id: usize) -> &EnumType {
        let slot = &self.0.index.enums[id];
        slot.compiled
            .get_or_init(|| compile::enumeration(slot).expect("descriptors are tried when added"))
    }

    pub(crate) fn find(&self, full_name: &str) -> Option<&MessageType> {
        self.0.index.message_ids.get(full_name).map(|&id| self.message(id))
    }

    /// As in protobuf, only what follows the last `/` counts.
    pub(crate) fn find_url(&self, type_url: &str) -> Option<&MessageType> {
        self.find(type_url.rsplit_once('/')?.1)
    }

    /// A type that this crate names in its own source.
    pub(crate) fn known(&self, full_name: &str) -> &MessageType {
        self.find(full_name).expect("the type is built in")
    }

    pub(crate) fn of_kind(&self, kind: Kind) -> &MessageType {
        self.known(&kind.type_url()[TYPE_URL_PREFIX.len()..])
    }

    pub(crate) fn message_names(&self) -> impl Iterator<Item = &str> {
        self.0.index.messages.iter().map(|slot| slot.name.as_str())
    }

    /// The type whose descriptor says that it replaces `old_name`.
    pub(crate) fn successor(&self, old_name: &str) -> Option<&str> {
        let messages = &self.0.index.messages;
        let successors = self.0.successors.get_or_init(|| {
            messages
                .iter()
                .enumerate()
                .filter_map(|(id, slot)| Some((compile::previous_name(slot)?, id)))
                .collect()
        });
        successors.get(old_name).map(|&id| messages[id].name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builtin_type_compiles_and_every_rule_is_implemented() {
        let schema = Schema::builtin();
        let mut ruled = 0;
        for id in 0..schema.0.index.messages.len() {
            let message = schema.message(id);
            for field in &message.fields {
                let Some(rules) = &field.rules else { continue };
                ruled += 1;
                assert!(
                    rules.unsupported.is_empty(),
                    "{}.{}: {:?}",
                    message.name,
                    field.name,
                    rules.unsupported
                );
            }
        }
        assert!(ruled > 1000, "only {ruled} fields have rules");
        for id in 0..schema.0.index.enums.len() {
            assert!(!schema.enumeration(id).values.is_empty());
        }
    }
}
