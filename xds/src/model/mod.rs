//! The immutable configuration that streams are served from.

mod assignments;
mod entry;
mod kinds;
mod locality_rules;
mod recent_changes;
mod region_preference;
mod resource_set;
mod rollout;
mod snapshot;
mod table;
mod world;

pub use entry::{Content, Entry};
pub use kinds::{Phase, phase, requires_full_state, retires};
pub use recent_changes::{RecentChanges, Retired};
pub use region_preference::RegionPreference;
pub use resource_set::{LiveEndpoints, ResourceSet};
pub use rollout::Cohort;
pub use snapshot::Snapshot;
pub use table::Table;
pub use world::{Position, Target, World};
