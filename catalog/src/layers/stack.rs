//! One `layers` list as a write leaves it, and the snapshots that build on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use chancery_proto::{Kind, Problems, Reference, Resource, Schema, content_hash};
use chancery_store::{Record, View};

use super::compose::{self, Composed, Composition};
use super::expand::{Changes, Listed};
use crate::model::definition::Definition;
use crate::model::layout::{self, Link, SnapshotMeta};
use crate::model::{Outcome, rollouts, snapshot};
use crate::versions::{self, Stored};

#[derive(Default)]
pub struct Stack {
    /// `None` for the snapshots that list no layers.
    pub name: Option<String>,
    pub record: Option<Arc<Record>>,
    pub layers: Vec<Listed>,
    /// The names of its layers, before the write and after it.
    pub concerns: BTreeSet<String>,
    pub composition: Composition,
    hash: String,
    /// Whether it needs a new version, and the resources that differ in that.
    pub is_changed: bool,
    pub changed: BTreeSet<Reference>,
    pub had_users: bool,
    /// Those of its snapshots that the write concerns.
    pub users: Vec<User>,
}

pub struct User {
    pub definition: Arc<Definition>,
    pub own: Option<Arc<Record>>,
    /// Whether its proxies will get something new.
    pub serves_change: bool,
    pub edit: Edit,
}

/// What becomes of a snapshot's own record.
pub enum Edit {
    None,
    /// It gets a version with what this composition has beyond the stack.
    Rewrite(Composition),
    /// An undo cannot be refused. A snapshot that it would break goes on serving what it had, without a stack.
    Detach,
}

impl Stack {
    pub fn new(view: &View, list: &[String], layers: Vec<Listed>) -> Stack {
        let name = (!list.is_empty()).then(|| snapshot::stack_name(list));
        let record = name.as_ref().and_then(|name| snapshot::existing(view, name).ok()).cloned();
        let before = record.iter().flat_map(|record| layout::meta(record).layers);
        let concerns =
            before.chain(layers.iter().map(|layer| layer.definition.name.clone())).collect();
        Stack { name, record, layers, concerns, ..Stack::default() }
    }

    pub fn has_any(&self, layers: &BTreeSet<&str>) -> bool {
        layers.iter().any(|layer| self.concerns.contains(*layer))
    }

    fn layer_names(&self) -> Vec<String> {
        self.layers.iter().map(|layer| layer.definition.name.clone()).collect()
    }

    pub fn compose(&mut self, schema: &Schema, changes: &Changes) -> Result<(), Problems> {
        compose::check_teams(schema, &self.layers, |name| changes.contains_key(name))?;
        self.composition = Composition::of_layers(schema, &self.layers)?;
        let resources = self.composition.to_resources();
        let content = content_hash(&resources, &self.composition.external_clusters());
        self.hash = content_hash(&[], &[content, self.layer_names().join("\n")]);
        let stored = self.record.as_ref().and_then(|record| record.version.as_ref());
        if self.name.is_some() && stored.is_none_or(|stored| stored.hash != self.hash) {
            // The stored teams may be new to this stack, unless the change is only that of a team.
            let is_by_team =
                |layer: &Listed| layer.is_team && changes.contains_key(&layer.definition.name);
            if !(stored.is_some() && changes.len() == 1 && self.layers.iter().any(is_by_team)) {
                compose::check_teams(schema, &self.layers, |name| !changes.contains_key(name))?;
            }
            (self.is_changed, self.changed) =
                (true, versions::differences(self.record.as_deref(), &resources));
        }
        Ok(())
    }

    /// What a snapshot serves that is not the stack's.
    pub fn additions(&self, composition: &Composition) -> Vec<Resource> {
        let own = composition.resources.values().filter(|composed| !self.has(composed));
        own.map(|composed| composed.resource.clone()).collect()
    }

