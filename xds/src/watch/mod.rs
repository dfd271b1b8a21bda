//! The state of one resource type on one stream, and the rules that concern only that type.
//!
//! `stream` holds a watch for each type that the proxy has asked for, and orders their responses.

mod placeholder;
mod rebase;
pub mod resume;
mod send;
mod state;
mod subscribe;

pub use placeholder::placeholder_cluster;
pub use rebase::rebase;
pub use send::{Response, Sender, deadlines};
pub use state::{Context, InitialVersions, MIN_GRACE, PushCause, Retiring, Watch};
pub use subscribe::subscribe;
