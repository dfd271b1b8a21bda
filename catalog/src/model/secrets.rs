//! How live secrets are stored, and which of them a snapshot gets.
//!
//! Two records without content keep writes of secrets and of snapshots from overtaking each other. Each kind of write
//! changes one of them and has a condition on the other. A rotation touches neither.

use chancery_proto::{Kind, Resource};
use chancery_store::{Item, Key, View};
use prost::Message;

use super::layout::{self, SHARED};
use super::token::Scope;

/// The group of a `secrets` record, with an item for each secret.
pub const GROUP: &str = Kind::Secret.label();

/// The live secrets of a snapshot, or of [`SHARED`].
pub fn key(scope: &str) -> Key {
    Key::new(layout::SECRETS, scope)
}

/// Changes when a secret comes or goes, or gets another [`SecretMeta`].
pub fn supply_key() -> Key {
    Key::new("secret-supply", "")
}

/// Changes with each version of a snapshot without layers that names a secret which it does not hold.
pub fn use_key() -> Key {
    Key::new("secret-use", "")
}

/// Metas are not encrypted. The tags leave room for those of [`layout::ItemMeta`], as which it is also read.
#[derive(Clone, PartialEq, Message)]
pub struct SecretMeta {
    /// The secret's field, such as `tls_certificate`.
    #[prost(string, tag = "14")]
    pub holds: String,
    /// Of a shared secret: the snapshots that may name it. Without any, those into which an unlimited token writes its
    /// name.
    #[prost(string, repeated, tag = "15")]
    pub prefixes: Vec<String>,
}

impl SecretMeta {
    pub fn covers(&self, snapshot: &str) -> bool {
        Scope(self.prefixes.clone()).covers(snapshot)
    }

    /// A team's layer needs a prefix that covers it.
    pub fn covers_team(&self, layer: &str) -> bool {
        !self.prefixes.is_empty() && self.covers(layer)
    }
}

pub struct Live<'a> {
    pub item: Item<'a>,
    pub meta: SecretMeta,
    pub is_shared: bool,
}

/// The secret of one scope, without falling back to the shared one.
pub fn stored<'a>(view: &'a View, scope: &str, name: &str) -> Option<Live<'a>> {
    let item = view.records.get(&key(scope))?.item(GROUP, name)?;
    Some(Live { item, meta: layout::decode(&item.meta), is_shared: scope == SHARED })
}

/// The live secret that a snapshot gets for a name which its version does not hold.
pub fn find<'a>(view: &'a View, snapshot: &str, name: &str) -> Option<Live<'a>> {
    let shared = || stored(view, SHARED, name).filter(|live| live.meta.covers(snapshot));
    stored(view, snapshot, name).or_else(shared)
}

pub fn resources(view: &View, scope: &str) -> Vec<Resource> {
    view.records.get(&key(scope)).map(|record| layout::resources(record)).unwrap_or_default()
}

/// The last change of the secrets of one scope, or 0.
pub fn revision(view: &View, scope: &str) -> u64 {
    view.records.get(&key(scope)).map_or(0, |record| record.revision)
}
