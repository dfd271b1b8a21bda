//! Whole rollouts on virtual time: simulated proxies, three replicas, and a watch that judges them.

mod fleet;
mod proxies;
mod traffic;
mod twins;
