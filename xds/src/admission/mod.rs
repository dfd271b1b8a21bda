//! Limits on the work that a replica takes on: the rate of new streams, and two lanes for pushes.
//!
//! `gate` applies the first and `transport::scheduler` the second.

mod full_lane;
mod lanes;
mod rate_limit;
mod reasons;
mod turns;

pub use full_lane::FullLane;
pub use lanes::{Changes, Lane};
pub use rate_limit::RateLimiter;
pub use reasons::{Dismissal, Refusal};
pub use turns::{Backlog, Turns};
