//! Features that wait for the cluster version, because an earlier release would misread what they store.

use std::fmt;

use chancery_store::View;

/// Something that is stored only once every member understands it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    EndpointsObjects,
    ListenerSetsAndUdpRoutes,
    Recompiling,
    Sync,
    LiveSecrets,
    Undelete,
    RejectedVersions,
    WavesOfProcesses,
    Layers,
    Discovery,
    Policies,
    Kubernetes,
    Variants,
}

impl Feature {
    pub(crate) fn cluster_version(self) -> u32 {
        self.describe().0
    }

    /// The cluster version that it needs, and its name in a message.
    fn describe(self) -> (u32, &'static str) {
        match self {
            Feature::EndpointsObjects => (2, "storing the kind Endpoints"),
            Feature::ListenerSetsAndUdpRoutes => (2, "storing a ListenerSet or a UDPRoute"),
            Feature::Recompiling => (2, "compiling the stored manifests again"),
            Feature::Layers => (2, "composing snapshots from layers and patches"),
            Feature::Discovery => (2, "storing leases, drains and sources"),
            Feature::Policies => (2, "storing a policy for gateways"),
            Feature::Kubernetes => (2, "storing the objects of a Kubernetes cluster"),
            Feature::Variants => (2, "sharing route tables between sidecars"),
            Feature::LiveSecrets => (2, "storing a live secret"),
            Feature::Undelete => (2, "undeleting a snapshot"),
            Feature::Sync => (2, "syncing a folder"),
            Feature::RejectedVersions => (2, "marking rejected versions"),
            Feature::WavesOfProcesses => (2, "telling apart in a wave the proxies of one id"),
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (version, name) = self.describe();
        write!(f, "{name} needs cluster version {version}")
    }
}

/// The version never falls, so a plan needs no condition on it.
pub fn supports(view: &View, feature: Feature) -> bool {
    view.version >= feature.cluster_version()
}
