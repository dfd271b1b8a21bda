//! Applying and deleting objects: the two halves, planned in their lanes and committed together.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use chancery_manifests::{Batch, Kind, ObjectId, ReadOptions};
use chancery_proto::{Source, may_have_aliases};
use chancery_store::View;

use super::edits::{Edited, summary};
use super::findings::{Findings, Inquiry};
use super::hosts::{self, Hosts};
use super::routing::{self, Compilation, Routing};
use super::stored::{ROLE, Shelf};
use super::{Action, Applied, SnapshotChange};
use crate::catalog::audit::{self, Event};
use crate::catalog::plan::{Plan, bounded};
use crate::catalog::version::{self, Feature};
use crate::catalog::workers::Lane;
use crate::catalog::{
    Catalog, Conditions, Error, Outcome, Subject, WriteOptions, freeze, layout, reads, rollouts,
};
use crate::rollout::Stages;

/// A body up to this size is read in the endpoints' lane, since it may hold nothing but workloads.
pub const SMALL_BODY_BYTES: usize = 256 << 10;

pub enum Change {
    Apply(Batch),
    /// Those that do not exist are passed over.
    DeleteAll(Batch),
    Delete(ObjectId),
}

impl Change {
    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        let (many, one) = match self {
            Change::Apply(batch) | Change::DeleteAll(batch) => (&batch.objects[..], None),
            Change::Delete(id) => (&[][..], Some(id)),
        };
        many.iter().map(|it| &it.id).chain(one)
    }

    /// Whether it is a change of endpoints and nothing more.
    pub fn is_of_workloads(&self) -> bool {
        self.ids().all(|id| id.kind.is_workload())
    }

    fn event(&self, options: &WriteOptions) -> Event {
        let action = match (self, self.is_of_workloads()) {
            (Change::Apply(_), false) => audit::Action::ManifestsApply,
            (Change::Apply(_), true) => audit::Action::WorkloadsApply,
            (_, false) => audit::Action::ManifestsDelete,
            (_, true) => audit::Action::WorkloadsDelete,
        };
        let event = Event::named(action, Some(&summary(self.ids()))).saying(&options.message);
        event.by(&options.conditions.caller, &options.author)
    }

    pub(super) fn verb(&self) -> &'static str {
        if matches!(self, Change::Apply(_)) { "Apply" } else { "Delete" }
    }

    fn check_conditions(&self, view: &View, conditions: &Conditions) -> Result<(), Error> {
        let is_conditional = conditions.if_match.is_some() || conditions.if_none_match.is_some();
        let must_exist = matches!(self, Change::Delete(_));
        for id in self.ids().filter(|_| is_conditional || must_exist) {
            let revision = Shelf::of(id.kind).read(view)?.object(id).map(|item| item.revision);
            let subject = Subject::Object(id.to_string());
            if must_exist && revision.is_none() {
                return Err(Error::NotFound(subject));
            }
            conditions.check(&subject, revision)?;
        }
        Ok(())
    }
}

/// A YAML alias can make a small body slow to read.
fn lane_of(body: &[u8]) -> Lane {
    let is_quick = body.len() <= SMALL_BODY_BYTES && !may_have_aliases(body);
    if is_quick { Lane::Endpoints } else { Lane::Configuration }
}

impl Catalog {
    /// Runs `work`, which reads and writes the manifests of `body`, within the memory that they take.
    pub async fn with_memory_for_manifests<T, E: From<Error>>(
        &self,
        body: &Bytes,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.writing(lane_of(body), body, work).await
    }

    pub async fn read_manifests(
        &self,
        body: Bytes,
        options: ReadOptions<'_>,
    ) -> Result<Batch, Error> {
        let lane = lane_of(&body);
        let (namespace, kinds) = (options.namespace.to_owned(), options.skip_kinds.to_vec());
        let for_deletion = options.for_deletion;
        let read = move || {
            let options = ReadOptions { namespace: &namespace, skip_kinds: &kinds, for_deletion };
            chancery_manifests::read(&[Source { name: None, bytes: &body }], options)
        };
        Ok(self.workers.run(lane, read).await??)
    }

