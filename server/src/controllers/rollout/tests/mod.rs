//! Whole rollouts on virtual time: simulated proxies, three replicas, and an evaluator that judges them.

mod fleet;
mod proxies;
mod shared_ids;
mod traffic;
