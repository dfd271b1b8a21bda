//! Envoy's schema: YAML and JSON to protobuf and back, field rules, references and canonical bytes.
//!
//! Start at [`Schema`]. Below it the modules are layers, each of which uses only those listed before it:
//!
//! | Module | Job |
//! |---|---|
//! | `wire`, `resource`, `name`, `hash`, `encoded` | Resources as bytes, without a schema |
//! | `private_key`, `problem`, `suggest` | Error reports that are safe to show |
//! | `text` | YAML and JSON to a tree that keeps line numbers |
//! | `descriptor` | Message types, from protobuf descriptors |
//! | `message`, `builtin` | Typed messages, to and from protobuf and to JSON |
//! | `read` | A tree to a typed message, with field rules checked |
//! | `redact`, `certificate` | Secrets and certificates within messages |
//! | `document` | Whole files to resources, checked as a set |
//! | `assignment`, `diff`, `patch` | Live endpoints, and comparing and patching resources |

mod assignment;
mod builtin;
mod certificate;
mod descriptor;
mod diff;
mod document;
mod encoded;
mod hash;
mod message;
mod name;
mod patch;
mod private_key;
mod problem;
mod read;
mod redact;
mod resource;
mod schema;
mod suggest;
mod text;
mod wire;

pub use assignment::{HostPatch, empty_assignment, parse_host_address};
pub use certificate::{Certificate, authorities_fault, certificate_fault, holds_certificate};
pub use diff::{Action, Change, Diff, FieldChange};
pub use document::{
    Document, FILES_CLUSTER, Layering, LayeringPlaces, MAX_RESOURCES, Patch, Place, ResourcePatch,
    SecretUse, Source, Update, Written, XDS_CLUSTER, matches_pattern,
};
pub use encoded::{
    Assembler, Host, LAST_RESORT_PRIORITY, LOCALITY_SETTING, Locality, LocalityRule, MANUAL_ORIGIN,
    MAX_PRIORITY, ORIGIN_NOTE, Preference, Splice, as_served, for_grpc, frame_of, has_expiry,
    hosts, pattern_covers, prefers_own_region, regions, spliced, with_region_first, without_notes,
};
pub use hash::{ContentHasher, content_hash};
pub use name::canonical_name;
pub use private_key::{KEY_PLACEHOLDER, PLACEHOLDER, holds_key, without_keys};
pub use problem::{Class, Problem, Problems};
pub use redact::{Secrets, hide_keys, restore_keys, scrub};
pub use resource::{Kind, Reference, Resource};
pub use schema::Schema;
pub use text::{
    MAX_INPUT_BYTES, Size, may_have_aliases, measure, parse_duration, read_value, to_text, to_yaml,
};

/// For readers of other YAML or JSON formats, so that they share the same limits, line numbers and messages.
pub mod reading {
    pub use crate::document::resource_patch;
    pub use crate::problem::{Report, Subject, printable, quote};
    pub use crate::suggest::{hint, hint_or_choices};
    pub use crate::text::{Budget, Content, Member, Node, Parsed, Scalar, Style, parse, respell};
}
