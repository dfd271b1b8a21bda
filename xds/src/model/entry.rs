//! One resource: its encoded content, and the revision that wrote it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use chancery_map::{Chunks, Named, Slot};
use chancery_proto::{Kind, LocalityRule, Resource, Splice};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::names::{Name, combine, fingerprint};
use crate::wire::response::{self, Any, ProtoDuration};

/// An assignment's variant for each region that it names. A variant is built when a proxy of that region first needs
/// it.
pub(super) type Variants = OnceLock<Box<HashMap<Name, OnceLock<Arc<Content>>>>>;

/// An assignment as locality rules make it, by the fingerprint of a rule and a locality.
pub(super) type Localized = OnceLock<Box<Mutex<HashMap<u64, Arc<Content>>>>>;

/// A resource's content, shared by every snapshot that has it.
#[derive(Debug)]
pub struct Content {
    pub(crate) name: Name,
    /// Equal on every replica and in every release, because it is part of the xDS version.
    pub(crate) hash: u64,
    /// `None` for a resource that a proxy reports holding, and that must not be sent to it.
    pub(crate) body: Option<Bytes>,
    /// The content that has this body, and what is changed in it each time that it is encoded.
    spliced: Option<Box<(Arc<Content>, Vec<Splice>)>>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) references: Arc<[(Kind, Name)]>,
    pub(crate) aliases: Box<[String]>,
    /// Set for a cluster whose assignment is sent to each proxy with that proxy's region first.
    pub(crate) prefers_own_region: bool,
    pub(super) variants: Variants,
    /// Set for a cluster whose assignment depends on each proxy's locality.
    pub(super) locality_rule: Option<Arc<LocalityRule>>,
    pub(super) localized: Localized,
    /// The assignment as gRPC clients get it, built on first use.
    for_grpc: OnceLock<Arc<Content>>,
}

impl Content {
    /// `digest` is a cryptographic hash of the body.
    pub fn new(resource: Resource, digest: &[u8; 32]) -> Content {
        let ttl_ms = resource.ttl.map_or(0, |ttl| ttl.as_millis() as u64);
        let served = chancery_proto::as_served(&resource);
        // A rewritten body needs another version. The low half of the hash must not change, because it is the tag of a
        // retiring cluster.
        let rewritten = served.as_ref().map_or(0, |body| (xxh3_64(body) | 1) << 32);
        Content {
            name: resource.name.into(),
            hash: xxh3_64_with_seed(digest, ttl_ms) ^ rewritten,
            prefers_own_region: resource.kind == Kind::Cluster
                && chancery_proto::prefers_own_region(&resource.body),
            variants: Variants::new(),
            locality_rule: (resource.kind == Kind::Cluster)
                .then(|| LocalityRule::of_cluster(&resource.body).map(Arc::new))
                .flatten(),
            localized: Localized::new(),
            for_grpc: OnceLock::new(),
            body: Some(served.unwrap_or(resource.body)),
            spliced: None,
            ttl: resource.ttl,
            references: resource
                .references
                .into_iter()
                .map(|to| (to.kind, to.name.into()))
                .collect(),
            aliases: resource.aliases.into(),
        }
    }

    /// A route table that differs from `shared` by these splices, and takes no memory for the rest.
    pub fn spliced(shared: Arc<Content>, splices: Vec<Splice>) -> Content {
        let mut hash = shared.hash;
        for Splice { kept, removed, inserted } in &splices {
            let place = [*kept, *removed, hash].map(u64::to_le_bytes);
            hash = xxh3_64_with_seed(inserted, xxh3_64(place.as_flattened()));
        }
        let bare = Content::bare(&shared.name, hash, shared.body.clone());
        let (ttl, references) = (shared.ttl, shared.references.clone());
        Content { ttl, references, spliced: Some(Box::new((shared, splices))), ..bare }
    }

    /// An assignment that is in no stored body, as it is to be served.
    pub fn of_assignment(name: &Name, body: Bytes) -> Content {
        Content::bare(name, xxh3_64(&body), Some(body))
    }

    fn bare(name: &Name, hash: u64, body: Option<Bytes>) -> Content {
        let (ttl, references, aliases, prefers_own_region, variants, for_grpc) = Default::default();
        Content {
            name: name.clone(),
            hash,
            body,
            spliced: None,
            ttl,
            references,
            aliases,
            prefers_own_region,
            variants,
            locality_rule: None,
            localized: Localized::new(),
            for_grpc,
        }
    }

