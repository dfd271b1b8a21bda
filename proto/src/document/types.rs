//! Whole inputs: Envoy's two file forms, read as one set of resources.

mod address;
mod agreement;
mod certificates;
mod check;
mod inspect;
mod lift;
mod load;
mod references;
mod rejections;
mod update;

use std::collections::HashMap;

pub(crate) use inspect::check_host_addresses;
pub(crate) use load::{name_fault, name_field};
pub use update::Update;

use crate::problem::{Problems, Subject};
use crate::{Kind, Reference, Resource, Schema};
use load::Loader;
use references::Site;

/// The cluster through which a generated bootstrap reaches Chancery. It always counts as external.
pub const XDS_CLUSTER: &str = "chancery_xds";
/// The cluster through which a generated bootstrap reads its certificate files. Envoy starts clusters in the order of
/// their names, and [`XDS_CLUSTER`] needs this one.
pub const FILES_CLUSTER: &str = "chancery_files";

/// The most that one snapshot may have.
pub const MAX_RESOURCES: usize = 100_000;

/// The message that lends a resource a `ttl`.
pub(crate) const WRAPPER_TYPE: &str = "envoy.service.discovery.v3.Resource";

/// One file, or a request's body.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// Shown in problems.
    pub name: Option<&'a str>,
    pub bytes: &'a [u8],
}

/// What an input would serve.
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// Sorted by kind and name.
    pub resources: Vec<Resource>,
    /// Clusters that live in the proxies' own bootstrap. Sorted and distinct.
    pub external_clusters: Vec<String>,
    pub warnings: Vec<String>,
    origins: HashMap<Kind, HashMap<String, Origin>>,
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
struct Origin {
    subject: Subject,
    name_line: u32,
    /// For a listener.
    address_line: u32,
    sites: Vec<Site>,
    /// The clusters that its `api_config_source`s name.
    source_clusters: Vec<Site>,
}

impl Document {
    fn origin(&self, kind: Kind, name: &str) -> Option<&Origin> {
        self.origins.get(&kind)?.get(name)
    }
}

impl Schema {
    /// Reads files as one snapshot: syntax, types, field rules, lifting and duplicates, but not references.
    pub fn read(&self, files: &[Source<'_>]) -> Result<Document, Problems> {
        let mut loader = Loader::load(self, files, false);
        check::listener_addresses(
            self,
            &loader.document.resources,
            Some(&loader.document),
            &mut loader.report,
        );
        Ok(loader.finish()?.put)
    }

    /// [`Schema::read`] and [`Schema::check`], with the problems of both reported at once. The document's external
    /// clusters include the given ones.
    pub fn read_checked(
        &self,
        files: &[Source<'_>],
        external_clusters: &[String],
    ) -> Result<Document, Problems> {
        let mut loader = Loader::load(self, files, false);
        let external = &mut loader.document.external_clusters;
        external
            .extend(external_clusters.iter().map(|name| crate::canonical_name(name).into_owned()));
        external.sort();
        external.dedup();
        // What could not be parsed may define anything, so nothing can be called missing.
        if loader.complete {
            let document = &loader.document;
            check::all(
                self,
                &document.resources,
                &document.external_clusters,
                Some(document),
                &mut loader.report,
            );
        }
        Ok(loader.finish()?.put)
    }

    /// Reads either file form, with an optional top-level `remove: [{type, name}]`.
    pub fn read_patch(&self, body: &[u8]) -> Result<Patch, Problems> {
        let mut loader = Loader::load(self, &[Source { name: None, bytes: body }], true);
        check::listener_addresses(
            self,
            &loader.document.resources,
            Some(&loader.document),
            &mut loader.report,
        );
        loader.finish()
    }
}
