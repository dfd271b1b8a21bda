//! The assignments that a proxy gets with its own region first.

use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::entry::Entry;
use crate::names::{Name, NameSet, combine, fingerprint};

/// Shared by the streams of one region on one snapshot.
#[derive(Debug)]
pub struct RegionPreference {
    region: Name,
    names: Arc<NameSet>,
    id: u64,
    digest: u64,
}

impl RegionPreference {
    pub fn id_of(region: &str, names: &NameSet) -> u64 {
        combine([fingerprint(region.as_bytes()), names.id()])
    }

    pub fn new(region: &str, names: Arc<NameSet>) -> RegionPreference {
        let seed = xxh3_64(region.as_bytes());
        let hashes = names.iter().map(|name| xxh3_64_with_seed(name.as_bytes(), seed));
        let (id, digest) =
            (RegionPreference::id_of(region, &names), hashes.fold(0, u64::wrapping_add));
        RegionPreference { region: region.into(), names, id, digest }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// A hash that is equal on every replica, which `id` is not.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.names.iter()
    }

    /// `None` where the proxy gets the assignment as it was written.
    pub fn variant(&self, entry: &Entry) -> Option<Entry> {
        let written = &entry.content;
        let body = written.body.as_ref().filter(|_| self.names.contains(&written.name))?;
        let variants = written.variants.get_or_init(|| {
            let regions = chancery_proto::regions(body).into_iter();
            Box::new(regions.map(|region| (region.into(), OnceLock::new())).collect())
        });
        let content = variants
            .get(&self.region)?
            .get_or_init(|| written.variant(chancery_proto::with_region_first(body, &self.region)));
        Some(Entry { content: content.clone(), revision: entry.revision })
    }
}
