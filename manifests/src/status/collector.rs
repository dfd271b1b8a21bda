//! Collects the status of all objects while the translators run.

use super::condition::{Condition, Text};
use super::object::Status;
use crate::hash::HashMap;
use crate::objects::{Object, ObjectId};

/// An object to which no translator gives a status belongs to another controller.
#[derive(Default)]
pub struct Statuses {
    pub of_object: HashMap<ObjectId, Status>,
    /// Faults to add after all translators have run, so that their order does not matter.
    pub notes: Vec<(ObjectId, Condition)>,
}

impl Statuses {
    pub fn of(&mut self, object: &Object) -> &mut Status {
        self.of_object.entry(object.id.clone()).or_default()
    }

    /// See [`Status::note`].
    pub fn note(&mut self, id: &ObjectId, fault: Condition) {
        self.notes.push((id.clone(), fault));
    }

    /// Notes a [`Condition::fault`].
    pub fn fault(
        &mut self,
        id: &ObjectId,
        r#type: &'static str,
        reason: &'static str,
        message: impl Into<Text>,
    ) {
        self.note(id, Condition::fault(r#type, reason, message));
    }
}
