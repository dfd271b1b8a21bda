//! Live endpoints: whole assignments, and patches that add or remove single hosts.

mod merge;
mod read;

pub use read::empty_assignment;
pub(crate) use read::{patch_assignment, read_assignment};
