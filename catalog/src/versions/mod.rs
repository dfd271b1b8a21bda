//! Plans a new version of a snapshot, as a pure function of a view, a request and the time.
//!
//! Snapshots, rollouts and manifests all write their versions through the [`Planner`].

mod checks;
mod in_place;
mod items;
mod lifted;
pub mod live_secrets;
mod planner;
pub mod staging;
pub mod superseded;

pub use self::checks::bounded;
pub use self::in_place::is_rejected;
pub use self::items::{Edits, Stored, differences, patched, resource_edits};
pub use self::lifted::is_lifted;
pub use self::planner::{Planner, plan_removal, run_planner};
