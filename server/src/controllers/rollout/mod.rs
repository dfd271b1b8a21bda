//! Staged rollouts: a version goes to its proxies in waves, and is undone if one of them fares badly.
//!
//! | Module | Job |
//! |---|---|
//! | `policy` | What the user asks for |
//! | `state` | What is replicated: decisions, and never a proxy's status |
//! | `proxy`, `watch` | Surveys of the replicas and time in, decisions out |
//! | `traffic` | Whether load reports show worse traffic |
//! | `driver` | Runs a watch for each rollout, on the leader |
//!
//! `catalog::rollouts` stores the state, and `chancery_xds` serves the two sides.

mod driver;
mod metrics;
mod proxy;
mod state;
#[cfg(test)]
mod tests;
mod traffic;
mod watch;

pub(crate) use self::driver::run;
pub use self::state::{Cause, Counts, Ending, LastGood, Opened, Phase, Rollout, Verdict};
pub use self::watch::{Opening, Progress, Step};
pub use chancery_api::policy::{Policy, Request, Share, Span, Stages, Wave, Waves};
