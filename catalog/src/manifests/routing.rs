//! The half of a write that compiles: objects to statuses and snapshots.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use chancery_api::policy;
use chancery_manifests::{Compiled, ObjectId, Objects, ProxyRole, Status};
use chancery_proto::{Class, Problems};
use chancery_store::{Txn, View};

use super::by_hand;
use super::change::{Change, summary};
use super::edits::{self, Edited};
use super::mirror::Mirror;
use super::outputs::Output;
use super::reads::undone;
use super::state::State;
use super::stored::{self, Edit, Partition, PartitionRecord, ROLE, STATUS};
use super::traffic_policies;
use super::versions::Versions;
use crate::model::applied::SnapshotChange;
use crate::model::{Error, Outcome, WriteOptions, layout, names, rollouts};
use crate::transaction::Plan;
use crate::versions::Planner;

/// Compiled snapshots. Each is looked at by every write, and has a history of its own.
pub const MAX_ROLES: usize = 2000;
const EMPTIED_IN_WAVES: &str = "it is emptied in waves, which is undone if its proxies have traffic, and they then go on \
    serving; `apply --force --rollout none` of any stored object stops them, and releases all else that was undone";

#[derive(Default)]
pub struct Routing {
    pub txn: Txn,
    pub edits: Vec<Edited>,
    pub snapshots: Vec<SnapshotChange>,
    pub warnings: Vec<String>,
    /// The statuses as they are, and those that will differ.
    pub before: Mirror,
    pub new_statuses: BTreeMap<ObjectId, Status>,
    /// The objects that will have no status.
    removed_statuses: HashSet<ObjectId>,
}

impl Routing {
    /// As it will be after the write.
    pub fn status(&self, id: &ObjectId) -> Option<&Status> {
        let kept = || self.before.statuses.get(id).filter(|_| !self.removed_statuses.contains(id));
        self.new_statuses.get(id).or_else(|| kept().map(Arc::as_ref))
    }
}

pub struct Compilation<'a> {
    pub state: &'a State,
    pub view: &'a View,
    pub options: &'a WriteOptions,
    pub now_ms: u64,
}

