//! Compiled descriptors, with their fields' rules as data.

use std::collections::HashMap;

use regex::Regex;

use crate::wire::WireType;

#[derive(Default)]
pub(crate) struct MessageType {
    pub name: String,
    pub json_form: JsonForm,
    pub is_map_entry: bool,
    /// In the order of their numbers.
    pub fields: Vec<Field>,
    /// From a field's name, and from its JSON name, to its place in `fields`.
    pub(super) by_name: HashMap<String, usize>,
    pub oneofs: Vec<Oneof>,
    /// The names of fields that earlier versions had.
    pub reserved: Vec<String>,
}

/// How a message is written in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum JsonForm {
    #[default]
    Ordinary,
    Any,
    Duration,
    Timestamp,
    Wrapper,
    Struct,
    Value,
    ListValue,
}

pub(crate) struct Oneof {
    pub name: String,
    pub required: bool,
}

pub(crate) struct Field {
    pub name: String,
    pub json_name: String,
    pub number: u32,
    pub ty: FieldType,
    /// A map is a repeated field of entries.
    pub repeated: bool,
    pub is_map: bool,
    /// Whether being set to the default differs from being absent.
    pub has_presence: bool,
    pub oneof: Option<usize>,
    pub rules: Option<Box<Rules>>,
    /// Whether the descriptor marks the field as holding a key, a password or the like.
    pub sensitive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldType {
    Bool,
    Int(IntType),
    Float,
    Double,
    String,
    Bytes,
    Enum(usize),
    Message(usize),
}

/// One of protobuf's ten integer types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntType {
    pub bits: u8,
    pub signed: bool,
    pub zigzag: bool,
    pub fixed: bool,
}

#[derive(Default)]
pub(crate) struct EnumType {
    pub name: String,
    pub values: Vec<(String, i32)>,
}

impl MessageType {
    /// Finds a field by its name or its JSON name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.by_name.get(name).map(|&index| &self.fields[index])
    }

    pub fn field_by_number(&self, number: u32) -> Option<&Field> {
        let index = self.fields.binary_search_by_key(&number, |field| field.number).ok()?;
        Some(&self.fields[index])
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    pub fn short_name(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}

impl FieldType {
    pub fn wire_type(self) -> WireType {
        match self {
            FieldType::Float => WireType::ThirtyTwoBit,
            FieldType::Double => WireType::SixtyFourBit,
            FieldType::Int(IntType { fixed: true, bits: 32, .. }) => WireType::ThirtyTwoBit,
            FieldType::Int(IntType { fixed: true, .. }) => WireType::SixtyFourBit,
            FieldType::Bool | FieldType::Int(_) | FieldType::Enum(_) => WireType::Varint,
            FieldType::String | FieldType::Bytes | FieldType::Message(_) => {
                WireType::LengthDelimited
            }
        }
    }
}

impl IntType {
    /// The least and the greatest value.
    pub fn range(self) -> (i128, i128) {
        let min = if self.signed { -(1 << (self.bits - 1)) } else { 0 };
        (min, min + (1 << self.bits) - 1)
    }
}

impl EnumType {
    pub fn name_of(&self, number: i128) -> Option<&str> {
        let (name, _) = self.values.iter().find(|(_, value)| i128::from(*value) == number)?;
        Some(name)
    }

    pub fn is_null(&self) -> bool {
        self.name == "google.protobuf.NullValue"
    }
}

/// A field's `validate.rules`. `message/rules.rs` reads and applies them.
#[derive(Default)]
pub(crate) struct Rules {
    pub required: bool,
    /// The rules of the message in this field are not checked.
    pub skip: bool,
    pub ignore_empty: bool,
    pub min_items: usize,
    pub max_items: Option<usize>,
    pub unique: bool,
    /// For a list's items, or a map's values.
    pub items: Option<Box<Rules>>,
    pub keys: Option<Box<Rules>>,
    pub lower: Option<Bound>,
    pub upper: Option<Bound>,
    pub allowed: Vec<Constant>,
    pub forbidden: Vec<Constant>,
    pub defined_only: bool,
    pub text: Vec<TextRule>,
    /// Rules that are left to Envoy. A test keeps this empty for the built-in types.
    pub unsupported: Vec<String>,
}

/// A value that rules compare. Both sides of a comparison are of one variant.
#[derive(Clone, PartialEq, PartialOrd)]
pub(crate) enum Constant {
    Bool(bool),
    Int(i128),
    Float(f64),
    Nanoseconds(i128),
    Text(String),
}

pub(crate) struct Bound {
    pub limit: Constant,
    pub inclusive: bool,
}

pub(crate) enum TextRule {
    MinChars(usize),
    MaxChars(usize),
    MinBytes(usize),
    MaxBytes(usize),
    Prefix(String),
    Suffix(String),
    Pattern(Regex),
    HeaderName,
    HeaderValue,
    /// What both header rules become with `strict: false`.
    OneLine,
}
