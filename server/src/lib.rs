//! The Chancery server: the write path, the admin API, and the wiring between the store and xDS.

pub mod api;
pub mod catalog;
mod feed;
pub mod fleet;
pub mod rollout;
pub mod serve;
