//! YAML and JSON text, as a tree that keeps line numbers. It knows nothing of Envoy's types.

mod duration;
mod emit;
mod encoding;
mod json;
mod limits;
mod node;
mod parse;
mod re2;
mod yaml;

pub use duration::parse_duration;
pub use emit::to_yaml;
pub use encoding::to_text;
pub use limits::{Budget, MAX_INPUT_BYTES, Size, may_have_aliases};
pub use node::{Content, Member, Node, Parsed, Scalar, Style};
pub(crate) use parse::{empty_input, parse_one};
pub use parse::{measure, parse, read_value};
pub use re2::respell;