impl<'a> Compilation<'a> {
    pub fn new(state: &'a State, view: &'a View, options: &'a WriteOptions) -> Compilation<'a> {
        Compilation { state, view, options, now_ms: state.runner.now_ms() }
    }

    /// Compiles only if an object changes, or if the write is forced.
    pub fn change(&self, change: &Change) -> Result<Routing, Error> {
        let (state, view) = (self.state, self.view);
        let mut routing = self.begin()?;
        let mut edits = edits::edits(change, false, &routing.before.objects, self.now_ms)?;
        let caller = &self.options.conditions.caller;
        let mut guards_patches = true;
        if let Change::Mirror { guards_patches: guards, .. } = change {
            guards_patches = *guards;
        } else {
            by_hand::check(change, &mut edits)?;
            traffic_policies::authorize(caller, &edits)?;
            routing.warnings = by_hand::meet_copies(view, &routing.before.objects, &mut edits)?;
        }
        if self.options.force || edits.iter().any(Edited::is_change) {
            routing.txn.ops =
                edits::store(view, &[Partition::Routing, Partition::Services], &edits)?;
            let objects = edits::after(&routing.before.objects, &edits);
            let memory_bytes = state.runner.store.memory_bytes();
            edits::check_size(&routing.before.objects, &objects, memory_bytes)?;
            state.routing.expect(&objects);
            let outputs = self.compile(&objects, &self.roles()?, &mut routing)?;
            let is_by_hand =
                |edit: &&Edited| edit.after.iter().all(|it| it.provenance.cluster.is_none());
            for Edited { id, .. } in edits.iter().filter(|edit| edit.is_change()).filter(is_by_hand)
            {
                if let Some(why) = routing.status(id).and_then(Status::unenforceable) {
                    return Err(Problems::new(Class::Invalid, format!("{id}: {why}")).into());
                }
            }
            let changed: HashSet<_> =
                edits.iter().filter(|edit| edit.is_change()).map(|edit| &edit.id).collect();
            // A write that changes nothing is not to blame, and must be able to compile again.
            let is_bystander = |id| guards_patches && !changed.is_empty() && !changed.contains(id);
            for (id, after) in routing.new_statuses.iter().filter(|(id, _)| is_bystander(*id)) {
                let Some(before) = routing.before.statuses.get(id) else { continue };
                traffic_policies::check_bystander(caller, id, before, after)?;
            }
            let mut options = self.options.clone();
            if options.message.is_empty() {
                let changed = edits.iter().filter(|edit| edit.is_change());
                options.message = match summary(changed.map(|edit| &edit.id)) {
                    none if none.is_empty() => "Compile again".to_owned(),
                    changed => format!("{} {changed}", change.verb()),
                };
            }
            Compilation { options: &options, ..*self }.release(&outputs, &mut routing)?;
        }
        Ok(Routing { edits, ..routing })
    }

    /// Compiles the stored objects again, and plans whatever differs from the last result.
    pub fn recompile(&self) -> Result<Txn, Error> {
        let mut routing = self.begin()?;
        let outputs =
            self.compile(&routing.before.objects.clone(), &self.roles()?, &mut routing)?;
        self.release(&outputs, &mut routing)?;
        Ok(routing.txn)
    }

    /// Gives a snapshot to each of these roles that the stored objects have something for, and changes no other.
    pub fn add_roles(&self, asked: &BTreeSet<ProxyRole>) -> Result<Txn, Error> {
        let mut routing = self.begin()?;
        let (known, objects) = (self.roles()?, routing.before.objects.clone());
        let mut outputs = self.compile(&objects, &(&known | asked), &mut routing)?;
        outputs
            .retain(|role, output| !known.contains(role) && !output.shared_resources().is_empty());
        if outputs.is_empty() {
            return Ok(Txn::default());
        }
        self.release(&outputs, &mut routing)?;
        Ok(routing.txn)
    }

    /// Plans the removal of a compiled snapshot's role. It is refused while objects call for that role.
    pub fn remove_role(&self, role: &ProxyRole) -> Result<Txn, Error> {
        let mut routing = self.begin()?;
        let (mut roles, objects) = (self.roles()?, routing.before.objects.clone());
        roles.remove(role);
        if let Some(output) = self.compile(&objects, &roles, &mut routing)?.get(role) {
            let first =
                stored::text(&output.sources().text).lines().next().unwrap_or("the objects");
            let message = format!(
                "{role} is compiled from manifests, such as {first}; delete those, and then the snapshot"
            );
            return Err(Error::Invalid { field: "name", message });
        }
        let mut edit = Edit::default();
        edit.remove(ROLE, &role.to_string());
        routing.txn.ops.extend(edit.on(Partition::Routing));
        Ok(routing.txn)
    }

    fn begin(&self) -> Result<Routing, Error> {
        let partitions = [Partition::Routing, Partition::Services];
        let conditions = partitions.map(|partition| partition.if_unchanged(self.view)).into();
        let txn = Txn { conditions, time_ms: self.now_ms, ..Txn::default() };
        Ok(Routing { txn, before: self.state.routing.at(self.view)?, ..Routing::default() })
    }

    fn roles(&self) -> Result<BTreeSet<ProxyRole>, Error> {
        let routing = Partition::Routing.read(self.view)?;
        let names = layout::items(&routing, ROLE).map(|(name, _)| name);
        Ok(names.filter_map(ProxyRole::of_snapshot).collect())
    }

    /// Plans the statuses, and gives the snapshot of each role that is wanted or that objects call for.
    fn compile(
        &self,
        objects: &Objects,
        wanted: &BTreeSet<ProxyRole>,
        routing: &mut Routing,
    ) -> Result<BTreeMap<ProxyRole, Output>, Error> {
        let state = self.state;
        let mut cache = state.compiler.lock();
        let timer = state.compile_seconds.start_timer();
        // A deletion gets more room, or what is over the limit could not be brought under it.
        let has_shrunk = objects.bytes() < routing.before.objects.bytes();
        let limit = self.state.runner.store.memory_bytes() / if has_shrunk { 2 } else { 8 };
        let compiled = cache.compiler.compile_within(objects, wanted, limit);
        let Compiled { mut snapshots, statuses } = compiled.ok_or_else(|| {
            Error::Quota(format!(
                "what the objects compile to would take over {} MiB of memory; give routes hostnames and fewer \
                 parents, or give the replicas more memory and raise --memory-bytes",
                limit >> 20
            ))
        })?;
        timer.observe_duration();
        wanted.iter().for_each(|role| _ = snapshots.entry(role.clone()).or_default());
        let outputs = cache.outputs.of(snapshots);
        let stored = routing.before.statuses.clone();
        let differences = cache.statuses.differences(statuses, stored, self.now_ms);
        drop(cache);

        let mut edit = Edit::default();
        for (id, status) in differences {
            if let Some(status) = status {
                let json = serde_json::to_vec(&status).map_err(Error::internal)?;
                edit.put(STATUS, &id.path(), json, Bytes::new());
                routing.new_statuses.insert(id, status);
            } else {
                edit.remove(STATUS, &id.path());
                routing.removed_statuses.insert(id);
            }
        }
        routing.txn.ops.extend(edit.on(Partition::Routing));
        Ok(outputs)
    }

    /// Plans a version of each snapshot that differs from what was last compiled. Its current version is not the
    /// measure: if a rollout undid that content, only a change or `force` may release it again.
    fn release(
        &self,
        outputs: &BTreeMap<ProxyRole, Output>,
        routing: &mut Routing,
    ) -> Result<(), Error> {
        let Compilation { state, view, now_ms, .. } = *self;
        let stored = Partition::Routing.read(view)?;
        let (mut edit, mut versions) = (Edit::default(), Versions::default());
        let mut count = stored.count(ROLE);
        for (role, output) in outputs {
            let name = &role.to_string();
            let known = stored.item(ROLE, name);
            if known.is_none() {
                count += 1;
                check_new(name, count)?;
            }
            if known
                .is_none_or(|item| item.meta != output.hash || item.hash != output.sources().hash)
            {
                edit.put(ROLE, name, output.sources().text.clone(), output.hash.clone());
            }
            if known.is_some_and(|item| item.meta == output.hash) && !self.options.force {
                continue;
            }
            let inherited = self.waves_undone(&stored, name)?;
            let options = &WriteOptions {
                // The guards are against a truncated file. Here the last listener goes only with its Gateway.
                force: true,
                conditions: Default::default(),
                rollout: inherited.clone().unwrap_or_else(|| self.options.rollout.clone()),
                ..self.options.clone()
            };
            let (schema, settings) = (&state.runner.schema(view), state.runner.settings);
            let steady_ms = state.runner.steady_ms();
            let planner =
                Planner { view, schema, settings, now_ms, steady_ms, name, options, shared: None };
            let Plan { txn, outcome } = versions.plan(&planner, role, output)?;
            routing.txn.conditions.extend(txn.conditions);
            routing.txn.ops.extend(txn.ops);
            let Outcome { version, hash, changed, staged, diff, warnings, .. } = outcome;
            if changed {
                let again = "it holds what a rollout undid, so it goes out in the same waves";
                let emptied =
                    (staged && output.shared_resources().is_empty()).then_some(EMPTIED_IN_WAVES);
                let own = inherited.map(|_| again).into_iter().chain(emptied);
                for warning in own.chain(warnings.iter().map(String::as_str)) {
                    routing.warnings.push(format!("snapshot {name}: {warning}"));
                }
                let (name, undone) = (name.clone(), None);
                let change = SnapshotChange { name, version, hash, changed, staged, undone, diff };
                routing.snapshots.push(change);
            }
        }
        if let count @ 1.. = versions.without_diff {
            let warning =
                format!("the changes are large, so {count} of the snapshots have no diff");
            routing.warnings.insert(0, warning);
        }
        routing.txn.ops.extend(edit.on(Partition::Routing));
        Ok(())
    }

    /// The objects of an undone rollout are still stored. Unless something else is asked for, the next version gets
    /// that rollout's waves, or anyone's unrelated change would give them to all proxies at once.
    fn waves_undone(
        &self,
        stored: &PartitionRecord,
        name: &str,
    ) -> Result<Option<policy::Request>, Error> {
        if !self.options.rollout.is_empty()
            || undone(self.view, stored, name).is_none()
            || rollouts::policy(self.view, name)?.is_some()
        {
            return Ok(None);
        }
        Ok(rollouts::read(self.view, name)?.map(|undone| undone.rollout.policy.into()))
    }
}

fn check_new(name: &str, count: usize) -> Result<(), Error> {
    if count > MAX_ROLES {
        return Err(Error::Quota(format!(
            "there can be {MAX_ROLES} compiled snapshots; delete some that are no longer used"
        )));
    }
    let limit = names::MAX_NAME_BYTES;
    if name.len() > limit {
        let why = format!("the snapshot {name} would have a name of over {limit} bytes");
        return Err(Error::invalid("body", why));
    }
    Ok(())
}
