//! The immutable configuration that streams are served from.

mod region_preference;
mod resource_set;
mod rollout;
mod snapshot;
mod table;
mod world;

pub use region_preference::Regional;
pub use resource_set::{Holding, Live};
pub use rollout::{Cohort, proxy_key};
pub use snapshot::{Past, Retired, Snapshot};
pub use table::{Content, Entry, Table};
pub use world::{Position, Target, World};

use chancery_proto::Kind;

/// The step of a change in which a kind is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// First, and acknowledged only once they can carry traffic.
    Clusters,
    /// What clusters and listeners warm on. It waits for nothing.
    Leaves,
    /// Whatever can direct traffic to a cluster. It waits until the clusters are accepted.
    Routes,
}

pub fn step(kind: Kind) -> Step {
    match kind {
        Kind::Cluster => Step::Clusters,
        Kind::Endpoints | Kind::Secret | Kind::Runtime => Step::Leaves,
        Kind::Listener | Kind::Extension | Kind::ScopedRoute | Kind::Route | Kind::VirtualHost => {
            Step::Routes
        }
    }
}

/// Whether a state-of-the-world response must list every resource, because what it leaves out is deleted.
pub fn is_listed_whole(kind: Kind) -> bool {
    matches!(kind, Kind::Cluster | Kind::Listener | Kind::ScopedRoute)
}

/// Whether a removed resource may still be in use by another, and so stays for a while.
pub fn retires(kind: Kind) -> bool {
    matches!(kind, Kind::Cluster | Kind::Endpoints | Kind::Secret | Kind::Extension | Kind::Route)
}
