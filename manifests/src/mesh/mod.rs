//! Builds the sidecars' proxies: every service, with the routes that claim it.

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
use crate::hash::HashMap;
use crate::model::{HostVariant, Proxy, ServiceRoutes};
use crate::objects::istio::VirtualService;
use crate::objects::{Kind, Object, Objects, service_of};
use crate::services::{ANY_NAMESPACE, Services};
use crate::status::Statuses;

/// Bounds the sidecar snapshots that are compiled before a sidecar asks, times the objects in the mesh. Each snapshot
/// holds every service, so a large mesh would otherwise compile all its namespaces on each write.
const MAX_PRECOMPILED: usize = 10_000;

/// Equal meshes give equal proxies, so that sidecars cost nothing when only a gateway's route changes.
#[derive(Debug, Default)]
pub struct Mesh {
    objects: Objects,
    /// The objects that can affect a sidecar.
    inputs: Vec<Arc<Object>>,
    claims: Vec<ServiceRoutes>,
    namespaces: BTreeSet<String>,
    with_overrides: OnceLock<HashSet<String>>,
}

impl PartialEq for Mesh {
    fn eq(&self, other: &Mesh) -> bool {
        self.inputs == other.inputs && self.claims == other.claims
    }
}

impl Mesh {
    /// Reports lost hosts and missing backends in the status of mesh routes. `has_sidecars` says whether any sidecar
    /// role is wanted. Without one, and without mesh routes, this returns an empty mesh at once.
    pub fn new(
        objects: &Objects,
        claims: Vec<ServiceRoutes>,
        has_sidecars: bool,
        statuses: &mut Statuses,
    ) -> Mesh {
        let objects = &route_budget::within_budget(objects, statuses);
        let in_mesh = objects.mesh_virtual_services().map(|(object, _)| &object.id);
        let routes = claims.iter().flat_map(|claim| &claim.objects).chain(in_mesh);
        let namespaces: BTreeSet<_> = routes.map(|id| &*id.namespace).collect();
        if namespaces.is_empty() && !has_sidecars {
            return Mesh::default();
        }
        report::report(&Services::new(objects), &HostPrecedence::new(objects, &claims), statuses);
        let mut kinds = [&Services::KINDS[..], &[Kind::VirtualService]].concat();
        if !claims.is_empty() && objects.has(Kind::BackendTlsPolicy) {
            kinds.extend([Kind::BackendTlsPolicy, Kind::ConfigMap]);
        }
        let claimants =
            claims.iter().flat_map(|claim| &claim.objects).filter_map(|id| objects.get(id));
        let affects_sidecars = |object: &&Arc<Object>| {
            let spec = object.spec::<VirtualService>();
            spec.is_none_or(|spec| spec.is_for_mesh() || spec.is_delegate())
        };
        let inputs = kinds.into_iter().flat_map(|kind| objects.of_kind(kind));
        Mesh {
            objects: objects.clone(),
            inputs: inputs.filter(affects_sidecars).chain(claimants).cloned().collect(),
            namespaces: namespaces.into_iter().map(str::to_owned).collect(),
            claims,
            ..Mesh::default()
        }
    }

    /// The namespaces that get a snapshot before any sidecar asks: those with a mesh route, up to a limit.
    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.namespaces.iter().take((MAX_PRECOMPILED / self.inputs.len().max(1)).max(1))
    }

    /// Whether the namespace sees the mesh in a way of its own, beyond the short names of its services.
    pub fn has_overrides(&self, namespace: &str) -> bool {
        let find = || namespace_overrides::namespaces(&self.objects, &self.claims);
        self.with_overrides.get_or_init(find).contains(namespace)
    }

    /// Even without any service, the proxy passes redirected traffic through.
    pub fn proxy(&self, namespace: &str) -> Proxy {
        let client = if self.has_overrides(namespace) { namespace } else { ANY_NAMESPACE };
        Sidecar::new(&self.objects, &self.claims, client).proxy(&|own| own == namespace)
    }

    /// The mesh as one namespace with overrides sees it, or else as all the others do.
    pub fn common(&self, only: Option<&str>) -> Common {
        let sidecar = Sidecar::new(&self.objects, &self.claims, only.unwrap_or(ANY_NAMESPACE));
        let proxy = sidecar.proxy(&|_| false);
        let named = sidecar.proxy(&|own| only.is_none_or(|only| only == own));
        let mut own_hosts = HashMap::<_, Vec<_>>::default();
        for (table, (plain, named)) in proxy.tables.iter().zip(named.tables).enumerate() {
            for (at, (plain, host)) in plain.hosts.iter().zip(named.hosts).enumerate() {
                let service = host.name.split(':').next().and_then(service_of);
                if let Some((namespace, _)) = service.filter(|_| plain.domains != host.domains) {
                    let own = own_hosts.entry(namespace.to_owned()).or_default();
                    own.push(HostVariant { table, at, host });
                }
            }
        }
        Common { proxy, own_hosts }
    }
}

/// What the namespaces that see the mesh alike get.
#[derive(PartialEq)]
pub struct Common {
    /// It has no short names.
    pub proxy: Proxy,
    /// By namespace, in the order of their positions: the virtual hosts of its services, with their short names.
    pub own_hosts: HashMap<String, Vec<HostVariant>>,
}
