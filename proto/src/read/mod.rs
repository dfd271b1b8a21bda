//! Reads a YAML or JSON tree as a typed message, and checks field rules on the way.
//!
//! An invalid value is reported and left out, so that one pass finds every problem and later checks can still run.

mod context;
mod fields;
mod message;
mod scalar;

pub(crate) use context::Context;