    pub fn has(&self, composed: &Composed) -> bool {
        let inherited = self.composition.resources.get(&composed.resource.reference());
        inherited.is_some_and(|inherited| std::ptr::eq(&**inherited, composed))
    }

    pub fn has_secret(&self, name: &str) -> bool {
        self.composition
            .resources
            .contains_key(&Reference { kind: Kind::Secret, name: name.to_owned() })
    }

    /// Whether the snapshot builds on this stack already.
    pub fn is_linked(&self, view: &View, own: &Record) -> bool {
        snapshot::stack(view, own).map(|(link, _)| link.stack) == self.name
    }

    /// How the stack's own record holds it.
    pub fn stored(&self) -> Stored {
        let (external_clusters, layers) =
            (self.composition.external_clusters(), self.layer_names());
        let meta = SnapshotMeta { external_clusters, layers, ..SnapshotMeta::default() };
        Stored { hash: self.hash.clone(), meta, items: None, is_relinked: false }
    }

    /// The outcome for a snapshot whose own record stays as it is.
    pub fn inherit(&self, view: &View, user: &User) -> Outcome {
        let own = user.own.as_deref();
        let current = own.and_then(|own| snapshot::version(view, own)).unwrap_or_default();
        let (revision, version, hash) =
            match own.filter(|_| self.is_changed).and_then(|own| layout::meta(own).link) {
                Some(link) => {
                    (view.revision, current.version + 1, snapshot::linked_hash(&link, &self.hash))
                }
                None => (current.revision, current.version, current.hash),
            };
        Outcome { revision, version, hash, changed: self.is_changed, ..Outcome::default() }
    }

    /// What a snapshot serves on this version of the stack, and how its record holds that.
    pub fn rewrite(
        &self,
        view: &View,
        stack_version: u64,
        user: &User,
        composition: &Composition,
    ) -> (Vec<Resource>, Stored) {
        let (definition, resources) = (&user.definition, composition.to_resources());
        let mut additions = self.additions(composition);
        let own_hash = content_hash(&additions, &[definition.hash()]);
        let link = self.name.clone().map(|stack| Link {
            stack,
            stack_version,
            own_hash: own_hash.clone(),
        });
        let hash = match &link {
            Some(link) => snapshot::linked_hash(link, &self.hash),
            None if definition.layering().is_used() => own_hash,
            None => content_hash(&resources, &definition.head.external_clusters),
        };
        // A resource that is old in the stack and new to this snapshot gets a copy, whose revision says when it came.
        if let Some(current) = user.own.as_ref().map(|own| snapshot::resolve(view, own)) {
            let mut arrived = versions::differences(Some(&current), &resources);
            additions.iter().for_each(|own| _ = arrived.remove(&own.reference()));
            let copies = arrived
                .difference(&self.changed)
                .filter_map(|name| composition.resources.get(name));
            additions.extend(copies.map(|composed| composed.resource.clone()));
        }
        let items = Some(additions.iter().map(layout::put).chain(definition.items()).collect());
        let is_relinked = user.own.as_ref().is_some_and(|own| !self.is_linked(view, own));
        (
            resources,
            Stored { hash, meta: SnapshotMeta { link, ..definition.meta() }, items, is_relinked },
        )
    }
}

impl User {
    /// See [`Edit::Detach`].
    pub fn detach(&self, view: &View) -> (Vec<Resource>, Stored) {
        let definition = &self.definition;
        let current = snapshot::current(view, &definition.name).unwrap_or_default();
        let resources = rollouts::last_good(view, &definition.name)
            .unwrap_or_else(|| layout::resources(&current));
        let items = Some(resources.iter().map(layout::put).chain(definition.items()).collect());
        let meta = SnapshotMeta {
            external_clusters: layout::external_clusters(&current),
            ..definition.meta()
        };
        let hash = content_hash(&resources, &[definition.hash()]);
        (resources, Stored { hash, meta, items, is_relinked: true })
    }
}
