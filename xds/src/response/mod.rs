//! Builds discovery responses, and caches them so that streams in the same state send the same bytes.

mod builder;
mod cache;
mod encoded;
mod interner;
mod references;

pub use builder::{Order, Owed, digest, heartbeat};
pub use cache::Shared;
pub use encoded::{Plan, Summary};
pub use references::Named;
