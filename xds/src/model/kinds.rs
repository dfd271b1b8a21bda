//! How each kind of resource is delivered.

use chancery_proto::Kind;

/// The phase of a change in which a kind is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Clusters go first. Envoy acknowledges them only once they can carry traffic.
    Clusters,
    /// Endpoints, secrets and runtime layers. Clusters and listeners warm on them, so they wait for nothing.
    Dependencies,
    /// Everything that can direct traffic to a cluster. These kinds wait until the clusters are accepted.
    Routes,
}

pub fn phase(kind: Kind) -> Phase {
    match kind {
        Kind::Cluster => Phase::Clusters,
        Kind::Endpoints | Kind::Secret | Kind::Runtime => Phase::Dependencies,
        Kind::Listener | Kind::Extension | Kind::ScopedRoute | Kind::Route | Kind::VirtualHost => {
            Phase::Routes
        }
    }
}

/// Whether a state-of-the-world response must list every resource, because what it leaves out is deleted.
pub fn requires_full_state(kind: Kind) -> bool {
    matches!(kind, Kind::Cluster | Kind::Listener | Kind::ScopedRoute)
}

/// Whether a removed resource may still be in use by another, and so stays for a while.
pub fn retires(kind: Kind) -> bool {
    matches!(kind, Kind::Cluster | Kind::Endpoints | Kind::Secret | Kind::Extension | Kind::Route)
}
