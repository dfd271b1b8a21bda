//! Live endpoints: assignments outside versions. Writes of different services never conflict.

mod guard;
mod service;
mod summary;
mod usage;

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use chancery_api::endpoints::EndpointsSummary;
use chancery_proto::{Kind, Resource, has_expiry, hosts};
use chancery_store::{Item, Txn, View, WriteError};
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

pub use self::service::Service;
pub(crate) use self::usage::Usage;
use crate::model::event::Action;
use crate::model::layout::{self, ENDPOINTS_GROUP};
use crate::model::snapshot;
use crate::model::{Caller, Conditions, Consistency, Error, Outcome, Page, redaction};
use crate::transaction::schemas::SchemaId;
use crate::transaction::{Input, Lane, Plan, Runner, Write, memory};

/// What a write makes of an assignment.
struct Change {
    /// `None` deletes it.
    body: Option<Bytes>,
    is_patch: bool,
    summary: String,
}

/// Writes and reads live assignments.
pub struct Endpoints {
    pub(crate) runner: Arc<Runner>,
    pub(crate) usage: Arc<tokio::sync::Mutex<Usage>>,
}

impl Endpoints {
    /// Replaces a live assignment, or creates it, from a `ClusterLoadAssignment`. Here and below, `force` passes the
    /// guards against hiding shared hosts and against emptying a service that is in use.
    pub async fn put(
        &self,
        service: &Service,
        body: Bytes,
        conditions: Conditions,
        force: bool,
    ) -> Result<Outcome, Error> {
        service.check_writable()?;
        let put = async {
            let name = service.name.clone();
            let input = Input::new(body.clone(), Lane::Endpoints, move |schema, bytes| {
                schema.read_assignment(&name, bytes)
            });
            let (conditions, caller) = (&conditions, &conditions.caller);
            if conditions.is_unconditional()
                && let Some(outcome) =
                    self.put_unconditionally(service, &input, caller, force).await?
            {
                return Ok(outcome);
            }
            let write = self.begin(service, Action::EndpointsPut, conditions, "put", &body).await?;
            let plan = |view: Arc<View>, assignment: Arc<Resource>| async move {
                let (body, summary) = (assignment.body.clone(), summary::of_put(&assignment.body));
                let change = Change { body: Some(body), is_patch: false, summary };
                self.plan_change(&view, service, conditions, change, force).await
            };
            write.commit_input(&input, plan).await
        };
        self.runner.with_write_memory(Lane::Endpoints, &body, put).await
    }

