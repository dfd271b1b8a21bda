//! What the typed forms of all kinds share.

use std::any::Any;

use serde::de::DeserializeOwned;

use super::kind::Kind;

/// The typed form of a kind, read from the object's `spec`, or from the whole object if it has none.
///
/// It is given JSON that has passed the kind's schema and has its defaults. It must also accept whatever an earlier
/// release stored, so a rule that may get stricter belongs in the schema or in `read::checks`, never in `Deserialize`.
pub trait Spec: DeserializeOwned + Any + Send + Sync {
    const KIND: Kind;
}

pub struct FieldError {
    /// The path from the top of the object, such as `spec.rules[0].filters[1]`.
    pub field: String,
    pub message: String,
}

pub fn field_error(field: impl Into<String>, message: impl Into<String>) -> FieldError {
    FieldError { field: field.into(), message: message.into() }
}
