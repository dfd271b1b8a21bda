//! What Envoy rejects when it loads a resource, although every field obeys its rules.
//!
//! A check belongs here only if both the oldest and the newest supported Envoy reject the resource, on any machine.
//! The end-to-end tests in `verdicts` confirm that with real Envoys.

mod balancing;
mod bootstrap;
mod chains;
mod check;
mod clusters;
mod collector;
mod extensions;
mod filters;
mod listeners;
mod routes;
mod syntax;
mod tls;

pub(crate) use check::{SKIP_SETTING, check};