    async fn begin(
        &self,
        service: &Service,
        action: Action,
        conditions: &Conditions,
        operation: &str,
        body: &Bytes,
    ) -> Result<Write<'_>, Error> {
        let event = service.event(action);
        Write::begin(&self.runner, service.subject(), event, conditions, operation, body).await
    }

    /// An unconditional put does not depend on what is stored, so it skips the barrier and the queue, and is one trip
    /// through the log. `None` means that a guard needs the full path, or that this replica's view may be out of date.
    async fn put_unconditionally(
        &self,
        service: &Service,
        input: &Input<Resource>,
        caller: &Caller,
        force: bool,
    ) -> Result<Option<Outcome>, Error> {
        let view = self.runner.store.view();
        let Ok(assignment) = input.parsed(&self.runner, &view).await else { return Ok(None) };
        let body = &assignment.body;
        let passes = if force { Some(Vec::new()) } else { guard::fast_path(&view, service, body) };
        let passes = passes.filter(|_| !snapshot::is_layer(&view, &service.scope));
        let Some(guarded) = passes else { return Ok(None) };
        let warnings = {
            let (usage, latest) = self.indexed_usage().await?;
            warnings(&usage, &latest, service, body)
        };
        let mut conditions = vec![SchemaId::of(&view).condition()];
        conditions.extend(caller.condition().into_iter().chain(guarded));
        let event = service.event(Action::EndpointsPut).with_message(&summary::of_put(body));
        let ops = vec![service.edit(Some(body.clone())), event.to_op(caller)];
        let (time_ms, urgency) = (self.runner.now_ms(), event.action.urgency());
        let txn = Txn { conditions, ops, time_ms, urgency, ..Txn::default() };
        drop(view);
        let committed = match self.runner.store.write(txn).await {
            Ok(committed) => committed,
            Err(WriteError::Conflict) => return Ok(None),
            Err(error) => return Err(Error::of_write(error, &service.subject())),
        };
        let mut revision = committed.revision;
        if !committed.changed {
            let view = self.runner.store.view();
            let stored = service.stored(&view).filter(|_| view.revision >= revision);
            revision = stored.map_or(revision, |item| item.revision.min(revision));
        }
        Ok(Some(Outcome { revision, changed: committed.changed, warnings, ..Outcome::default() }))
    }

    /// Adds and removes single hosts. An assignment that does not exist yet counts as empty.
    pub async fn patch(
        &self,
        service: &Service,
        body: Bytes,
        conditions: Conditions,
        force: bool,
    ) -> Result<Outcome, Error> {
        service.check_writable()?;
        let (conditions, body) = (&conditions, &body);
        let write = self.begin(service, Action::EndpointsPatch, conditions, "patch", body).await?;
        let plan = |view: Arc<View>| async move {
            let (schemas, at, target, body) =
                (self.runner.schemas.clone(), view.clone(), service.clone(), body.clone());
            let patch = move || {
                let current = target.stored(&at).map(|item| &item.content.body[..]);
                schemas.get(&at).patch_assignment(&target.name, current, &body).map(|patched| {
                    let summary = summary::of_change(current.unwrap_or_default(), &patched.body);
                    Change { body: Some(patched.body), is_patch: true, summary }
                })
            };
            let change = self.runner.workers.run(Lane::Endpoints, patch).await??;
            self.plan_change(&view, service, conditions, change, force).await
        };
        self.runner.with_write_memory(Lane::Endpoints, body, write.commit(plan)).await
    }

    pub async fn delete(
        &self,
        service: &Service,
        conditions: Conditions,
        force: bool,
    ) -> Result<Outcome, Error> {
        service.check_writable()?;
        let (conditions, body) = (&conditions, &Bytes::new());
        let write =
            self.begin(service, Action::EndpointsDelete, conditions, "delete", body).await?;
        let plan = |view: Arc<View>| async move {
            let current = service.stored(&view).map(|item| item.body.clone()).unwrap_or_default();
            let change =
                Change { body: None, is_patch: false, summary: summary::of_change(&current, &[]) };
            self.plan_change(&view, service, conditions, change, force).await
        };
        write.commit(plan).await
    }

    async fn plan_change(
        &self,
        view: &View,
        service: &Service,
        conditions: &Conditions,
        Change { body, is_patch, summary }: Change,
        force: bool,
    ) -> Result<Plan, Error> {
        let (usage, latest) = self.indexed_usage().await?;
        let mut plan = service.plan(view, conditions, body.clone(), self.runner.now_ms())?;
        if let Some(body) = &body {
            plan.outcome.warnings = warnings(&usage, &latest, service, body);
        }
        if plan.outcome.changed && !force {
            let guarded = guard::check(view, &usage, service, body.as_deref(), is_patch)?;
            plan.txn.conditions.extend(guarded);
            // Removing a host that is not there must not leave an empty assignment, to hide shared hosts of the future.
            let is_empty = body.is_some_and(|body| hosts(&body).next().is_none());
            if is_patch && is_empty && service.stored(view).is_none() {
                plan.txn.ops.clear();
                plan.outcome.changed = false;
            }
        }
        plan.outcome.summary = Some(summary);
        Ok(plan)
    }

    /// A live assignment as JSON, and its revision.
    pub async fn get(
        &self,
        service: &Service,
        reveal: bool,
        consistency: Consistency,
    ) -> Result<(Value, u64), Error> {
        let view = self.runner.view(consistency).await?;
        let (schemas, service) = (self.runner.schemas.clone(), service.clone());
        let read = move || {
            let subject = service.subject();
            let Some(item) = service.stored(&view) else { return Err(Error::NotFound(subject)) };
            let assignment = layout::resource(Kind::Endpoints, &service.name, item);
            let json = redaction::to_json(&schemas.get(&view), &assignment, reveal);
            let undecodable =
                |problems| Error::Undecodable { subject, problems: Arc::new(problems) };
            Ok((json.map_err(undecodable)?, item.revision))
        };
        self.runner.blocking_read(read).await?
    }

    /// A snapshot's own live assignments, or with `None` the shared ones, sorted by name.
    pub async fn list(
        &self,
        snapshot: Option<&str>,
        after: Option<&str>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<EndpointsSummary>, Error> {
        let key = layout::endpoints_key(service::scope(snapshot)?);
        let view = self.runner.view(consistency).await?;
        let after = after.map(str::to_owned);
        let summary = |(name, item): (&Arc<str>, Item<'_>)| EndpointsSummary {
            service: name.to_string(),
            revision: item.revision,
            hosts: hosts(&item.body).count(),
            healthy: hosts(&item.body).filter(|host| host.is_healthy()).count(),
        };
        let page = move || {
            let group =
                view.records.get(&key).and_then(|record| record.groups.get(ENDPOINTS_GROUP));
            let start = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let items = group.map(|group| group.items.starting_at(start));
            Page::first(limit, items.into_iter().flatten().map(summary))
        };
        self.runner.blocking_read(page).await
    }

    /// The memory that it takes to read a live assignment.
    pub fn read_cost(&self, service: &Service) -> u64 {
        memory::assignment_cost(service.stored(&self.runner.store.view()))
    }

    /// The usage index, and the view that it has advanced to.
    async fn indexed_usage(&self) -> Result<(OwnedMutexGuard<Usage>, Arc<View>), Error> {
        let mut usage = self.usage.clone().lock_owned().await;
        // Taken under the lock, so that the index only moves forward.
        let view = self.runner.store.view();
        if usage.is_behind(&view) {
            let view = view.clone();
            let advance = move || {
                usage.advance(&view);
                usage
            };
            usage = self.runner.workers.run(Lane::Endpoints, advance).await?;
        } else {
            usage.advance(&view);
        }
        Ok((usage, view))
    }
}

fn warnings(usage: &Usage, view: &View, service: &Service, body: &[u8]) -> Vec<String> {
    let expiry = "policy.endpoint_stale_after is not sent to proxies: they keep their hosts until those are removed";
    let unused = usage.warning(view, &service.scope, &service.name);
    unused.into_iter().chain(has_expiry(body).then(|| expiry.to_owned())).collect()
}
