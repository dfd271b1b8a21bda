//! Compiled snapshots with their hashes and sources as they are stored, each worked out once.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use chancery_manifests::{ObjectId, ProxyRole, Snapshot, Variant};
use chancery_proto::{ContentHasher, Kind, Resource};
use chancery_store::{BodyHash, Content};

use crate::model::layout::VariantMeta;

pub struct Output {
    /// It is empty for a role that nothing is left of.
    pub variant: Variant,
    pub hash: String,
    shared: Arc<Shared>,
    /// The hash of an earlier output that has the same clusters.
    pub same_clusters_as: Option<String>,
}

impl Output {
    /// Its resources, but without the splices.
    pub fn shared_resources(&self) -> &[Resource] {
        &self.variant.shared.resources
    }

    pub fn sources(&self) -> &Sources {
        &self.shared.sources
    }

    /// Its route tables as all their variants store them.
    pub fn shared_tables(&self) -> &[(Arc<Content>, VariantMeta)] {
        let stored = |table: &Resource| {
            let (body, meta) = VariantMeta::of(table);
            (Content::new(table.name.as_str().into(), body, Bytes::new()), meta)
        };
        let tables = self.shared_resources().iter().filter(|it| it.kind == Kind::Route);
        self.shared.tables.get_or_init(|| tables.map(stored).collect())
    }
}

pub struct Sources {
    ids: Arc<[ObjectId]>,
    /// Their paths, a line each.
    pub text: Bytes,
    pub hash: BodyHash,
}

impl Sources {
    fn new(ids: Arc<[ObjectId]>) -> Sources {
        let text = Bytes::from(ids.iter().map(|id| id.path() + "\n").collect::<String>());
        Sources { ids, hash: BodyHash::of(&text), text }
    }

    fn are(&self, ids: &Arc<[ObjectId]>) -> bool {
        Arc::ptr_eq(&self.ids, ids) || self.ids == *ids
    }
}

#[derive(Default)]
pub struct Outputs {
    /// What each role shared last time, and its hash.
    last: BTreeMap<ProxyRole, (Arc<Shared>, String)>,
    hasher: ContentHasher,
}

/// What is the same for all variants of a snapshot.
struct Shared {
    snapshot: Weak<Snapshot>,
    hash: String,
    clusters_hash: [u8; 32],
    sources: Arc<Sources>,
    tables: OnceLock<Vec<(Arc<Content>, VariantMeta)>>,
}

impl Outputs {
    pub fn of(&mut self, variants: BTreeMap<ProxyRole, Variant>) -> BTreeMap<ProxyRole, Output> {
        let (mut last, mut outputs) = (std::mem::take(&mut self.last), BTreeMap::new());
        let mut known: HashMap<_, _> =
            last.values().map(|(shared, _)| (shared.snapshot.as_ptr(), shared.clone())).collect();
        for (role, variant) in variants {
            let before = last.remove(&role);
            let work_out = || self.work_out(&variant.shared, before.as_ref().map(|it| &it.0));
            let shared = known.entry(Arc::as_ptr(&variant.shared)).or_insert_with(work_out).clone();
            let before = before.filter(|(before, _)| before.clusters_hash == shared.clusters_hash);
            let (hash, same_clusters_as) = (variant.hash(&shared.hash), before.map(|it| it.1));
            self.last.insert(role.clone(), (shared.clone(), hash.clone()));
            outputs.insert(role, Output { variant, hash, shared, same_clusters_as });
        }
        outputs
    }

    fn work_out(&mut self, snapshot: &Arc<Snapshot>, before: Option<&Arc<Shared>>) -> Arc<Shared> {
        // Sidecars follow each other, and mostly have the same sources.
        let mut others = self.last.values().next_back().map(|it| &it.0).into_iter().chain(before);
        let sources = others.find(|it| it.sources.are(&snapshot.sources));
        let sources = sources.map(|it| it.sources.clone());
        Arc::new(Shared {
            snapshot: Arc::downgrade(snapshot),
            hash: self.hasher.hash(&snapshot.resources),
            clusters_hash: self.hasher.of_clusters(),
            sources: sources.unwrap_or_else(|| Sources::new(snapshot.sources.clone()).into()),
            tables: OnceLock::new(),
        })
    }
}
