//! Writes of snapshots.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Source;
use chancery_store::View;

use super::audit::{Action, Event};
use super::plan::{self, Plan, Planner};
use super::rollouts::Standing;
use super::transact::{Input, Write};
use super::workers::Lane;
use super::{Catalog, Error, Outcome, Subject, WriteOptions, layout, names, rejections, rollouts};

const NAME_ONE: &str = "to go to that or any other, name it (`--to`, or `version` in the body)";

fn rejected(view: &View, name: &str, version: u64) -> Option<String> {
    let rejections::Mark { proxy, message } = rejections::mark(view, name, version)?;
    Some(format!("proxy {proxy:?} has rejected version {version}: {message}"))
}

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
        let input = Input::new(body.clone(), Lane::Configuration, move |schema, bytes| {
            schema.read_checked(&[Source { name: None, bytes }], &external)
        });
        let plan = |view, document: Arc<_>| {
            self.plan(view, name, &options, move |planner| planner.put(&document))
        };
        self.writing(Lane::Configuration, &body, write.try_or_commit(options.dry_run, &input, plan))
            .await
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
        let input =
            Input::new(body.clone(), Lane::Configuration, |schema, bytes| schema.read_patch(bytes));
        let plan = |view, patch: Arc<_>| {
            self.plan(view, name, &options, move |planner| planner.patch(&patch))
        };
        self.writing(Lane::Configuration, &body, write.try_or_commit(options.dry_run, &input, plan))
            .await
    }

    /// Writes the content of an earlier version (by default the last one that all proxies had and none rejected) as a new version.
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
            let (version, warning) = match to {
                Some(version) => (version, rejected(&view, name, version)),
                None => self.rollback_target(&view, name).await?,
            };
            let target = self.record_at(name, current, version).await?;
            let roll_back = move |planner: &Planner<'_>| planner.rollback(version, &target);
            let mut plan = self.plan(view, name, options, roll_back).await?;
            plan.outcome.restored_version = Some(version);
            plan.outcome.warnings.splice(..0, warning);
            Ok::<_, Error>(plan)
        };
        let work = async {
            match options.dry_run {
                true => Ok(plan(self.store.view()).await?.outcome),
                false => write.commit(plan).await,
            }
        };
        let view = self.store.view();
        let likely = match to {
            Some(version) => version,
            None => self.rollback_target(&view, name).await.map_or(0, |(version, _)| version),
        };
        drop(view);
        self.memory
            .reserving(Lane::Configuration, self.snapshot_cost(name, Some(likely)), work)
            .await
    }

    /// Where a rollback goes by default, and why that is not the version before, if it passes one over.
    async fn rollback_target(
        &self,
        view: &View,
        name: &str,
    ) -> Result<(u64, Option<String>), Error> {
        let current = plan::existing(view, name)?.version.as_ref().map_or(1, |info| info.version);
        let invalid = |message| Error::Invalid { field: "version", message };
        let before = match rollouts::way_back(view, name) {
            Some(version) => version,
            None if current == 1 => {
                return Err(invalid(format!(
                    "snapshot {name:?} has no version before its current one"
                )));
            }
            // That would give all proxies the version that has just been kept from them.
            None if matches!(rollouts::standing(view, name), Some(Standing::Undone { .. })) => {
                let undone = current - 1;
                return Err(Error::Rollout(format!(
                    "version {current} of snapshot {name:?} has undone version {undone} already; {NAME_ONE}"
                )));
            }
            None => current - 1,
        };
        let history = self.store.history(&layout::snapshot_key(name), None, usize::MAX).await?;
        if history.iter().all(|info| info.version != before) {
            return Ok((before, None));
        }
        let is_marked = |version| rejections::mark(view, name, version).is_some();
        let sound = rejections::newest_sound(&history, before, is_marked).ok_or_else(|| {
            invalid(format!(
                "proxies have rejected every earlier version of snapshot {name:?} that is kept; {NAME_ONE}"
            ))
        })?;
        let passed_over = format!(
            "this returns to version {sound}, since proxies have rejected what came after it"
        );
        Ok((sound, (sound != before).then_some(passed_over)))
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
        let clock = self.store.clock().clone();
        let work = move || {
            let (now_ms, steady_ms) = (clock.now_ms(), clock.steady_ms());
            let schema = &schemas.get(&view);
            plan(&Planner {
                view: &view,
                schema,
                settings,
                now_ms,
                steady_ms,
                name: &name,
                options: &options,
            })
        };
        self.workers.run(Lane::Configuration, work).await?
    }
}
