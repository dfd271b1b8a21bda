//! The keys and groups under which each kind of record is stored.
//!
//! | Key kind, name | Versioned | Groups and items | Meta |
//! |---|---|---|---|
//! | `snapshot`, name | yes | a group for each [`Kind::label`], an item for each resource | [`ItemMeta`]; [`SnapshotMeta`] on the record |
//! | the same, of a layer or with layers or patches | yes | also [`SOURCE_GROUP`] and [`WRITTEN_GROUP`]; see `model::snapshot` | as above |
//! | `layers`, empty | no | none | see [`layers_key`] |
//! | `endpoints`, snapshot name or [`SHARED`] | no | see `model::hosts` | none |
//! | `leases`, empty | no | none | see `leases::keeper` |
//! | `secrets`, snapshot name or [`SHARED`] | no | group `secret`, an item for each live secret | see `model::secrets` |
//! | `secret-supply` and `secret-use`, empty | no | none | see `model::secrets` |
//! | `past`, snapshot name | no | superseded resources by kind label, and [`DRAIN_GROUP`] | [`SupersededMeta`], [`DrainMeta`] |
//! | `rollout` and `rollout-policy`, snapshot name | no | see `model::rollouts` | the state, or the policy, as JSON |
//! | `rejections`, snapshot name | no | an item for each version that a proxy rejected, with JSON | none |
//! | `owner`, snapshot name | no | none | see `model::ownership` |
//! | `sync`, an owner's name | no | none | see `model::ownership` |
//! | `deleted-KIND`, snapshot name | as `KIND` | each record of a deleted snapshot, as it was | as `KIND` |
//! | `deletion`, snapshot name | yes: one version, for its time | none | none |
//! | `descriptors`, empty | no | group [`SETS_GROUP`], an item for each descriptor set | none |
//! | `descriptor-use`, empty | no | none | see [`descriptor_use_key`] |
//! | `tokens`, empty | no | group [`TOKENS_GROUP`], an empty item for each token, named by its hash | the token as JSON |
//! | `freeze`, empty | no | none | a format byte, then the freeze as JSON |
//! | `sources`, empty; `source-services`, a source's name | no | see `sources::stored` | none |
//! | `manifests`, three names | no | see `manifests::stored` | a format |
//! | `audit`, a trail's name | yes: a version is an entry | none | none |
//!
//! These names and field numbers are a stored format: add to them, never change them.

use std::borrow::Borrow;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_proto::{Kind, Reference, Resource, Splice, spliced};
use chancery_store::{Item, Items, Key, Op, Put, Record, View};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use prost::Message;

pub const SNAPSHOT: &str = "snapshot";
pub const ENDPOINTS: &str = "endpoints";
pub const LEASES: &str = "leases";
pub const SECRETS: &str = "secrets";
pub const SUPERSEDED: &str = "past";
pub const DESCRIPTORS: &str = "descriptors";
pub const DESCRIPTOR_USE: &str = "descriptor-use";
pub const TOKENS: &str = "tokens";
pub const FREEZE: &str = "freeze";
pub const MANIFESTS: &str = "manifests";
pub const SOURCES: &str = "sources";
pub const SOURCE_SERVICES: &str = "source-services";
pub const OWNER: &str = "owner";
pub const SYNC: &str = "sync";
pub const AUDIT: &str = "audit";
pub const ROLLOUT: &str = "rollout";
pub const ROLLOUT_POLICY: &str = "rollout-policy";
pub const REJECTIONS: &str = "rejections";
pub const DELETION: &str = "deletion";

/// The kinds of the records that make up a snapshot.
pub const PARTS: [&str; 8] =
    [SNAPSHOT, SUPERSEDED, ENDPOINTS, SECRETS, ROLLOUT, ROLLOUT_POLICY, REJECTIONS, OWNER];

/// The name of the `endpoints` and `secrets` records that snapshots share.
pub const SHARED: &str = "";

