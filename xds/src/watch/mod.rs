//! The state of one resource type on one stream, and the rules that concern only that type.
//!
//! `stream` holds a watch for each type that the proxy has asked for, and orders their responses.

mod context;
mod placeholder;
mod rebase;
pub mod resume;
mod revisions;
mod send;
mod state;
mod subscribe;

pub use context::{Context, PushCause, Response};
pub use placeholder::placeholder_cluster;
pub use rebase::rebase;
pub use revisions::emptied_revision;
pub use send::{Sender, deadlines};
pub use state::{InitialVersions, MIN_GRACE, Retiring, Watch};
pub use subscribe::subscribe;
