//! Envoy's types, from protobuf descriptors.

mod compile;
mod hints;
mod index;
mod pool;
mod types;

pub(crate) use hints::{is_misspelt, type_name, unknown_field, unknown_type};
pub(crate) use pool::{Pool, TYPE_URL_PREFIX, TYPED_STRUCTS};
pub(crate) use types::{
    Bound, Constant, EnumType, Field, FieldType, JsonForm, MessageType, Rules, TextRule,
};
