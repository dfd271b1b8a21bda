//! Compiles objects to snapshots and status.
//!
//! A compilation translates every object, unless `shortcut` can prove that less will do.

mod built;
mod gateway;
mod shortcut;
mod sidecars;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use self::built::{Built, MemoryBudget};
use self::gateway::Gateway;
use self::sidecars::Sidecars;
use crate::conflicts;
use crate::generate::{Generated, Generator, Snapshot, Variant};
use crate::idle::IdleCheck;
use crate::objects::{Kind, ObjectId, Objects};
use crate::role::ProxyRole;
use crate::status::{ACCEPTED, Condition, INVALID_PATCH, Status, Statuses, unsupported_fields};
use crate::translate::{Translation, translate};

/// Cheap to clone, and to compare with a changed clone.
pub type StatusMap = OrdMap<ObjectId, Arc<Status>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Compiled<S = Arc<Snapshot>> {
    /// A snapshot for each role that the objects define, and for each wanted role that has anything to serve.
    pub snapshots: BTreeMap<ProxyRole, S>,
    /// The statuses, without times: see [`Status::set_transition_times`]. Core kinds have no status, and another
    /// controller's objects have only [`Status::idle`].
    pub statuses: StatusMap,
}

/// The compiler's result depends only on its arguments. It keeps its last run to avoid doing that work again.
#[derive(Default)]
pub struct Compiler {
    objects: Objects,
    /// The wanted roles but those of Gateways, which the objects alone decide.
    wanted: BTreeSet<ProxyRole>,
    generator: Generator,
    gateways: BTreeMap<ProxyRole, Gateway>,
    sidecars: Sidecars,
    statuses: StatusMap,
    full_runs: u64,
}

impl Compiler {
    /// `wanted` holds the roles of connected proxies, which the objects may not define: a sidecar in a namespace
    /// without routes, or a proxy with more labels than a selector asks for.
    pub fn compile(&mut self, objects: &Objects, wanted: &BTreeSet<ProxyRole>) -> Compiled {
        let Compiled { snapshots, statuses } =
            self.compile_within(objects, wanted, u64::MAX).unwrap_or_default();
        let snapshots = snapshots.into_iter().map(|(role, it)| (role, it.whole())).collect();
        Compiled { snapshots, statuses }
    }

    /// The same without a copy of what roles share. Returns `None` as soon as the snapshots would need more than `bytes`
    /// of memory to keep and serve.
    pub fn compile_within(
        &mut self,
        objects: &Objects,
        wanted: &BTreeSet<ProxyRole>,
        bytes: u64,
    ) -> Option<Compiled<Variant>> {
        // A run that does not finish leaves nothing for the next one to trust.
        let mut next = std::mem::take(self);
        let wanted = wanted.iter().filter(|role| !matches!(role, ProxyRole::Gateway { .. }));
        let wanted: BTreeSet<_> = wanted.cloned().collect();
        let Compiler { ref mut generator, ref mut gateways, ref mut statuses, .. } = next;
        let is_done = next.full_runs > 0
            && next.wanted == wanted
            && shortcut::follow([&next.objects, objects], generator, gateways, statuses).is_some();
        if is_done {
            let mut budget = MemoryBudget::new(bytes.checked_sub(next.sidecars.bytes)?);
            next.gateways.values().try_for_each(|gateway| budget.take(gateway.snapshot()))?;
        } else {
            next.translate_all(objects, &wanted, MemoryBudget::new(bytes))?;
        }
        *self = Compiler { objects: objects.clone(), wanted, ..next };
        let gateways = self.gateways.iter().map(|(role, it)| (role, it.snapshot().clone().into()));
        let sidecars = self.sidecars.snapshots().map(|(role, variant)| (role, variant.clone()));
        let snapshots = gateways.chain(sidecars).map(|(role, it)| (role.clone(), it)).collect();
        Some(Compiled { snapshots, statuses: self.statuses.clone() })
    }

