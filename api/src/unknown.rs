//! Values in a reply that only a later release knows.

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Wraps each enum of a reply, so that a value of a later release does not make the whole reply
/// unreadable. Requests hold the bare enums, and so refuse such a value.
#[derive(Clone, Debug, PartialEq, Display, From, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OrUnknown<T> {
    #[from]
    Known(T),
    #[display("{}", _0.as_str().map_or_else(|| _0.to_string(), str::to_owned))]
    Unknown(Value),
}

impl<T: PartialEq> PartialEq<T> for OrUnknown<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, OrUnknown::Known(value) if value == other)
    }
}
