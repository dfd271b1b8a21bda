//! The snapshots of sidecars. The namespaces without overrides share one build, and each adds its short names to that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::built::{Built, MemoryBudget};
use crate::generate::{Generator, Variant};
use crate::mesh::{Common, Mesh};
use crate::role::ProxyRole;

#[derive(Default)]
pub struct Sidecars {
    mesh: Mesh,
    /// That of `mesh`, once a namespace has needed it.
    shared: Option<Shared>,
    all: BTreeMap<ProxyRole, Sidecar>,
    /// What they took from the budget.
    pub bytes: u64,
}

struct Shared {
    common: Common,
    built: Arc<Built>,
}

struct Sidecar {
    built: Arc<Built>,
    variant: Variant,
}

impl Sidecars {
    pub fn build(
        &mut self,
        generator: &mut Generator,
        mesh: Mesh,
        wanted: &BTreeSet<ProxyRole>,
        budget: &mut MemoryBudget,
    ) -> Option<()> {
        let (mut last, bytes_before) = (std::mem::take(&mut self.all), budget.bytes);
        let is_changed = mesh != self.mesh;
        let mut outdated = self.shared.take_if(|_| is_changed);
        let precompiled = mesh.namespaces().cloned().map(ProxyRole::Sidecar);
        for role in BTreeSet::from_iter(precompiled.chain(wanted.iter().cloned())) {
            let ProxyRole::Sidecar(namespace) = &role else { continue };
            let sidecar = match last.remove(&role) {
                Some(known) if !is_changed => known,
                _ if mesh.has_overrides(namespace) => {
                    Shared::new(generator, mesh.common(Some(namespace)), None).sidecar(namespace)
                }
                known => {
                    let make = || Shared::new(generator, mesh.common(None), outdated.take());
                    let shared = self.shared.get_or_insert_with(make);
                    let known = known.filter(|known| Arc::ptr_eq(&known.built, &shared.built));
                    known.unwrap_or_else(|| shared.sidecar(namespace))
                }
            };
            debug_assert!(
                !is_changed
                    || sidecar.variant.whole()
                        == generator.generate(&mesh.proxy(namespace)).snapshot,
                "{role} differs from a build of its own"
            );
            budget.take(&sidecar.variant.shared)?;
            self.all.insert(role, sidecar);
        }
        (self.mesh, self.bytes) = (mesh, bytes_before - budget.bytes);
        Some(())
    }

    pub fn snapshots(&self) -> impl Iterator<Item = (&ProxyRole, &Variant)> {
        self.all.iter().map(|(role, sidecar)| (role, &sidecar.variant))
    }

    /// Each build once, with the first role that has it.
    pub fn builds(&self) -> impl Iterator<Item = (&ProxyRole, &Built)> {
        let distinct = self.all.iter().unique_by(|(_, sidecar)| Arc::as_ptr(&sidecar.built));
        distinct.map(|(role, sidecar)| (role, &*sidecar.built))
    }
}

impl Shared {
    fn new(generator: &mut Generator, common: Common, outdated: Option<Shared>) -> Shared {
        outdated.filter(|before| before.common == common).unwrap_or_else(|| Shared {
            built: Arc::new(Built::new(generator, &common.proxy)),
            common,
        })
    }

    fn sidecar(&self, namespace: &str) -> Sidecar {
        let own = self.common.own_hosts.get(namespace).map_or(&[][..], Vec::as_slice);
        let variant = Variant::new(&self.built.generated, &self.common.proxy, own);
        Sidecar { built: self.built.clone(), variant }
    }
}
