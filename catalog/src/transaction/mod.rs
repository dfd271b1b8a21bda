//! The transaction runner that all kinds of record share.
//!
//! A write begins ([`Write::begin`]), and then commits a [`Plan`] that it makes from a view ([`Write::commit`]).

mod input;
pub mod memory;
mod plan;
pub mod quota;
mod reservation;
mod runner;
pub mod schemas;
mod workers;
mod write;
mod write_queue;

pub use self::input::Input;
pub use self::plan::{Plan, if_unchanged, require_feature, require_unfrozen};
pub use self::runner::Runner;
pub use self::workers::Lane;
pub use self::write::Write;
pub use self::write_queue::WritePermit;
