//! Bounds on the memory that requests and replies hold.

pub mod config;
pub mod replies;
pub mod writes;