    /// `body` is what the change was read from.
    pub async fn write_manifests(
        &self,
        mut change: Change,
        body: &Bytes,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        options.validate()?;
        let caller = &options.conditions.caller;
        change.ids().try_for_each(|id| caller.check_reach(id))?;
        if (options.force || !options.rollout.is_empty()) && caller.scope().is_limited() {
            let (name, limits) = (caller.name().unwrap_or_default(), caller.limits());
            return Err(Error::Forbidden(format!(
                "the token {name:?} {limits}, and force or waves of its own would bear on snapshots that others share"
            )));
        }
        if let (Change::Apply(batch), true) = (&mut change, caller.scope().is_limited()) {
            // The oldest object wins a conflict, so a date of its own choosing would let a team take any host.
            batch.objects = batch.objects.drain(..).map(|it| it.undated()).collect();
        }
        let subject =
            if change.is_of_workloads() { Subject::Workloads } else { Subject::Manifests };
        let namespaces: BTreeSet<_> = change.ids().map(|id| &*id.namespace).collect();
        let request = (change.verb(), summary(change.ids()), namespaces, &options);
        let write = self.begin(subject, change.event(&options), &options.conditions, request, body);
        let write = write.await?.despite_freeze();

        let request = Arc::new(Request { catalog: self.clone(), change, options });
        let (turn, is_retry) = (tokio::sync::Mutex::new(None), AtomicBool::new(false));
        // A change to a service must not lose to host churn for ever. So once it is compiled, it joins the queue
        // of workloads, and plans their half on the view that it has then.
        let join_workloads = || async {
            let mut turn = turn.lock().await;
            if turn.is_none() {
                *turn = Some(
                    self.turns
                        .take(&Subject::Workloads, self.store.name(), self.store.clock())
                        .await,
                );
            }
            if let (Some(turn), true) = (&mut *turn, is_retry.swap(true, Ordering::Relaxed)) {
                turn.claim(&self.store);
            }
        };
        let plan = |view: Arc<View>| {
            let (request, join_workloads) = (request.clone(), &join_workloads);
            async move {
                let Request { change, options, .. } = &*request;
                change.check_conditions(&view, &options.conditions)?;
                let (mut routing, mut later, mut lane) =
                    (Routing::default(), view.clone(), Lane::Endpoints);
                if !change.is_of_workloads() {
                    let (request, view) = (request.clone(), view.clone());
                    routing = self
                        .workers
                        .run(Lane::Configuration, move || request.routing(&view))
                        .await??;
                    let moves_hosts = change.ids().any(|id| id.kind.is_workload())
                        || routing
                            .edits
                            .iter()
                            .any(|it| it.shelf() == Shelf::Services && it.is_change());
                    if moves_hosts && !options.dry_run {
                        join_workloads().await;
                        later = self.store.view();
                        change.check_conditions(&later, &options.conditions)?;
                    } else {
                        lane = Lane::Configuration;
                    }
                }
                self.workers.run(lane, move || request.finish(&view, &later, routing)).await?
            }
        };
        if request.options.dry_run {
            return Ok(plan(self.store.view()).await?.outcome);
        }
        write.commit(plan).await
    }
}

struct Request {
    catalog: Catalog,
    change: Change,
    options: WriteOptions,
}

impl Request {
    fn routing(&self, view: &View) -> Result<Routing, Error> {
        let Request { catalog, change, options } = self;
        Compilation { catalog, view, options, now_ms: catalog.now_ms() }.change(change)
    }

    /// `routing` was planned on `view`, and the other half is planned on `later`.
    fn finish(&self, view: &View, later: &View, mut routing: Routing) -> Result<Plan, Error> {
        let (Request { catalog, change, options }, now_ms) = (self, self.catalog.now_ms());
        let mut hosts = Hosts::default();
        if change.ids().any(|id| Shelf::of(id.kind) != Shelf::Routing) {
            let services = routing.edits.iter().filter(|it| it.shelf() == Shelf::Services);
            let services: Vec<_> = services.cloned().collect();
            hosts = hosts::plan(catalog, later, change, &services, now_ms)?;
        }

        if hosts.edits.iter().any(|it| it.id.kind == Kind::Endpoints && it.after.is_some()) {
            version::require(later, Feature::EndpointsObjects)?;
        }

        let caller = &options.conditions.caller;
        let Findings { faults, unaccepted } =
            Inquiry { catalog, caller, view: later, routing: &routing, hosts: &hosts }
                .findings()?;
        let mut txn = std::mem::take(&mut routing.txn);
        let mut warnings = self.remarks(&routing, &hosts);
        match freeze::thawed(view) {
            _ if txn.ops.is_empty() => {}
            Err(frozen) if options.dry_run => warnings.insert(0, frozen.to_string()),
            thawed => txn.conditions.push(thawed?),
        }
        txn.conditions.append(&mut hosts.txn.conditions);
        txn.ops.append(&mut hosts.txn.ops);
        txn.time_ms = now_ms;

        let snapshots = self.concerned(later, &mut routing, &hosts)?;
        warnings.splice(..0, self.unstaged(later, &snapshots, &hosts)?);
        warnings.splice(
            ..0,
            snapshots.iter().filter_map(|it| it.undone.clone()).chain(routing.warnings),
        );
        let mut edits = [routing.edits, hosts.edits].concat();
        let shown = options.dry_run.then_some(options.reveal);
        let endpoints_diff = shown
            .map(|reveal| reads::diff(&catalog.schema(view), &hosts.before, &hosts.after, reveal));
        let endpoints = hosts.after.len();
        let applied = Applied {
            snapshots,
            endpoints,
            unaccepted,
            endpoints_diff,
            ..Applied::of(&mut edits, shown)
        };
        let outcome = Outcome {
            revision: later.revision,
            changed: !txn.ops.is_empty(),
            warnings: [bounded(warnings), faults].concat(),
            manifests: Some(applied),
            ..Outcome::default()
        };
        Ok(Plan { txn, outcome })
    }

