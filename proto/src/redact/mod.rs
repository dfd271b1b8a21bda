//! Hides the values of fields that their descriptors mark as sensitive, and private keys in any other field.
//!
//! The smallest thing that is hidden is a *secret*. Each leaves `PLACEHOLDER` in its place, so that a document which
//! is written back shows where the stored values belong (`restore`). A secret is one of:
//!
//! - text or bytes within a sensitive field;
//! - an `Any` within a sensitive field, or around a sensitive value that cannot hold the placeholder;
//! - the value of a `TypedStruct`, which is stored as such only if its type was unknown, so that any of it may be secret;
//! - any other text, bytes or `Struct` that holds a private key. That leaves `KEY_PLACEHOLDER`.

mod classify;
mod json;
mod mask;
mod pairing;
mod restore;
mod scrub;

pub use json::{hide_keys, restore_keys};
pub(crate) use mask::{NumberedMasks, redact_body, to_redacted_json};
pub(crate) use restore::restore;
pub(crate) use scrub::collect_secrets;
pub use scrub::{Secrets, scrub};
