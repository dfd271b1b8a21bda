//! Envoy's schema: YAML and JSON to protobuf and back, field rules, references and canonical bytes.
//!
//! Input passes three stages. `text` parses it into a tree that keeps lines. `message` types one resource of
//! that tree by the descriptors in `schema`, checking field rules on the way. `document` lifts, inspects and
//! encodes each resource, and checks the set as a whole.

mod assignment;
mod certificate;
mod diff;
mod document;
mod encoded;
mod hash;
mod hosts;
mod message;
mod name;
mod problem;
mod redact;
mod region;
mod resource;
mod schema;
mod served;
mod suggest;
mod text;
mod wire;

pub use assignment::empty_assignment;
pub use certificate::{authorities_fault, certificate_fault};
pub use diff::{Action, Change, Diff, FieldChange};
pub use document::{Document, FILES_CLUSTER, MAX_RESOURCES, Patch, Source, Update, XDS_CLUSTER};
pub use hash::content_hash;
pub use hosts::{Host, hosts};
pub use name::canonical_name;
pub use problem::{Class, Problem, Problems};
pub use redact::{
    KEY_PLACEHOLDER, PLACEHOLDER, Secrets, hide_keys, holds_key, restore_keys, scrub, without_keys,
};
pub use region::{prefers_own_region, regions, with_region_first};
pub use resource::{Kind, Reference, Resource};
pub use schema::Schema;
pub use served::{as_served, for_grpc, has_expiry};
pub use text::{
    MAX_INPUT_BYTES, Size, may_have_aliases, measure, parse_duration, read_value, to_text, to_yaml,
};

/// What a reader of another YAML or JSON format needs to have the same bounds, lines and messages.
pub mod reading {
    pub use crate::problem::{Report, Subject, printable, quote};
    pub use crate::suggest::{hint, hint_or_choices};
    pub use crate::text::{Budget, Content, Member, Node, Parsed, Scalar, Style, parse, respell};
}