    /// The snapshots whose proxies tell whether the request's objects are live.
    fn concerned(
        &self,
        view: &View,
        routing: &mut Routing,
        hosts: &Hosts,
    ) -> Result<Vec<SnapshotChange>, Error> {
        let stored = Shelf::Routing.read(view)?;
        let mut names = BTreeSet::new();
        if routing.snapshots.is_empty() {
            let paths: HashSet<_> = routing.edits.iter().map(|it| it.id.path()).collect();
            names.extend(routing::made_from(&stored, &paths));
        }
        // Applying the same objects again must not pass for their being live, nor wait for others' objects.
        let services = Shelf::Services.read(view)?;
        let awaits_release = |name: &str| {
            let since =
                rollouts::read(view, name).ok().flatten().map_or(0, |it| it.unreleased_since());
            let is_recent = |id: &&ObjectId| {
                stored.object(id).or(services.object(id)).is_some_and(|it| it.revision >= since)
            };
            let paths = routing.edits.iter().map(|it| &it.id).filter(is_recent).map(ObjectId::path);
            stored
                .item(ROLE, name)
                .is_some_and(|role| routing::is_made_from(role, &paths.collect()))
        };
        let is_repeat = !routing.edits.iter().any(Edited::is_change);
        let assignments: Vec<&str> = match &hosts.after[..] {
            [] if routing.snapshots.is_empty() => hosts.concerned.keys().map(|it| &**it).collect(),
            changed => changed.iter().map(|it| &*it.name).collect(),
        };
        if !assignments.is_empty() {
            let usage = self.catalog.current_usage();
            let roles = layout::items(&stored, ROLE).map(|(name, _)| name);
            names.extend(roles.filter(|role| assignments.iter().any(|it| usage.is_used(role, it))));
        }

        let mut snapshots = std::mem::take(&mut routing.snapshots);
        for snapshot in &mut snapshots {
            names.remove(snapshot.name.as_str());
            // It shows what other namespaces have put there.
            snapshot
                .diff
                .take_if(|_| !self.options.conditions.caller.scope().covers(&snapshot.name));
        }
        snapshots.extend(names.into_iter().filter_map(|name| {
            let info = view.records.get(&layout::snapshot_key(name))?.version.as_ref()?;
            let undone = super::reads::undone(view, &stored, name)
                .filter(|_| is_repeat && awaits_release(name));
            let staged = rollouts::active(view, name).is_some() && awaits_release(name);
            let undone = undone.map(|it| it.message.into_owned());
            let (name, hash) = (name.to_owned(), info.hash.clone());
            Some(SnapshotChange {
                name,
                version: info.version,
                hash,
                staged,
                undone,
                ..SnapshotChange::default()
            })
        }));
        snapshots.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(snapshots)
    }

    /// Where versions go out in waves, a writer expects that of a changed Service too. But its hosts are live
    /// endpoints, which both sides share. So that is warned of, and taking them all away needs `force`.
    fn unstaged(
        &self,
        view: &View,
        snapshots: &[SnapshotChange],
        hosts: &Hosts,
    ) -> Result<Vec<String>, Error> {
        let stages = &self.options.rollout.stages;
        let has_waves = |it: &SnapshotChange| {
            matches!(stages, Some(Stages::In(_)))
                || rollouts::active(view, &it.name).is_some()
                || view.records.contains_key(&rollouts::policy_key(&it.name))
        };
        if hosts.redefined.is_empty()
            || *stages == Some(Stages::None)
            || !snapshots.iter().any(has_waves)
        {
            return Ok(Vec::new());
        }
        let vacancy = |name: &String| hosts.concerned.get(name)?.as_ref();
        if let Some(why) = hosts.redefined.iter().find_map(vacancy).filter(|_| !self.options.force)
        {
            let reason = format!(
                "takes a service's last hosts from all proxies at once, not in waves ({why})"
            );
            return Err(Error::Guard(vec![reason]));
        }
        let warning = |name| {
            format!(
                "the hosts of {name} change on all proxies at once, and no undo brings them back"
            )
        };
        Ok(hosts.redefined.iter().map(warning).collect())
    }

    /// What is no fault of a stored object.
    fn remarks(&self, routing: &Routing, hosts: &Hosts) -> Vec<String> {
        let mut warnings = match &self.change {
            Change::Apply(batch) => batch.warnings.clone(),
            _ => Vec::new(),
        };
        let absent =
            routing.edits.iter().chain(&hosts.edits).filter(|it| it.action() == Action::Absent);
        warnings.extend(absent.map(|Edited { id, .. }| format!("there is no {id} to delete")));
        warnings
    }
}
