//! Staged rollouts: a version goes to its proxies in waves, and is undone if one of them fares badly.
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | Surveys the replicas, and writes each step. It has all the IO |
//! | `evaluator` | Surveys and time in, steps out |
//! | `observer`, `proxy`, `shared_ids` | What is known of each proxy |
//! | `traffic` | Whether load reports show worse traffic |
//! | `next_wave` | Which proxies go next |
//!
//! `chancery_catalog::rollouts` stores the state, and `chancery_xds` serves the two sides.

mod driver;
mod evaluator;
mod input;
mod metrics;
mod next_wave;
mod observer;
mod proxy;
mod shared_ids;
#[cfg(test)]
mod tests;
mod traffic;

pub use self::driver::run;
pub use self::metrics::Metrics;
