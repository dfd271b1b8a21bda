//! Envoy's schema: YAML and JSON to protobuf and back, field rules, references and canonical bytes.

mod resource;

pub use resource::{Kind, Reference, Resource};
