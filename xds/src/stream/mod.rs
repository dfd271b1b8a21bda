//! One xDS stream as a state machine: requests, targets and time go in, responses come out.
//!
//! A change is made before anything is broken:
//!
//! 1. clusters go out, the removed ones still among them, with the endpoints and secrets that they warm on;
//! 2. once the clusters are accepted, listeners and routes follow;
//! 3. once those are accepted and nothing can use a removed resource, it goes (`retire`).
//!
//! Whatever a delivered resource names is sent again behind it (`resend`).
//!
//! The stream works toward one version at a time, its `goal`, and then skips to the latest.

mod error;
mod fallback;
mod freshness;
mod goal;
mod machine;
pub mod report;
mod resend;
mod retire;
mod state;
#[cfg(test)]
mod tests;
mod unknown_clusters;

pub use error::StreamError;
pub use fallback::take_rejection;
pub use freshness::Freshness;
pub use machine::{RequestOutcome, parse_node};
pub use state::Stream;
