//! Snapshots: named, versioned sets of Envoy resources.

mod rollback;
mod stored;

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Source;
use chancery_store::{Record, VersionInfo, View};

pub use self::stored::{Comparison, Snapshot};
use crate::model::event::Action;
use crate::model::rejections::{self, Mark};
use crate::model::token::Scope;
use crate::model::{
    Consistency, Error, Outcome, Page, WriteOptions, layout, names, redaction, snapshot,
};
use crate::transaction::{Input, Lane, Runner, Write, memory};
use crate::versions::{Planner, run_planner};

/// Writes and reads snapshots and their history.
pub struct Snapshots {
    pub(crate) runner: Arc<Runner>,
}

impl Snapshots {
    /// Replaces a snapshot, or creates it, from a file in one of Envoy's forms.
    pub async fn put(
        &self,
        name: &str,
        body: Bytes,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        let write = self.begin(name, Action::SnapshotPut, "put", &body, &options).await?;
        let external = options.external_clusters.clone();
        let input = Input::new(body.clone(), Lane::Configuration, move |schema, bytes| {
            schema.read_checked(&[Source { name: None, bytes }], &external)
        });
        let plan = |view, document: Arc<_>| {
            run_planner(&self.runner, view, name, &options, move |planner| planner.put(&document))
        };
        self.runner
            .with_write_memory(
                Lane::Configuration,
                &body,
                write.try_or_commit(options.dry_run, &input, plan),
            )
            .await
    }

    /// Adds, replaces and removes some resources of a snapshot.
    pub async fn patch(
        &self,
        name: &str,
        body: Bytes,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        let write = self.begin(name, Action::SnapshotPatch, "patch", &body, &options).await?;
        let input =
            Input::new(body.clone(), Lane::Configuration, |schema, bytes| schema.read_patch(bytes));
        let plan = |view, patch: Arc<_>| {
            run_planner(&self.runner, view, name, &options, move |planner| planner.patch(&patch))
        };
        self.runner
            .with_write_memory(
                Lane::Configuration,
                &body,
                write.try_or_commit(options.dry_run, &input, plan),
            )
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
            .begin(name, Action::SnapshotRollback, ("rollback", to), &Bytes::new(), &options)
            .await?;
        let options = &options;
        let plan = |view: Arc<View>| async move {
            let current = snapshot::existing(&view, name)?;
            let (version, warning) = match to {
                Some(version) => (version, rollback::rejected(&view, name, version)),
                None => rollback::default_target(&self.runner.store, &view, name).await?,
            };
            let target = snapshot::record_at(&self.runner.store, name, current, version).await?;
            let roll_back = move |planner: &Planner<'_>| planner.rollback(version, &target);
            let mut plan = run_planner(&self.runner, view, name, options, roll_back).await?;
            plan.outcome.restored_version = Some(version);
            plan.outcome.warnings.splice(..0, warning);
            Ok::<_, Error>(plan)
        };
        let work = async {
            match options.dry_run {
                true => Ok(plan(self.runner.store.view()).await?.outcome),
                false => write.commit(plan).await,
            }
        };
        let view = self.runner.store.view();
        let likely = match to {
            Some(version) => version,
            None => rollback::default_target(&self.runner.store, &view, name)
                .await
                .map_or(0, |(version, _)| version),
        };
        drop(view);
        self.runner
            .memory
            .reserving(Lane::Configuration, self.read_cost(name, Some(likely)), work)
            .await
    }

    async fn begin(
        &self,
        name: &str,
        action: Action,
        operation: impl serde::Serialize,
        body: &Bytes,
        options: &WriteOptions,
    ) -> Result<Write<'_>, Error> {
        names::check_writable_name("name", name)?;
        Write::begin_on_snapshot(&self.runner, name, action, operation, body, options).await
    }

    /// Current versions, sorted by name.
    pub async fn list(
        &self,
        scope: &Scope,
        after: Option<&str>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<Snapshot>, Error> {
        let view = self.runner.view(consistency).await?;
        let all = layout::records(&view, layout::SNAPSHOT, after);
        let Page { items, more } = Page::first(limit, all.filter(|(name, _)| scope.covers(name)));
        let items =
            items.into_iter().map(|(name, record)| Snapshot::new(&view, name, record.clone()));
        Ok(Page { items: items.collect::<Result<_, _>>()?, more })
    }

    /// The given version, or the current one.
    pub async fn get(
        &self,
        name: &str,
        version: Option<u64>,
        consistency: Consistency,
    ) -> Result<Snapshot, Error> {
        names::check_name("name", name)?;
        let view = self.runner.view(consistency).await?;
        let current = snapshot::existing(&view, name)?;
        match version {
            Some(version) => Snapshot::new(
                &view,
                name,
                snapshot::record_at(&self.runner.store, name, current, version).await?,
            ),
            None => Snapshot::new(&view, name, current.clone()),
        }
    }

    /// Newest first.
    pub async fn history(
        &self,
        name: &str,
        before: Option<u64>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<(VersionInfo, Option<Mark>)>, Error> {
        let Snapshot { view, .. } = self.get(name, None, consistency).await?;
        let versions = self
            .runner
            .store
            .history(&layout::snapshot_key(name), before, limit.saturating_add(1))
            .await?;
        let marks = versions.iter().map(|info| rejections::mark(&view, name, info.version));
        Ok(Page::first(limit, versions.iter().cloned().zip(marks)))
    }

    /// `to` is by default the current version, and `from` the one before `to`. Version 0 is the empty snapshot.
    pub async fn compare(
        &self,
        name: &str,
        from: Option<u64>,
        to: Option<u64>,
        reveal: bool,
        consistency: Consistency,
    ) -> Result<Comparison, Error> {
        let Snapshot { info, record, view, .. } = self.get(name, None, consistency).await?;
        let to = to.unwrap_or(info.version);
        let from = from.unwrap_or(to.saturating_sub(1));
        let rejected = [from, to].map(|version| rejections::mark(&view, name, version));
        let schemas = self.runner.schemas.clone();
        let compare = move |sides: [Option<Arc<Record>>; 2]| {
            let [new, old] =
                sides.map(|side| side.as_deref().map(layout::resources).unwrap_or_default());
            Comparison {
                from,
                to,
                rejected,
                diff: redaction::diff(&schemas.get(&view), &old, &new, reveal),
            }
        };
        let work = async {
            let mut sides = [None, None];
            for (side, version) in sides.iter_mut().zip([to, from]).filter(|(_, it)| *it != 0) {
                *side =
                    Some(snapshot::record_at(&self.runner.store, name, &record, version).await?);
            }
            self.runner.blocking_read(move || compare(sides)).await
        };
        self.runner
            .with_read_memory(
                [from, to].map(|it| self.read_cost(name, Some(it))).iter().sum(),
                work,
            )
            .await
    }

    /// The memory that it takes to read a version, by default the current one.
    pub fn read_cost(&self, name: &str, version: Option<u64>) -> u64 {
        memory::snapshot_cost(&self.runner.store, name, version)
    }
}
