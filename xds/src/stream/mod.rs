//! One xDS stream as a state machine: requests, targets and time go in, and responses come out. Start at `machine`.
//!
//! A change is delivered make-before-break:
//!
//! 1. Clusters go out, the removed ones still among them, with the endpoints and secrets that they warm on.
//! 2. Once the clusters are accepted, listeners and routes follow.
//! 3. Once those are accepted and nothing can use a removed resource, it is removed (`retire`).
//!
//! Each delivered resource is followed by the resources that it refers to (`resend`).
//!
//! A stream delivers one version at a time, its goal, and then skips to the latest (`goal`).

mod diagnose;
mod error;
mod fallback;
mod freshness;
mod goal;
mod machine;
pub mod report;
mod resend;
mod retire;
pub mod secrets;
mod state;
#[cfg(test)]
mod tests;

pub use diagnose::diagnose;
pub use error::StreamError;
pub use fallback::take_rejection;
pub use freshness::Freshness;
pub use machine::{RequestOutcome, parse_node};
pub use state::Stream;
