//! What goes into and comes out of reading an input.

use std::collections::HashMap;

use super::layering::{Layering, LayeringPlaces, Place};
use super::references::Usage;
use crate::problem::Subject;
use crate::resource::{Kind, Reference, Resource};

/// The cluster through which a generated bootstrap reaches Chancery. It always counts as external.
pub const XDS_CLUSTER: &str = "chancery_xds";
/// The cluster through which a generated bootstrap reads its certificate files. Envoy starts clusters in the order of
/// their names, and [`XDS_CLUSTER`] needs this one.
pub const FILES_CLUSTER: &str = "chancery_files";

/// The most that one snapshot may have.
pub const MAX_RESOURCES: usize = 100_000;

/// One file, or a request's body.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// The file name that problems show.
    pub name: Option<&'a str>,
    pub bytes: &'a [u8],
}

/// The resources of an input, checked and encoded.
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// Sorted by kind and name.
    pub resources: Vec<Resource>,
    /// Clusters that live in the proxies' own bootstrap. Sorted and distinct.
    pub external_clusters: Vec<String>,
    pub warnings: Vec<String>,
    pub layering: Layering,
    pub layering_places: LayeringPlaces,
    pub(super) origins: HashMap<Kind, HashMap<String, Origin>>,
}

/// A change to some of a snapshot's resources. Nothing is both put and removed.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    pub put: Document,
    /// Sorted and distinct.
    pub remove: Vec<Reference>,
}

/// Where a resource was written. For a lifted one, the subject is the listener or cluster that held it.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub subject: Subject,
    pub name_line: u32,
    /// The line of a listener's address.
    pub address_line: u32,
    pub usages: Vec<Usage>,
    /// The clusters that its `api_config_source`s name.
    pub source_clusters: Vec<Usage>,
}

/// Where a resource of a composed snapshot was written.
pub enum Written<'a> {
    /// In this input, which knows the line of each field.
    In(&'a Document),
    At(Place),
}

impl Document {
    /// Where the input has a resource of this kind and name.
    pub fn place(&self, resource: &Resource) -> Option<Place> {
        let origin = self.origin(resource.kind, &resource.name)?;
        Some(Place(origin.subject.file.clone(), origin.name_line))
    }

    pub(super) fn origin(&self, kind: Kind, name: &str) -> Option<&Origin> {
        self.origins.get(&kind)?.get(name)
    }
}
