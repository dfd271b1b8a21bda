//! The immutable configuration that streams are served from.

mod entry;
mod kinds;
mod recent_changes;
mod region_preference;
mod resource_set;
mod rollout;
mod snapshot;
mod table;
mod world;

pub use entry::{Content, Entry};
pub use kinds::{Step, is_listed_whole, retires, step};
pub use recent_changes::{Past, Retired};
pub use region_preference::Regional;
pub use resource_set::{Holding, Live};
pub use rollout::Cohort;
pub use snapshot::Snapshot;
pub use table::Table;
pub use world::{Position, Target, World};
