//! Builds discovery responses, and caches them so that streams in the same state send the same bytes.

mod builder;
mod cache;
mod encoded;

pub use builder::{PendingNames, ResponseSpec, digest, heartbeat};
pub use cache::Caches;
pub use encoded::{EncodedResponse, References, ResponseSummary};
