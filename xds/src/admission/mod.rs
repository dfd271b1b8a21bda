//! The gates in front of the work: one for new streams, and two lanes for pushes.

mod gate;
mod lanes;
mod pace;
mod pump;

pub use gate::{Barrier, Gate, Refusal};
pub use lanes::{Changes, Lane};
pub use pace::Pace;
pub use pump::run as pump;