    /// How many of its runs translated every object.
    pub fn full_runs(&self) -> u64 {
        self.full_runs
    }

    fn translate_all(
        &mut self,
        objects: &Objects,
        wanted: &BTreeSet<ProxyRole>,
        mut budget: MemoryBudget,
    ) -> Option<()> {
        let Translation { gateways, mesh, mut statuses } = translate(objects, wanted);
        conflicts::note_shared_hosts(objects, &gateways, &mut statuses);
        let mut last = std::mem::take(&mut self.gateways);
        for (role, proxy) in gateways {
            let same = last.remove(&role).filter(|before| before.proxy == proxy);
            let gateway = same.unwrap_or_else(|| Gateway::new(&mut self.generator, proxy));
            budget.take(gateway.snapshot())?;
            self.gateways.insert(role, gateway);
        }
        drop(last);
        self.sidecars.build(&mut self.generator, mesh, wanted, &mut budget)?;
        self.generator.sweep();

        let gateways = self.gateways.iter().map(|(role, gateway)| (role, &gateway.built));
        note_builds(&gateways.chain(self.sidecars.builds()).collect_vec(), objects, &mut statuses);
        self.statuses = finish(statuses, objects);
        self.full_runs += 1;
        Some(())
    }
}

fn note_builds(all: &[(&ProxyRole, &Built)], objects: &Objects, statuses: &mut Statuses) {
    conflicts::note_shadowed(all.iter().flat_map(|(_, built)| &built.shadowed), statuses);
    conflicts::note_taken(all.iter().flat_map(|(_, built)| &built.taken), objects, statuses);
    for (role, Built { generated, faults, .. }) in all {
        statuses.notes.extend_from_slice(faults);
        statuses.notes.extend_from_slice(&generated.conflicts);
        for (id, fault) in &generated.faults {
            let message = format!("Envoy would not take what it compiles to: {fault}");
            statuses.fault(id, ACCEPTED, "UnsupportedValue", message);
        }
        for (id, assignments) in &generated.assignments {
            if let Some(status) = statuses.of_object.get_mut(id) {
                status.assignments.extend_from_slice(assignments);
            }
        }
        note_patches(role, generated, statuses);
    }
}

fn note_patches(role: &ProxyRole, generated: &Generated, statuses: &mut Statuses) {
    if let Err(broken) = &generated.patched {
        let message = format!("{role} denies everything, because {}", broken.why);
        let fault = Condition::fault(ACCEPTED, INVALID_PATCH, message);
        statuses.note_at(&broken.policy, &broken.target, &fault);
    }
    for (id, positions) in generated.patched.iter().flatten() {
        let positions = positions.iter().map(|(at, item)| (format!("{role} {at}"), item.clone()));
        statuses.of_object.entry(id.clone()).or_default().patched.extend(positions);
    }
}

fn finish(Statuses { mut of_object, notes }: Statuses, objects: &Objects) -> StatusMap {
    for (id, fault) in &notes {
        if let Some(status) = of_object.get_mut(id) {
            status.note(fault);
        }
    }
    let idle_check = IdleCheck { objects, statuses: &of_object };
    let kinds = Kind::ALL.into_iter().filter(|kind| kind.has_status());
    let all: Vec<_> = kinds
        .flat_map(|kind| objects.of_kind(kind))
        .map(|object| (object, idle_check.why(object)))
        .collect();
    let mut statuses = StatusMap::new();
    for (object, idle) in all {
        let Some(mut status) = of_object.remove(&object.id) else {
            if idle.is_some() {
                statuses.insert(object.id.clone(), Arc::new(Status { idle, ..Status::default() }));
            }
            continue;
        };
        status.idle = idle;
        if !object.unsupported.is_empty() {
            let message = format!("these fields have no effect: {}", object.unsupported.join(", "));
            status.note(&unsupported_fields(message));
        }
        status.settle(object.generation);
        statuses.insert(object.id.clone(), Arc::new(status));
    }
    statuses
}
