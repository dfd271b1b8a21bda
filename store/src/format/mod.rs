//! Every message that is stored or sent. None of openraft's types is, so upgrading it changes neither.
//!
//! Released formats are for ever: never reuse or retype a tag. Whatever an older release would misread by ignoring it
//! (a new op, condition or row) needs a higher [`FORMAT`].

mod command;
mod log;
mod peer;
mod rows;

pub use command::*;
pub use log::*;
pub use peer::*;
pub use rows::*;

/// The version of the data folder, log entries, checkpoints and peer calls.
pub const FORMAT: u32 = 1;
