//! The name of a live assignment, and the plan that changes it.

use bytes::Bytes;
use chancery_proto::canonical_name;
use chancery_store::{Condition, Item, Op, View};

use crate::model::event::{Action, Event};
use crate::model::layout::{self, ENDPOINTS_GROUP, SHARED};
use crate::model::{Conditions, Error, Subject, names, snapshot};
use crate::transaction::Plan;
use crate::transaction::schemas::SchemaId;

/// Names a live assignment.
#[derive(Clone, Debug)]
pub struct Service {
    /// A snapshot's name, or [`SHARED`].
    pub(super) scope: String,
    pub(super) name: String,
}

impl Service {
    /// A snapshot's own service, or with `None` a shared one.
    pub fn new(snapshot: Option<&str>, name: &str) -> Result<Service, Error> {
        names::check_name("service", name)?;
        Ok(Service { scope: scope(snapshot)?.to_owned(), name: canonical_name(name).into_owned() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn snapshot(&self) -> Option<&str> {
        (self.scope != SHARED).then_some(&self.scope)
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::Service { snapshot: self.scope.clone(), service: self.name.clone() }
    }

    pub(super) fn event(&self, action: Action) -> Event {
        Event::new(action, &self.subject())
    }

    pub(super) fn check_writable(&self) -> Result<(), Error> {
        self.snapshot().map_or(Ok(()), |snapshot| names::check_writable_name("name", snapshot))?;
        names::check_writable_name("service", &self.name)
    }

    pub(crate) fn stored<'a>(&self, view: &'a View) -> Option<Item<'a>> {
        layout::live(view, &self.scope, &self.name)
    }

    /// The service of the same name in another scope.
    pub(super) fn within(&self, scope: &str) -> Service {
        Service { scope: scope.to_owned(), name: self.name.clone() }
    }

    /// Holds while the assignment is as the view has it, or is still absent.
    pub(super) fn if_unchanged(&self, view: &View) -> Condition {
        Condition::Item {
            key: layout::endpoints_key(&self.scope),
            group: ENDPOINTS_GROUP.to_owned(),
            name: self.name.clone(),
            revision: self.stored(view).map(|item| item.revision),
        }
    }

    /// Stores `body`, or with `None` removes the assignment.
    pub(super) fn edit(&self, body: Option<Bytes>) -> Op {
        layout::set_item(layout::endpoints_key(&self.scope), ENDPOINTS_GROUP, &self.name, body)
    }

    /// Plans to store `body`, or with `None` to remove the assignment.
    pub(crate) fn plan(
        &self,
        view: &View,
        conditions: &Conditions,
        body: Option<Bytes>,
        now_ms: u64,
    ) -> Result<Plan, Error> {
        let current = self.stored(view);
        if current.is_none() && body.is_none() {
            return Err(Error::NotFound(self.subject()));
        }
        if body.is_some() && snapshot::is_layer(view, &self.scope) {
            let why =
                "no proxy is served from a layer; name no snapshot, to set the shared endpoints";
            return Err(Error::invalid("name", why));
        }
        let revision = current.map(|item| item.revision);
        conditions.check(&self.subject(), revision)?;
        let changed = current.map(|item| &item.content.body) != body.as_ref();
        let conditions = vec![self.if_unchanged(view), SchemaId::of(view).condition()];
        Ok(Plan::new(conditions, changed.then(|| self.edit(body)), now_ms, revision.unwrap_or(0)))
    }
}

pub fn scope(snapshot: Option<&str>) -> Result<&str, Error> {
    snapshot.map_or(Ok(SHARED), |name| names::check_name("name", name).map(|()| name))
}
