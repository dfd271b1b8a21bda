//! The gates in front of the work: one for new streams, and two lanes for pushes.

mod lanes;
mod rate_limit;

pub use lanes::{Changes, FullLane, Lane};
pub use rate_limit::Pace;
