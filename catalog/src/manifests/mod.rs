//! Manifests: stored objects, and the status, snapshots and live endpoints that follow from them.
//!
//! A write has up to two halves, which commit as one transaction. `routing` compiles everything but workloads, and
//! `hosts` turns workloads into live endpoints. They read different records and queue apart, so a change of hosts
//! neither waits for a compilation nor makes one run again. Only the kinds that define services concern both.

mod access;
mod by_hand;
mod change;
mod copies;
mod edits;
mod findings;
mod hosts;
mod kubernetes;
mod mirror;
mod on_demand;
mod outputs;
mod owned;
mod plan;
mod reads;
mod report;
mod routing;
mod state;
mod statuses;
mod stored;
mod traffic_policies;
mod upkeep;
mod versions;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use chancery_manifests::{Batch, Kind, ObjectId, Objects, ProxyRole, ReadOptions};
use chancery_proto::{Source, may_have_aliases};
use chancery_store::View;
use prometheus::Histogram;

pub use self::change::Change;
pub use self::kubernetes::{Kubernetes, Statuses};
use self::reads::LiveStatus;
pub use self::reads::{Manifest, Rejection, Selection};
use self::state::State;
pub(crate) use self::stored::sources;
use self::stored::{Partition, ROLE};
pub(crate) use self::write::Queues;
pub use crate::model::applied::{Applied, SnapshotChange};
use crate::model::ownership::Owner;
use crate::model::{
    Caller, Conditions, Consistency, Error, Outcome, Page, Subject, WriteOptions, layout,
};
use crate::transaction::{Lane, Plan, Runner};

/// A page ends early once its objects take this much.
const MAX_PAGE_BYTES: usize = 2 << 20;

/// A body up to this size is read in the endpoints' lane, since it may hold nothing but workloads.
pub const SMALL_BODY_BYTES: usize = 256 << 10;

/// A YAML alias can make a small body slow to read.
fn lane_of(body: &[u8]) -> Lane {
    let is_quick = body.len() <= SMALL_BODY_BYTES && !may_have_aliases(body);
    if is_quick { Lane::Endpoints } else { Lane::Configuration }
}

/// Writes and reads manifests. Cheap to clone.
#[derive(Clone)]
pub struct Manifests {
    runner: Arc<Runner>,
    state: Arc<State>,
}

impl Manifests {
    pub(crate) fn new(runner: Arc<Runner>) -> Manifests {
        Manifests { state: Arc::new(State::new(runner.clone())), runner }
    }

    pub(crate) fn kubernetes(&self) -> Kubernetes {
        Kubernetes::new(self.state.clone())
    }

    /// Runs `work`, which reads and writes the manifests of `body`, within the memory that they take.
    pub async fn with_write_memory<T, E: From<Error>>(
        &self,
        body: &Bytes,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.runner.with_write_memory(lane_of(body), body, work).await
    }

    pub async fn parse(&self, body: Bytes, options: ReadOptions<'_>) -> Result<Batch, Error> {
        let lane = lane_of(&body);
        let (namespace, kinds) = (options.namespace.to_owned(), options.skip_kinds.to_vec());
        let for_deletion = options.for_deletion;
        let read = move || {
            let options = ReadOptions { namespace: &namespace, skip_kinds: &kinds, for_deletion };
            chancery_manifests::read(&[Source { name: None, bytes: &body }], options)
        };
        Ok(self.runner.workers.run(lane, read).await??)
    }

    /// Applies or deletes objects. `body` is what the change was parsed from.
    pub async fn write(
        &self,
        change: Change,
        body: &Bytes,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        write::commit(&self.state, change, body, options).await
    }

