//! The Chancery server: the write path, the admin API, and the wiring between the store and xDS.

pub mod api;
pub mod catalog;
pub mod fleet;
mod feed;
pub mod serve;