pub const ENDPOINTS_GROUP: &str = "endpoints";
pub const DRAIN_GROUP: &str = "drain";
/// In the superseded record of an undeleted snapshot: one item, written by the latest undelete.
pub const UNDELETED_GROUP: &str = "undeleted";
/// In a snapshot's record: its layers and patches. See `model::definition`.
pub const SOURCE_GROUP: &str = "source";
/// In the record of a snapshot with layers or patches: its own resources, as they were written.
pub const WRITTEN_GROUP: &str = "written";
pub const SETS_GROUP: &str = "sets";
pub const TOKENS_GROUP: &str = "tokens";

pub fn snapshot_key(name: &str) -> Key {
    Key::new(SNAPSHOT, name)
}

/// The live endpoints of a snapshot, or of [`SHARED`].
pub fn endpoints_key(snapshot: &str) -> Key {
    Key::new(ENDPOINTS, snapshot)
}

pub fn superseded_key(snapshot: &str) -> Key {
    Key::new(SUPERSEDED, snapshot)
}

pub fn descriptors_key() -> Key {
    Key::new(DESCRIPTORS, "")
}

pub fn tokens_key() -> Key {
    Key::new(TOKENS, "")
}

/// A record that every new version changes while descriptor sets exist. A condition on it says "no snapshot has
/// been written since", which conditions on the known snapshots cannot say of one that is yet to be created.
pub fn descriptor_use_key() -> Key {
    Key::new(DESCRIPTOR_USE, "")
}

/// A record that every write of a layer, or of a snapshot with layers or patches, changes.
pub fn layers_key() -> Key {
    Key::new("layers", "")
}

/// The change to that record.
pub fn touch_layers(view: &View) -> Op {
    set_meta(layers_key(), view.revision.to_string().into())
}

/// What is known of a resource without decoding its body.
#[derive(Clone, PartialEq, Message)]
pub struct ItemMeta {
    #[prost(message, repeated, tag = "1")]
    pub references: Vec<StoredReference>,
    #[prost(message, optional, tag = "2")]
    pub ttl: Option<StoredDuration>,
    #[prost(string, repeated, tag = "3")]
    pub aliases: Vec<String>,
    /// With this, the other fields are in the body.
    #[prost(message, optional, tag = "4")]
    pub variant: Option<VariantMeta>,
}

/// A resource that differs little between many snapshots, as the route tables of sidecars do. All that they share is
/// in the item's body, which is stored and logged once: first an [`ItemMeta`], and then the resource.
#[derive(Clone, PartialEq, Message)]
pub struct VariantMeta {
    #[prost(uint64, tag = "1")]
    pub meta_bytes: u64,
    #[prost(message, repeated, tag = "2")]
    pub splices: Vec<Splice>,
}

impl VariantMeta {
    /// The body of every variant of a resource, and the meta of one without splices.
    pub fn of(resource: &Resource) -> (Bytes, VariantMeta) {
        let meta = ItemMeta::encoded(resource);
        let variant = VariantMeta { meta_bytes: meta.len() as u64, splices: Vec::new() };
        ([meta, resource.body.clone()].concat().into(), variant)
    }

