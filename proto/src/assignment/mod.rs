//! Live endpoints: whole assignments, and patches that add or remove single hosts.

mod merge;
mod patch;
mod read;

pub(crate) use patch::patch_assignment;
pub use read::empty_assignment;
pub(crate) use read::read_assignment;
