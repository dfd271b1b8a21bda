//! Every message that is stored or sent. None is a type of openraft's, so upgrading that changes no format.
//!
//! Released formats are permanent: never reuse or retype a tag. Whatever an older release would misread by ignoring it
//! (a new op, condition or row) needs a higher [`NEWEST_VERSION`], and is used only once the cluster has reached it.

mod command;
mod log;
mod peer;
mod rows;

pub use command::*;
pub use log::*;
pub use peer::*;
pub use rows::*;

/// The newest cluster version that this release can apply. Log entries, checkpoints and backups state the version
/// that the cluster had as their format.
pub const NEWEST_VERSION: u32 = 2;
/// The format of the `member` file. A change takes a number above the last release's [`NEWEST_VERSION`], so
/// that earlier releases refuse it.
pub const IDENTITY_FORMAT: u32 = 1;
/// The newest format of peer calls.
pub const WIRE_FORMAT: u32 = 2;

/// The format of the calls in a cluster of that version. A member that speaks only format 1 takes log entries without
/// checking their format, so it must be made to refuse the call.
pub fn wire_format(cluster_version: u32) -> u32 {
    if cluster_version > 1 { WIRE_FORMAT } else { 1 }
}
