//! Routes that are valid one by one, and that together do not do what their authors expect.

mod hidden;
mod hosts;

pub use hidden::{Hidden, hidden, note_hidden};
pub use hosts::note_shared_hosts;