    /// The resource without the splices.
    pub fn shared(&self, kind: Kind, name: &str, mut body: Bytes) -> Resource {
        let meta = body.split_to(self.meta_bytes.min(body.len() as u64) as usize);
        decode::<ItemMeta>(&meta).into_resource(kind, name, body)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct StoredReference {
    /// A [`Kind::label`].
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct StoredDuration {
    #[prost(uint64, tag = "1")]
    pub seconds: u64,
    #[prost(uint32, tag = "2")]
    pub nanos: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotMeta {
    /// Sorted and distinct.
    #[prost(string, repeated, tag = "1")]
    pub external_clusters: Vec<String>,
    #[prost(bool, tag = "2")]
    pub is_layer: bool,
    /// The `layers` list as it was written. A stack has the name of each layer in it.
    #[prost(string, repeated, tag = "3")]
    pub layers: Vec<String>,
    #[prost(message, optional, tag = "4")]
    pub link: Option<Link>,
}

/// Ties a version of a snapshot to the stack that it builds on.
#[derive(Clone, PartialEq, Message)]
pub struct Link {
    #[prost(string, tag = "1")]
    pub stack: String,
    /// The stack's version at the time.
    #[prost(uint64, tag = "2")]
    pub stack_version: u64,
    /// The hash of what was written for the snapshot, and of what it adds to the stack.
    #[prost(string, tag = "3")]
    pub own_hash: String,
}

/// A resource as it was before a write removed or changed it. The revision of the item that carries this tells when.
#[derive(Clone, PartialEq, Message)]
pub struct SupersededMeta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub item: ItemMeta,
    /// The revision at which the superseded content was written.
    #[prost(uint64, tag = "3")]
    pub written: u64,
    /// When it was superseded, in Unix milliseconds.
    #[prost(uint64, tag = "4")]
    pub time_ms: u64,
}

/// A resource that a draining listener may still use.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct DrainMeta {
    #[prost(uint64, tag = "1")]
    pub until_ms: u64,
}

impl ItemMeta {
    /// The stored form of a resource's. A route table may have thousands of references, so none gets a copy.
    pub fn encoded(resource: &Resource) -> Bytes {
        let (mut out, mut stored) = (Vec::new(), StoredReference::default());
        for Reference { kind, name } in &resource.references {
            kind.label().clone_into(&mut stored.kind);
            stored.name.clone_from(name);
            prost::encoding::message::encode(1, &stored, &mut out);
        }
        let ttl = resource
            .ttl
            .map(|ttl| StoredDuration { seconds: ttl.as_secs(), nanos: ttl.subsec_nanos() });
        let rest = ItemMeta { ttl, aliases: resource.aliases.clone(), ..ItemMeta::default() };
        out.extend(rest.encode_to_vec());
        out.into()
    }

    /// References to kinds that only a later release knows are left out.
    pub fn into_resource(self, kind: Kind, name: &str, body: Bytes) -> Resource {
        if let Some(variant) = self.variant {
            let shared = variant.shared(kind, name, body);
            return Resource { body: spliced(&shared.body, &variant.splices), ..shared };
        }
        let known = |to: StoredReference| {
            Some(Reference { kind: Kind::from_label(&to.kind)?, name: to.name })
        };
        Resource {
            kind,
            name: name.to_owned(),
            body,
            ttl: self.ttl.map(|ttl| Duration::new(ttl.seconds, ttl.nanos.min(999_999_999))),
            references: self.references.into_iter().filter_map(known).collect(),
            aliases: self.aliases,
        }
    }
}

pub fn encode(meta: &impl Message) -> Bytes {
    meta.encode_to_vec().into()
}

/// Metas are written by this module alone and checksummed by the store, so a failure here is a bug. It is logged,
/// and the resource is still served.
pub fn decode<M: Message + Default>(meta: &[u8]) -> M {
    M::decode(meta).unwrap_or_else(|error| {
        tracing::error!(%error, meta = std::any::type_name::<M>(), "stored metadata cannot be decoded");
        M::default()
    })
}

/// An item of a `snapshot` or `endpoints` record as a resource.
pub fn resource(kind: Kind, name: &str, item: Item<'_>) -> Resource {
    decode::<ItemMeta>(&item.meta).into_resource(kind, name, item.body.clone())
}

/// Every resource of a `snapshot` or `endpoints` record, sorted by kind and name.
pub fn resources(record: &Record) -> Vec<Resource> {
    let of_kind = |kind: Kind| {
        items(record, kind.label()).map(move |(name, item)| resource(kind, name, item))
    };
    Kind::ALL.into_iter().flat_map(of_kind).collect()
}

pub fn resource_count(record: &Record) -> usize {
    Kind::ALL
        .iter()
        .filter_map(|kind| record.groups.get(kind.label()))
        .map(|group| group.items.len())
        .sum()
}

/// The item that stores a resource.
pub fn put(resource: &Resource) -> Put {
    Put {
        group: resource.kind.label().to_owned(),
        name: resource.name.clone(),
        body: resource.body.clone(),
        meta: ItemMeta::encoded(resource),
    }
}

pub fn meta(record: &Record) -> SnapshotMeta {
    decode(&record.meta)
}

/// 0 for a record without versions.
pub fn version_number(record: &Record) -> u64 {
    record.version.as_ref().map_or(0, |info| info.version)
}

pub fn external_clusters(record: &Record) -> Vec<String> {
    meta(record).external_clusters
}

/// The item name of a superseded resource.
pub fn superseded_name(name: &str, written: u64) -> String {
    format!("{name}\0{written}")
}

/// The name of an item in a group that holds resources of all kinds.
pub fn qualified_name(reference: &Reference) -> String {
    format!("{}/{}", reference.kind.label(), reference.name)
}

/// The inverse of [`qualified_name`].
pub fn reference(name: &str) -> Option<Reference> {
    let (label, name) = name.split_once('/')?;
    Some(Reference { kind: Kind::from_label(label)?, name: name.to_owned() })
}

/// The items of a group, sorted by name.
pub fn items<'a>(
    record: &'a Record,
    group: &str,
) -> impl Iterator<Item = (&'a str, Item<'a>)> + use<'a> {
    record
        .groups
        .get(group)
        .into_iter()
        .flat_map(|group| group.items.iter())
        .map(|(name, item)| (&**name, item))
}

