//! What `apply`, `get`, `delete`, `diff`, `validate` and `render` do with manifests, and `explain`.

pub mod explain;
pub mod get;
mod names;
pub mod offline;
pub mod report;
pub mod write;
