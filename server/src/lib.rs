//! A Chancery replica: the admin API, the background loops, and the wiring between the store and xDS.

pub mod api;
mod controllers;
mod feed;
pub mod fleet;
mod metrics;
mod peers;
pub mod serve;