/// The items of a group, which are none if it or its record is missing. The copy costs nothing.
pub fn group(record: Option<&impl Borrow<Record>>, name: &str) -> Items {
    let group = record.and_then(|record| record.borrow().groups.get(name));
    group.map(|group| group.items.clone()).unwrap_or_default()
}

/// The records of one key kind, sorted by name, from the first name past `after`.
pub fn records<'a>(
    view: &'a View,
    kind: &'static str,
    after: Option<&str>,
) -> impl Iterator<Item = (&'a str, &'a Arc<Record>)> + use<'a> {
    let start = match after {
        Some(name) => Bound::Excluded(Key::new(kind, name)),
        None => Bound::Included(Key::new(kind, "")),
    };
    view.records
        .range((start, Bound::Unbounded))
        .take_while(move |(key, _)| key.kind == kind)
        .map(|(key, record)| (key.name.as_str(), record))
}

pub fn is_stored_as(resource: &Resource, item: Item<'_>) -> bool {
    resource.body == item.body && ItemMeta::encoded(resource) == item.meta
}

/// Each key that differs between two maps, with its value before and after.
pub fn changes<'a, K: Ord + Clone, V: PartialEq + Clone>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|change| match change {
        DiffItem::Add(key, after) => (key, None, Some(after)),
        DiffItem::Remove(key, before) => (key, Some(before), None),
        DiffItem::Update { old: (key, before), new: (_, after) } => {
            (key, Some(before), Some(after))
        }
    })
}

/// Puts and removes items of a record, without making a version. A removal names a group and an item.
pub fn edit_items(key: Key, puts: Vec<Put>, removes: Vec<(String, String)>) -> Op {
    Op::Edit { key, puts, removes, meta: None, version: None }
}

/// Sets a record's meta, without making a version.
pub fn set_meta(key: Key, meta: Bytes) -> Op {
    Op::Edit { key, puts: Vec::new(), removes: Vec::new(), meta: Some(meta), version: None }
}

/// Stores an item without meta, or with `None` removes it.
pub fn set_item(key: Key, group: &str, name: &str, body: Option<Bytes>) -> Op {
    let (group, name) = (group.to_owned(), name.to_owned());
    match body {
        Some(body) => {
            edit_items(key, vec![Put { group, name, body, meta: Bytes::new() }], Vec::new())
        }
        None => edit_items(key, Vec::new(), vec![(group, name)]),
    }
}
