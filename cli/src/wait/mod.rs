//! `--wait`: polling until a committed write is live, and the exit code that follows.

pub mod delivery;
pub mod rollout;