    /// The same assignment in another form, with a hash of its own unless the bytes are equal.
    pub(super) fn variant(&self, body: Bytes) -> Arc<Content> {
        let (hash, body) = match &self.body {
            Some(own) if *own == body => (self.hash, own.clone()),
            _ => (xxh3_64_with_seed(&body, self.hash), body),
        };
        Arc::new(Content { ttl: self.ttl, ..Content::bare(&self.name, hash, Some(body)) })
    }

    pub(crate) fn references_to(&self, kind: Kind) -> impl Iterator<Item = &Name> {
        self.references.iter().filter(move |(to, _)| *to == kind).map(|(_, name)| name)
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Content) -> bool {
        self.hash == other.hash
    }
}

impl Named for Content {
    fn name(this: &Arc<Content>) -> &Name {
        &this.name
    }

    fn chunks() -> &'static Chunks<Content> {
        static CHUNKS: Chunks<Content> = Chunks::new(Default::default);
        &CHUNKS
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub content: Arc<Content>,
    /// The store revision that last wrote it.
    pub revision: u64,
}

impl Entry {
    /// An assignment without hosts, or a runtime layer without keys. Both encode as a name in field 1.
    pub(crate) fn empty(name: &Name) -> Entry {
        Entry::generated(name, chancery_proto::empty_assignment(name))
    }

    /// A resource that is in no snapshot.
    pub(crate) fn generated(name: &Name, body: Bytes) -> Entry {
        Entry::synthetic(name, xxh3_64(&body), Some(body), Arc::default(), 0)
    }

    /// Represents this resource on a proxy that already holds it.
    pub(crate) fn without_body(&self) -> Entry {
        Entry::synthetic(
            self.name(),
            self.hash(),
            None,
            self.content.references.clone(),
            self.revision,
        )
    }

    /// Represents unknown content that a proxy holds under `name`. It differs from every real resource, and may refer
    /// to any.
    pub(crate) fn unknown(name: &Name) -> Entry {
        Entry::synthetic(name, 0, None, Arc::default(), 0)
    }

    pub(super) fn for_grpc(self) -> Entry {
        let Some(body) = &self.content.body else { return self };
        let make = || self.content.variant(chancery_proto::for_grpc(body));
        Entry { content: self.content.for_grpc.get_or_init(make).clone(), revision: self.revision }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.content.body.is_none() && self.hash() == 0
    }

    fn synthetic(
        name: &Name,
        hash: u64,
        body: Option<Bytes>,
        references: Arc<[(Kind, Name)]>,
        revision: u64,
    ) -> Entry {
        let content = Content { references, ..Content::bare(name, hash, body) };
        Entry { content: Arc::new(content), revision }
    }

    pub(crate) fn name(&self) -> &Name {
        &self.content.name
    }

    pub(crate) fn hash(&self) -> u64 {
        self.content.hash
    }

    /// Whether a proxy that holds `self` must be sent `next`.
    pub(crate) fn differs_from(&self, next: &Entry) -> bool {
        // A proxy may report a resource that it has deleted, if it rejected the response that deleted it.
        let only_reported = self.content.body.is_none();
        // A heartbeat must quote the version that the proxy holds, so a resource with a TTL is sent when only its
        // revision changes.
        let restamped = next.content.ttl.is_some() && self.revision != next.revision;
        self.hash() != next.hash() || only_reported || restamped
    }

    pub(crate) fn id(&self) -> u64 {
        let sendable = self.content.body.is_some().into();
        combine([fingerprint(self.name().as_bytes()), self.hash(), self.revision, sendable])
    }

    /// `None` if the entry has no body to send.
    pub(crate) fn to_any(&self, kind: Kind) -> Option<Any> {
        let splices = self.content.spliced.as_ref().map_or(&[][..], |spliced| &spliced.1);
        let value = chancery_proto::spliced(self.content.body.as_ref()?, splices);
        Some(Any { type_url: kind.type_url().to_owned(), value })
    }

    /// A resource without a body, which only renews the TTL.
    pub(crate) fn to_heartbeat(&self, version: String) -> response::Resource {
        let ttl = self.content.ttl.map(ProtoDuration::from);
        response::Resource { version, name: self.name().to_string(), ttl, ..Default::default() }
    }

    pub(crate) fn to_resource(&self, kind: Kind, version: String) -> response::Resource {
        let aliases = self.content.aliases.to_vec();
        response::Resource { resource: self.to_any(kind), aliases, ..self.to_heartbeat(version) }
    }
}

impl From<Slot<'_, Content>> for Entry {
    fn from(slot: Slot<'_, Content>) -> Entry {
        Entry { content: slot.content.clone(), revision: slot.revision }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.revision == other.revision && self.hash() == other.hash()
    }
}
