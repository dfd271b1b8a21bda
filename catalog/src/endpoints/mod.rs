//! Live endpoints: assignments outside versions. Writes of different services never conflict.
//!
//! A service's hosts come from several origins. This module writes those that are written by hand, drains any of them,
//! and joins them all into one assignment.

mod drain;
pub(crate) mod guard;
pub(crate) mod manual;
mod reads;
mod shared_usage;
pub(crate) mod summary;
mod union;
mod usage;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Resource, has_expiry, hosts, without_notes};
use chancery_store::{Txn, View, WriteError};

use self::drain::Drain;
use self::manual::Change;
pub(crate) use self::shared_usage::SharedUsage;
pub use self::union::Union;
pub(crate) use self::usage::Usage;
pub use crate::model::Service;
use crate::model::event::Action;
use crate::model::hosts::{SPLIT_GROUP, Stored};
use crate::model::layout::{self, ENDPOINTS_GROUP};
use crate::model::{Caller, Conditions, Error, Outcome, names};
use crate::transaction::schemas::SchemaId;
use crate::transaction::{Input, Lane, Plan, Runner, Write};

/// How a write of hosts is to be made.
#[derive(Clone, Debug, Default)]
pub struct HostOptions {
    pub conditions: Conditions,
    /// Passes the guards against hiding shared hosts and against emptying a service that is in use.
    pub force: bool,
    pub dry_run: bool,
    /// Why, for the audit trail.
    pub message: String,
}

/// A whole assignment, without the hosts that a read had noted as another origin's.
struct Submitted {
    body: Bytes,
    left_out: usize,
}

impl Submitted {
    fn of(Resource { body, .. }: Resource) -> Submitted {
        let (body, left_out) = without_notes(&body).unwrap_or((body, 0));
        Submitted { body, left_out }
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let expiry = "policy.endpoint_stale_after is not sent to proxies: they keep their hosts until those are removed";
        let left_out = (self.left_out > 0).then(|| {
            format!(
                "hosts that are noted as those of a lease or a source were not written: {}",
                self.left_out
            )
        });
        has_expiry(&self.body).then(|| expiry.to_owned()).into_iter().chain(left_out)
    }
}

/// Writes and reads live assignments.
#[derive(Clone)]
pub struct Endpoints {
    pub(crate) runner: Arc<Runner>,
    pub(crate) usage: Arc<SharedUsage>,
}

impl Endpoints {
    /// Replaces the hosts that are written by hand with those of a `ClusterLoadAssignment`.
    pub async fn put(
        &self,
        service: &Service,
        body: Bytes,
        options: &HostOptions,
    ) -> Result<Outcome, Error> {
        service.check_writable()?;
        let put = async {
            let name = service.name().to_owned();
            let input = Input::new(body.clone(), Lane::Endpoints, move |schema, bytes| {
                schema.read_assignment(&name, bytes).map(Submitted::of)
            });
            let HostOptions { conditions, force, dry_run, message } = options;
            if conditions.is_unconditional()
                && !dry_run
                && message.is_empty()
                && let Some(outcome) =
                    self.put_unconditionally(service, &input, &conditions.caller, *force).await?
            {
                return Ok(outcome);
            }
            let write = self.begin(service, Action::EndpointsPut, options, "put", &body).await?;
            let plan = |view: Arc<View>, submitted: Arc<Submitted>| {
                self.plan(view, service, options, move |_, stored| {
                    let mut change = Change::put(stored, &submitted.body);
                    change.warnings.extend(submitted.warnings());
                    Ok(change)
                })
            };
            write.commit_or_dry_run(*dry_run, &input, plan).await
        };
        self.runner.with_write_memory(Lane::Endpoints, &body, put).await
    }

