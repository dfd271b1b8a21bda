//! The schema that belongs to a view, built once for each change of the descriptor sets.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use chancery_proto::Schema;
use chancery_store::{Condition, Item, View};
use parking_lot::Mutex;

use crate::model::layout;

/// Requests that began before a change still use the schema before it.
const KEPT: usize = 3;

/// Tells apart the states of the descriptor sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchemaId {
    epoch: u64,
    revision: Option<u64>,
}

impl SchemaId {
    pub fn of(view: &View) -> SchemaId {
        let record = view.records.get(&layout::descriptors_key());
        SchemaId { epoch: view.epoch, revision: record.map(|record| record.revision) }
    }

    /// Holds while the descriptor sets are in this state.
    pub fn condition(self) -> Condition {
        Condition::Record { key: layout::descriptors_key(), revision: self.revision }
    }
}

/// The descriptor sets of a view, by name.
pub fn sets(view: &View) -> impl Iterator<Item = (&str, Item<'_>)> {
    let record = view.records.get(&layout::descriptors_key());
    record.into_iter().flat_map(|record| layout::items(record, layout::SETS_GROUP))
}

#[derive(Default)]
pub struct Schemas {
    recent: Mutex<VecDeque<(SchemaId, Arc<OnceLock<Schema>>)>>,
}

impl Schemas {
    /// Blocks while the schema is built, here or on another thread.
    pub fn get(&self, view: &View) -> Schema {
        self.slot(SchemaId::of(view)).get_or_init(|| build(view)).clone()
    }

    /// Never blocks.
    pub fn get_if_built(&self, view: &View) -> Option<Schema> {
        self.slot(SchemaId::of(view)).get().cloned()
    }

    fn slot(&self, id: SchemaId) -> Arc<OnceLock<Schema>> {
        let mut recent = self.recent.lock();
        if let Some((_, slot)) = recent.iter().find(|(known, _)| *known == id) {
            return slot.clone();
        }
        let slot = Arc::new(OnceLock::new());
        recent.push_front((id, slot.clone()));
        recent.truncate(KEPT);
        slot
    }
}

fn build(view: &View) -> Schema {
    if sets(view).next().is_none() {
        return Schema::builtin();
    }
    // The sets were checked when they were written, but perhaps by a release with other built-in types.
    Schema::with_descriptors(sets(view).map(|(_, set)| &set.content.body[..])).unwrap_or_else(|problems| {
        tracing::error!(problems = ?problems.to_string(), "stored descriptor sets do not load; using built-in types");
        Schema::builtin()
    })
}
