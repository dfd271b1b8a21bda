//! A field's rules (`validate.rules`), as data. `message/rules.rs` reads and applies them.

use regex::Regex;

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
