//! The one gate for what an earlier release would misread: the cluster's version.

use std::fmt;

use chancery_store::View;

use super::{Catalog, Error};

/// Something that is stored only once every member understands it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    EndpointsObjects,
    Recompiling,
    Undelete,
    RejectedVersions,
    WavesOfProcesses,
}

impl Feature {
    /// The cluster version that it needs, and its name in a message.
    fn describe(self) -> (u32, &'static str) {
        match self {
            Feature::EndpointsObjects => (2, "storing the kind Endpoints"),
            Feature::Recompiling => (2, "compiling the stored manifests again"),
            Feature::Undelete => (2, "undeleting a snapshot"),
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
    view.version >= feature.describe().0
}

/// For a plan. The write that runs the plan adds the members' names to the error.
pub fn require(view: &View, feature: Feature) -> Result<(), Error> {
    if supports(view, feature) { Ok(()) } else { Err(Error::Upgrade(feature, Vec::new())) }
}

impl Catalog {
    /// Makes the error of [`require`] name the members that hold the version back.
    pub(super) async fn naming_members(&self, error: Error) -> Error {
        let Error::Upgrade(feature, _) = error else { return error };
        let members = self.store.status().await.members.into_iter();
        let behind = members.filter(|member| member.version < Some(feature.describe().0));
        Error::Upgrade(feature, behind.map(|member| member.name).collect())
    }
}
