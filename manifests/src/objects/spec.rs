//! The trait of the types that objects are parsed into.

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
