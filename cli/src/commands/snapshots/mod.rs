//! The commands that read and write snapshots. `apply`, `get`, `delete` and `diff` hand manifests
//! on to the `manifests` module.

pub mod apply;
pub mod delete;
pub mod diff;
pub mod get;
pub mod rollback;
mod write;
