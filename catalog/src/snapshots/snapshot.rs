//! Reads of snapshots and their history.

use std::sync::Arc;
use std::time::Duration;

use chancery_proto::{Diff, Problems, Resource, Schema};
use chancery_store::{Record, VersionInfo, View};
use serde_json::Value;

use super::rejections::{self, Mark};
use super::{Catalog, Error, Scope, Subject, layout, names, plan};

/// Long enough to ride out an election, short enough to tell the caller soon that there is no quorum.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// Sees every write that was acknowledged before the read began. Needs a quorum.
    Linearizable,
    /// Whatever this replica has.
    Stale,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// There are further items after the last of these.
    pub more: bool,
}

impl<T> Page<T> {
    pub(super) fn first(limit: usize, mut all: impl Iterator<Item = T>) -> Page<T> {
        Page { items: all.by_ref().take(limit).collect(), more: all.next().is_some() }
    }
}

/// One version of a snapshot.
pub struct Snapshot {
    pub name: String,
    pub info: VersionInfo,
    record: Arc<Record>,
    view: Arc<View>,
}

impl Snapshot {
    fn new(view: &Arc<View>, name: &str, record: Arc<Record>) -> Result<Snapshot, Error> {
        let info = record
            .version
            .clone()
            .ok_or_else(|| Error::Internal(format!("{name:?} has no version")))?;
        Ok(Snapshot { name: name.to_owned(), info, record, view: view.clone() })
    }

    /// The state of its latest rollout.
    pub fn rollout(&self) -> Option<crate::rollout::Phase> {
        Some(super::rollouts::read(&self.view, &self.name).ok()??.rollout.phase)
    }

    pub fn rejected(&self) -> Option<Mark> {
        rejections::mark(&self.view, &self.name, self.info.version)
    }

    pub fn resource_count(&self) -> usize {
        layout::resource_count(&self.record)
    }

    pub fn external_clusters(&self) -> Vec<String> {
        layout::external_clusters(&self.record)
    }

    /// For a compiled snapshot as it stands: the objects that made it.
    pub fn sources(&self) -> Option<Vec<String>> {
        let current = self.view.records.get(&layout::snapshot_key(&self.name))?;
        super::manifests::sources(&self.view, &self.name)
            .filter(|_| current.version == self.record.version)
    }

    /// Decodes each resource as it is asked for: use it inside [`Catalog::render`].
    pub fn resources(
        &self,
        catalog: &Catalog,
        reveal: bool,
    ) -> impl Iterator<Item = Result<Value, Error>> {
        let schema = catalog.schema(&self.view);
        layout::resources(&self.record).into_iter().map(move |resource| {
            to_json(&schema, &resource, reveal).map_err(|problems| Error::Undecodable {
                subject: Subject::Version {
                    snapshot: self.name.clone(),
                    version: self.info.version,
                },
                problems: problems.into(),
            })
        })
    }
}

pub(super) fn to_json(
    schema: &Schema,
    resource: &Resource,
    reveal: bool,
) -> Result<Value, Problems> {
    if reveal { schema.to_json(resource) } else { schema.to_redacted_json(resource) }
}

pub(super) fn diff(schema: &Schema, old: &[Resource], new: &[Resource], reveal: bool) -> Diff {
    if reveal { schema.diff(old, new) } else { schema.redacted_diff(old, new) }
}

pub struct Comparison {
    pub from: u64,
    pub to: u64,
    /// The marks of `from` and of `to`.
    pub rejected: [Option<Mark>; 2],
    pub diff: Diff,
}

impl Catalog {
    pub(super) async fn view(&self, consistency: Consistency) -> Result<Arc<View>, Error> {
        match consistency {
            Consistency::Linearizable => Ok(self.store.read(BARRIER_TIMEOUT).await?),
            Consistency::Stale => Ok(self.store.view()),
        }
    }

    /// Current versions, sorted by name.
    pub async fn snapshots(
        &self,
        scope: &Scope,
        after: Option<&str>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<Snapshot>, Error> {
        let view = self.view(consistency).await?;
        let all = layout::records(&view, layout::SNAPSHOT, after);
        let Page { items, more } = Page::first(limit, all.filter(|(name, _)| scope.covers(name)));
        let items =
            items.into_iter().map(|(name, record)| Snapshot::new(&view, name, record.clone()));
        Ok(Page { items: items.collect::<Result<_, _>>()?, more })
    }

    /// The given version, or the current one.
    pub async fn snapshot(
        &self,
        name: &str,
        version: Option<u64>,
        consistency: Consistency,
    ) -> Result<Snapshot, Error> {
        names::check_name("name", name)?;
        let view = self.view(consistency).await?;
        let current = plan::existing(&view, name)?;
        match version {
            Some(version) => {
                Snapshot::new(&view, name, self.record_at(name, current, version).await?)
            }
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
        let Snapshot { view, .. } = self.snapshot(name, None, consistency).await?;
        let versions = self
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
        let Snapshot { info, record, view, .. } = self.snapshot(name, None, consistency).await?;
        let to = to.unwrap_or(info.version);
        let from = from.unwrap_or(to.saturating_sub(1));
        let rejected = [from, to].map(|version| rejections::mark(&view, name, version));
        let schemas = self.schemas.clone();
        let compare = move |sides: [Option<Arc<Record>>; 2]| {
            let [new, old] =
                sides.map(|side| side.as_deref().map(layout::resources).unwrap_or_default());
            Comparison { from, to, rejected, diff: diff(&schemas.get(&view), &old, &new, reveal) }
        };
        let work = async {
            let mut sides = [None, None];
            for (side, version) in sides.iter_mut().zip([to, from]).filter(|(_, it)| *it != 0) {
                *side = Some(self.record_at(name, &record, version).await?);
            }
            self.render(move || compare(sides)).await
        };
        self.reading([from, to].map(|it| self.snapshot_cost(name, Some(it))).iter().sum(), work)
            .await
    }

    /// A version of the snapshot whose record in the caller's view is `current`.
    pub(super) async fn record_at(
        &self,
        name: &str,
        current: &Arc<Record>,
        version: u64,
    ) -> Result<Arc<Record>, Error> {
        if current.version.as_ref().is_some_and(|info| info.version == version) {
            return Ok(current.clone());
        }
        // History is read later than the view. What has been written since is not of that view, and may belong to
        // another snapshot that has taken the name.
        let in_view = |record: &Record| {
            record.version.as_ref().is_some_and(|info| info.revision <= current.revision)
        };
        let record =
            self.store.record_at(&layout::snapshot_key(name), version).await?.filter(in_view);
        record
            .map(Arc::new)
            .ok_or_else(|| Error::NotFound(Subject::Version { snapshot: name.to_owned(), version }))
    }
}
