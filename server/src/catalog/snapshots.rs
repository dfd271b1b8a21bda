//! Writes of snapshots.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Source;
use chancery_store::View;

use super::audit::{Action, Event};
use super::plan::{self, Plan, Planner};
use super::rollouts::Standing;
use super::transact::{Input, Write, now_ms};
use super::workers::Lane;
use super::{Catalog, Conditions, Error, Outcome, Subject, WriteOptions, names, rollouts};

impl Catalog {
    /// Replaces a snapshot, or creates it, from a file in one of Envoy's forms.
    pub async fn put_snapshot(
        &self,
        name: &str,
        body: Bytes,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        let write = self.begin_version(name, Action::SnapshotPut, "put", &body, &options).await?;
        let external = options.external_clusters.clone();
        let input = Input::new(body, Lane::Configuration, move |schema, bytes| {
            schema.read_checked(&[Source { name: None, bytes }], &external)
        });
        let plan = |view, document: Arc<_>| {
            self.plan(view, name, &options, move |planner| planner.put(&document))
        };
        if options.dry_run {
            let view = self.store.view();
            return Ok(plan(view.clone(), input.parsed(self, &view).await?).await?.outcome);
        }
        write.commit_input(&input, plan).await
    }

    /// Adds, replaces and removes some resources of a snapshot.
    pub async fn patch_snapshot(
        &self,
        name: &str,
        body: Bytes,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        let write =
            self.begin_version(name, Action::SnapshotPatch, "patch", &body, &options).await?;
        let input = Input::new(body, Lane::Configuration, |schema, bytes| schema.read_patch(bytes));
        let plan = |view, patch: Arc<_>| {
            self.plan(view, name, &options, move |planner| planner.patch(&patch))
        };
        if options.dry_run {
            let view = self.store.view();
            return Ok(plan(view.clone(), input.parsed(self, &view).await?).await?.outcome);
        }
        write.commit_input(&input, plan).await
    }

    /// Writes the content of an earlier version (by default the last one that all proxies had) as a new version.
    pub async fn rollback(
        &self,
        name: &str,
        to: Option<u64>,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        let write = self
            .begin_version(
                name,
                Action::SnapshotRollback,
                ("rollback", to),
                &Bytes::new(),
                &options,
            )
            .await?;
        let options = &options;
        let plan = |view: Arc<View>| async move {
            let current = plan::existing(&view, name)?;
            let to = to.or_else(|| rollouts::way_back(&view, name));
            let version = match (to, current.version.as_ref().map_or(1, |info| info.version)) {
                (Some(version), _) => version,
                (None, 1) => {
                    let message =
                        format!("snapshot {name:?} has no version before its current one");
                    return Err(Error::Invalid { field: "version", message });
                }
                // That would give all proxies the version that has just been kept from them.
                (None, current)
                    if matches!(rollouts::standing(&view, name), Some(Standing::Undone { .. })) =>
                {
                    let undone = current - 1;
                    return Err(Error::Rollout(format!(
                        "version {current} of snapshot {name:?} has undone version {undone} already; to go to that or any other, name it (`--to`, or `version` in the body)"
                    )));
                }
                (None, current) => current - 1,
            };
            let target = self.record_at(name, current, version).await?;
            self.plan(view, name, options, move |planner| planner.rollback(version, &target)).await
        };
        if options.dry_run {
            Ok(plan(self.store.view()).await?.outcome)
        } else {
            write.commit(plan).await
        }
    }

    /// Deletes a snapshot with its history and its own live endpoints.
    pub async fn delete_snapshot(
        &self,
        name: &str,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        if let Some(role) = chancery_manifests::Role::of_snapshot(name) {
            return self.delete_role(role, conditions).await;
        }
        names::check_writable_name("name", name)?;
        let subject = Subject::Snapshot(name.to_owned());
        let event = Event::new(Action::SnapshotDelete, &subject);
        let write = self.begin(subject, event, &conditions, "delete", &Bytes::new()).await?;
        write
            .commit(|view| std::future::ready(plan::delete(&view, name, &conditions, now_ms())))
            .await
    }

    async fn begin_version(
        &self,
        name: &str,
        action: Action,
        operation: impl serde::Serialize,
        body: &Bytes,
        options: &WriteOptions,
    ) -> Result<Write<'_>, Error> {
        names::check_writable_name("name", name)?;
        self.begin_change(name, action, operation, body, options).await
    }

    pub(super) async fn begin_change(
        &self,
        name: &str,
        action: Action,
        operation: impl serde::Serialize,
        body: &Bytes,
        options: &WriteOptions,
    ) -> Result<Write<'_>, Error> {
        options.validate()?;
        let subject = Subject::Snapshot(name.to_owned());
        let event = Event::new(action, &subject).saying(&options.message);
        let event = event.by(&options.conditions.caller, &options.author);
        self.begin(subject, event, &options.conditions, (operation, options), body).await
    }

    /// Planning is linear in the size of the snapshot, so it too runs off the async threads.
    pub(super) async fn plan(
        &self,
        view: Arc<View>,
        name: &str,
        options: &WriteOptions,
        plan: impl FnOnce(&Planner<'_>) -> Result<Plan, Error> + Send + 'static,
    ) -> Result<Plan, Error> {
        let (schemas, settings, name, options) =
            (self.schemas.clone(), self.settings, name.to_owned(), options.clone());
        let work = move || {
            let schema = &schemas.get(&view);
            plan(&Planner {
                view: &view,
                schema,
                settings,
                now_ms: now_ms(),
                name: &name,
                options: &options,
            })
        };
        self.workers.run(Lane::Configuration, work).await?
    }
}
