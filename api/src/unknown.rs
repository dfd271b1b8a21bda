//! Values in a reply that only a later release knows.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Wraps each enum of a reply, so that a value of a later release does not make the whole reply
/// unreadable. Requests hold the bare enums, and so refuse such a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OrUnknown<T> {
    Known(T),
    Unknown(Value),
}

impl<T> From<T> for OrUnknown<T> {
    fn from(value: T) -> Self {
        OrUnknown::Known(value)
    }
}

impl<T: PartialEq> PartialEq<T> for OrUnknown<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, OrUnknown::Known(value) if value == other)
    }
}

impl<T: fmt::Display> fmt::Display for OrUnknown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            OrUnknown::Known(value) => value.fmt(f),
            OrUnknown::Unknown(Value::String(name)) => f.write_str(name),
            OrUnknown::Unknown(value) => value.fmt(f),
        }
    }
}