    /// Adds to the plan of a sync the objects of its files, and those of its owner that they no longer hold.
    pub(crate) async fn plan_sync<'a>(
        &'a self,
        queues: &Queues<'a>,
        view: &Arc<View>,
        owner: &Owner,
        batch: &Arc<Batch>,
        options: WriteOptions,
        plan: &mut Plan,
    ) -> Result<(), Error> {
        owned::plan(&self.state, queues, view, (owner, batch), options, plan).await
    }

    /// The compiled snapshots that serve something of an owner's. Call it off the async threads.
    pub(crate) fn serving(&self, view: &View, owner: &str) -> Result<BTreeSet<String>, Error> {
        owned::serving(&self.state, view, owner)
    }

    /// Deletes a compiled snapshot that no object calls for.
    pub(crate) async fn delete_role(
        &self,
        role: ProxyRole,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        write::delete_role(&self.state, role, conditions).await
    }

    pub async fn get(
        &self,
        id: ObjectId,
        caller: &Caller,
        rejections: Vec<Rejection>,
        reveal: bool,
        consistency: Consistency,
    ) -> Result<Manifest, Error> {
        access::check_access(caller, &id)?;
        let view = self.runner.view(consistency).await?;
        let read = move || {
            let partition = Partition::of(id.kind).read(&view)?;
            let not_found = || Error::NotFound(Subject::Object(id.to_string()));
            let item = partition.object(&id).ok_or_else(not_found)?;
            let status = LiveStatus::new(&view, &rejections)?.status(&id)?;
            Manifest::new(id, item, status, reveal)
        };
        self.runner.blocking_read(read).await?
    }

    /// The objects that the caller may see, by kind, namespace and name.
    pub async fn list(
        &self,
        selection: Selection,
        limit: usize,
        caller: Caller,
        (rejections, reveal): (Vec<Rejection>, bool),
        consistency: Consistency,
    ) -> Result<Page<Manifest>, Error> {
        let view = self.runner.view(consistency).await?;
        let page = move || {
            let live_status = LiveStatus::new(&view, &rejections)?;
            let (mut items, mut bytes) = (Vec::new(), 0);
            let is_wanted = |kind: &Kind| selection.kind.is_none_or(|only| only == *kind);
            for kind in Kind::ALL.into_iter().filter(is_wanted) {
                for (id, item) in selection.within(&Partition::of(kind).read(&view)?, kind) {
                    if !access::can_access(&caller, kind, &id.namespace) {
                        continue;
                    }
                    let status = live_status.status(&id)?;
                    if selection.faulty && status.iter().all(|status| status.faults().is_empty()) {
                        continue;
                    }
                    if items.len() == limit || bytes > MAX_PAGE_BYTES {
                        return Ok(Page { items, more: true });
                    }
                    bytes += item.body.len();
                    items.push(Manifest::new(id, item, status, reveal)?);
                }
            }
            Ok(Page { items, more: false })
        };
        self.runner.blocking_read(page).await?
    }

    /// Gives `work` every object but the workloads, off the async threads.
    pub async fn with_objects<T: Send + 'static>(
        &self,
        consistency: Consistency,
        work: impl FnOnce(&Objects) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (view, state) = (self.runner.view(consistency).await?, self.state.clone());
        self.runner.blocking_read(move || Ok(work(&state.routing.at(&view)?.objects))).await?
    }

    /// The names of the compiled snapshots.
    pub async fn compiled_snapshots(&self) -> Result<Vec<String>, Error> {
        let routing =
            Partition::Routing.read(&*self.runner.view(Consistency::Linearizable).await?)?;
        Ok(layout::items(&routing, ROLE).map(|(name, _)| name.to_owned()).collect())
    }

    /// Compiles the roles that proxies ask for, and removes unused assignments, for as long as the replica runs.
    /// `awaited` gives the names under which this replica's proxies wait for a snapshot.
    pub fn upkeep<F: Fn() -> Vec<String>>(&self, awaited: F) -> impl Future<Output = ()> + use<F> {
        upkeep::run(self.state.clone(), awaited)
    }

    /// For the owner of a registry to export.
    pub fn compile_seconds(&self) -> Histogram {
        self.state.compile_seconds.clone()
    }
}