    async fn begin(
        &self,
        service: &Service,
        action: Action,
        options: &HostOptions,
        operation: &str,
        body: &Bytes,
    ) -> Result<Write<'_>, Error> {
        names::check_message(&options.message)?;
        let (subject, event) =
            (service.subject(), service.event(action).with_message(&options.message));
        Write::begin(&self.runner, subject, event, &options.conditions, operation, body).await
    }

    /// An unconditional put does not depend on what is stored, so it skips the barrier and the queue, and is one trip
    /// through the log. `None` means that a guard needs the full path, or that this replica's view may be out of date.
    async fn put_unconditionally(
        &self,
        service: &Service,
        input: &Input<Submitted>,
        caller: &Caller,
        force: bool,
    ) -> Result<Option<Outcome>, Error> {
        let view = self.runner.store.view();
        let Ok(submitted) = input.parsed(&self.runner, &view).await else { return Ok(None) };
        let (body, stored) = (&submitted.body, Stored::new(&view, service.scope(), service.name()));
        let passes = if force { Some(Vec::new()) } else { guard::fast_path(&view, service, body) };
        let passes =
            passes.filter(|_| !stored.is_split() && guard::check_scope(&view, service).is_ok());
        let Some(guarded) = passes else { return Ok(None) };
        let mut warnings = self.unused([service]).await?;
        warnings.extend(submitted.warnings());
        let mut conditions =
            vec![SchemaId::of(&view).condition(), stored.if_group_unchanged(SPLIT_GROUP)];
        conditions.extend(caller.condition().into_iter().chain(guarded));
        let event = service.event(Action::EndpointsPut).with_message(&summary::of_put(body));
        let key = layout::endpoints_key(service.scope());
        let ops = vec![
            layout::set_item(key, ENDPOINTS_GROUP, service.name(), Some(body.clone())),
            event.to_op(caller),
        ];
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
            let tag = Stored::new(&view, service.scope(), service.name()).tag();
            revision =
                tag.filter(|_| view.revision >= revision).map_or(revision, |tag| tag.min(revision));
        }
        Ok(Some(Outcome { revision, changed: committed.changed, warnings, ..Outcome::default() }))
    }

    /// Adds and removes single hosts. An assignment that does not exist yet counts as empty.
    pub async fn patch(
        &self,
        service: &Service,
        body: Bytes,
        options: &HostOptions,
    ) -> Result<Outcome, Error> {
        service.check_writable()?;
        let write = self.begin(service, Action::EndpointsPatch, options, "patch", &body).await?;
        let plan = |view: Arc<View>| self.plan_patch(view, service, body.clone(), options);
        let commit = write.commit_unless(options.dry_run, plan);
        self.runner.with_write_memory(Lane::Endpoints, &body, commit).await
    }

    pub(crate) async fn plan_patch(
        &self,
        view: Arc<View>,
        service: &Service,
        body: Bytes,
        options: &HostOptions,
    ) -> Result<Plan, Error> {
        let schemas = self.runner.schemas.clone();
        let patch = move |view: &View, stored: Stored<'_>| {
            Change::patch(view, stored, schemas.get(view).read_host_patch(stored.name, &body)?)
        };
        self.plan(view, service, options, patch).await
    }

    /// Deletes the hosts that are written by hand.
    pub async fn delete(&self, service: &Service, options: &HostOptions) -> Result<Outcome, Error> {
        service.check_writable()?;
        let write =
            self.begin(service, Action::EndpointsDelete, options, "delete", &Bytes::new()).await?;
        let plan = |view: Arc<View>| {
            let subject = service.subject();
            self.plan(view, service, options, move |_, stored| {
                let mut change = Change::delete(stored);
                let has_others = change.effect(stored).0.exists;
                let others = "has hosts of leases or sources, which stay until those end";
                match (stored.written(), has_others) {
                    (None, false) => return Err(Error::NotFound(subject)),
                    (None, true) => return Err(Error::Owned(format!("{subject} {others}"))),
                    (Some(_), true) => change.warnings.push(format!("the service also {others}")),
                    (Some(_), false) => {}
                }
                Ok(change)
            })
        };
        write.commit_unless(options.dry_run, plan).await
    }

    /// Puts on or takes off the mark with which a host of any origin gets no new requests.
    pub async fn set_drained(
        &self,
        service: &Service,
        address: SocketAddr,
        is_drained: bool,
        options: &HostOptions,
    ) -> Result<Outcome, Error> {
        service.check_writable()?;
        let action = if is_drained { Action::EndpointsDrain } else { Action::EndpointsUndrain };
        let operation = format!("drained {address} {is_drained}");
        let write = self.begin(service, action, options, &operation, &Bytes::new()).await?;
        let drain = &Drain { service, address, is_drained, force: options.force };
        let plan = |view: Arc<View>| async move {
            drain.plan(&view, &options.conditions, self.runner.now_ms())
        };
        write.commit_unless(options.dry_run, plan).await
    }

    /// `change` runs on a worker thread.
    async fn plan(
        &self,
        view: Arc<View>,
        service: &Service,
        options: &HostOptions,
        change: impl FnOnce(&View, Stored<'_>) -> Result<Change, Error> + Send + 'static,
    ) -> Result<Plan, Error> {
        let (at, target) = (view.clone(), service.clone());
        let change = move || change(&at, Stored::new(&at, target.scope(), target.name()));
        let mut change = self.runner.workers.run(Lane::Endpoints, change).await??;
        let (stored, conditions) =
            (Stored::new(&view, service.scope(), service.name()), &options.conditions);
        let mut outcome = Outcome {
            revision: stored.revision(),
            changed: change.changes(stored),
            ..Outcome::default()
        };
        if change.written().is_some() {
            guard::check_scope(&view, service)?;
            outcome.warnings.extend(self.unused([service]).await?);
        }
        let preconditions = stored.check(conditions)?;
        let mut txn = Txn { time_ms: self.runner.now_ms(), ..Txn::default() };
        if outcome.changed && !options.force {
            let (effect, witness) = change.effect(stored);
            txn.conditions
                .extend(self.guard(&view, service, &effect).await?.into_iter().chain(witness));
            // Removing a host that is not there must not leave an empty assignment, to hide shared hosts of the future.
            let is_empty = change.written().is_some_and(|body| hosts(body).next().is_none());
            outcome.changed = !change.is_patch || !is_empty || effect.has_hosts || stored.exists();
        }
        outcome.warnings.append(&mut change.warnings);
        outcome.summary = Some(std::mem::take(&mut change.summary));
        let (edits, replaced) = change.edits(service, stored);
        txn.conditions.extend(replaced.into_iter().chain([SchemaId::of(&view).condition()]));
        txn.conditions.extend(preconditions);
        if outcome.changed {
            txn.ops = edits.into_ops();
        }
        Ok(Plan { txn, outcome })
    }
}
