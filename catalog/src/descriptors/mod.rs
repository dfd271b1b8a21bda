//! Descriptor sets, which teach every replica further extension types.

mod change;

use std::sync::Arc;

use bytes::Bytes;
use chancery_api::descriptors::DescriptorsSummary;
use chancery_store::{Item, View};
use parking_lot::Mutex;

use self::change::Change;
use crate::model::event::{Action, Event};
use crate::model::{Conditions, Consistency, Error, Outcome, Subject, names};
use crate::transaction::{Lane, Runner, Write, schemas};

/// The memory that a byte of a set takes once it is decoded.
const DESCRIPTOR_MEMORY: u64 = 20;

/// Writes and reads descriptor sets.
pub struct Descriptors {
    pub(crate) runner: Arc<Runner>,
}

impl Descriptors {
    pub async fn put(
        &self,
        name: &str,
        body: Bytes,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        if body.is_empty() {
            let why = "is empty; send a FileDescriptorSet, as `protoc --include_imports -o` writes";
            return Err(Error::invalid("body", why));
        }
        self.write(name, Some(body), conditions).await
    }

    pub async fn delete(&self, name: &str, conditions: Conditions) -> Result<Outcome, Error> {
        self.write(name, None, conditions).await
    }

    /// All sets, sorted by name.
    pub async fn list(&self, consistency: Consistency) -> Result<Vec<DescriptorsSummary>, Error> {
        let summary = |(name, item): (&str, Item<'_>)| DescriptorsSummary {
            name: name.to_owned(),
            bytes: item.body.len(),
            revision: item.revision,
        };
        Ok(schemas::sets(&*self.runner.view(consistency).await?).map(summary).collect())
    }

    /// The encoded `FileDescriptorSet`, and its revision.
    pub async fn get(&self, name: &str, consistency: Consistency) -> Result<(Bytes, u64), Error> {
        names::check_name("name", name)?;
        let view = self.runner.view(consistency).await?;
        let set = schemas::sets(&view).find(|(stored, _)| *stored == name);
        let (_, set) = set.ok_or_else(|| Error::NotFound(Subject::Descriptors(name.to_owned())))?;
        Ok((set.body.clone(), set.revision))
    }

    async fn write(
        &self,
        name: &str,
        body: Option<Bytes>,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        names::check_writable_name("name", name)?;
        let (action, operation) = match body {
            Some(_) => (Action::DescriptorsPut, "put"),
            None => (Action::DescriptorsDelete, "delete"),
        };
        let subject = Subject::Descriptors(name.to_owned());
        let (event, bytes) = (Event::new(action, &subject), body.clone().unwrap_or_default());
        let write =
            Write::begin(&self.runner, subject, event, &conditions, operation, &bytes).await?;
        let change = Mutex::new(Change::new(name, body, conditions));
        let schemas = self.runner.schemas.clone();
        let plan = move |view: &View, now_ms| change.lock().plan(view, &schemas.get(view), now_ms);
        let (lane, cost) = (Lane::Configuration, DESCRIPTOR_MEMORY * bytes.len() as u64);
        self.runner.memory.reserving(lane, cost, write.commit_blocking(lane, plan)).await
    }
}
