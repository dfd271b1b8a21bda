//! A typed protobuf message that keeps its line numbers, with its binary and JSON forms.

mod decode;
mod encode;
mod json;
mod path;
mod rules;
pub(crate) mod time;
mod tree;

pub(crate) use decode::{decode, decode_known_fields, decode_only, decode_resource, undecodable};
pub(crate) use json::{MAX_SAFE_INTEGER, fields_to_json, resource_to_json, to_canonical_json};
pub(crate) use path::{Path, Step};
pub(crate) use time::{format_duration, format_timestamp};
pub(crate) use tree::{Entry, MAX_DEPTH, Message, Value};
