//! What sidecars are sent: every service, with the routes that claim it.

mod chains;
mod host_precedence;
mod hosts;
mod namespace_overrides;
mod report;
mod route_budget;
mod sidecar;

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use self::host_precedence::HostPrecedence;
use self::sidecar::Sidecar;
use crate::model::{Proxy, ServiceRoutes};
use crate::objects::istio::VirtualService;
use crate::objects::{Kind, Object, Objects};
use crate::services::{ANY_NAMESPACE, Services};
use crate::status::Statuses;

/// Every sidecar's snapshot holds every service. This bounds those that no sidecar has asked for, times the objects in
/// the mesh, or a large mesh would pay for all its namespaces on each write.
const MAX_PRECOMPILED: usize = 10_000;

/// Equal meshes give equal proxies, so that sidecars cost nothing when only a gateway's route changes.
#[derive(Debug, Default)]
pub struct Mesh {
    objects: Objects,
    /// Those of `objects` that can bear on a sidecar.
    inputs: Vec<Arc<Object>>,
    claims: Vec<ServiceRoutes>,
    namespaces: BTreeSet<String>,
    with_overrides: OnceLock<HashSet<String>>,
    /// For the namespaces that are not particular.
    common: OnceLock<Sidecar>,
}

impl PartialEq for Mesh {
    fn eq(&self, other: &Mesh) -> bool {
        self.inputs == other.inputs && self.claims == other.claims
    }
}

impl Mesh {
    /// Tells the routes that lose a host, and mesh VirtualServices what they lack. `has_sidecars` says whether any
    /// namespace is wanted beside those of [`Mesh::namespaces`]; if there is none at all, this costs nothing.
    pub fn new(
        objects: &Objects,
        claims: Vec<ServiceRoutes>,
        has_sidecars: bool,
        statuses: &mut Statuses,
    ) -> Mesh {
        let objects = &route_budget::within_budget(objects, statuses);
        let in_mesh = objects
            .all::<VirtualService>()
            .filter(|(_, spec)| spec.is_for_mesh())
            .map(|(object, _)| &object.id);
        let routes = claims.iter().flat_map(|it| &it.objects).chain(in_mesh);
        let namespaces: BTreeSet<_> = routes.map(|id| &*id.namespace).collect();
        if namespaces.is_empty() && !has_sidecars {
            return Mesh::default();
        }
        report::report(
            &Services::without_status(objects),
            &HostPrecedence::new(objects, &claims),
            statuses,
        );
        let mut kinds = [&Services::KINDS[..], &[Kind::VirtualService]].concat();
        if !claims.is_empty() && objects.of_kind(Kind::BackendTlsPolicy).next().is_some() {
            kinds.extend([Kind::BackendTlsPolicy, Kind::ConfigMap]);
        }
        let claimants = claims.iter().flat_map(|it| &it.objects).filter_map(|id| objects.get(id));
        let affects_sidecars = |object: &&Arc<Object>| {
            object
                .spec::<VirtualService>()
                .is_none_or(|spec| spec.is_for_mesh() || spec.is_delegate())
        };
        Mesh {
            objects: objects.clone(),
            inputs: kinds
                .into_iter()
                .flat_map(|kind| objects.of_kind(kind))
                .filter(affects_sidecars)
                .chain(claimants)
                .cloned()
                .collect(),
            namespaces: namespaces.into_iter().map(str::to_owned).collect(),
            claims,
            ..Mesh::default()
        }
    }

    /// Those that get a snapshot before any sidecar asks: the ones that hold a mesh route, as far as there is room.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let budget = (MAX_PRECOMPILED / self.inputs.len().max(1)).max(1);
        self.namespaces.iter().take(budget).cloned().collect()
    }

    /// With no service at all, it still passes redirected traffic on.
    pub fn proxy(&self, namespace: &str) -> Proxy {
        let seen_by = |client| Sidecar::new(&self.objects, &self.claims, client);
        let with_overrides = self
            .with_overrides
            .get_or_init(|| namespace_overrides::namespaces(&self.objects, &self.claims));
        match with_overrides.contains(namespace) {
            true => seen_by(namespace).proxy(namespace),
            false => self.common.get_or_init(|| seen_by(ANY_NAMESPACE)).proxy(namespace),
        }
    }
}
